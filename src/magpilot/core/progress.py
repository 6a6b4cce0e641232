"""How long jobs tell their caller what is happening. Library code never prints."""

import warnings


class Progress:
    """Silent, but for warnings. The command has its own."""

    def stage(self, name: str) -> None:
        """A part of the job begins."""

    def advance(self, share: float, metrics: dict[str, float]) -> None:
        """This share of the present stage is done."""

    def at_best(self, errors: dict[str, float]) -> None:
        """How closely the task can be followed, by inverse evolution."""

    def note(self, message: str) -> None:
        """Something to keep in view, such as which trial of a search this is."""

    def warn(self, message: str) -> None:
        warnings.warn(message, stacklevel=3)
