"""The built-in tasks: each is a file in this folder, whose first line says what it is."""

from pathlib import Path

FOLDER = Path(__file__).parent


def list_tasks() -> dict[str, str]:
    """The built-in tasks, each with a line about it."""
    return summaries(FOLDER)


def summaries(folder: Path) -> dict[str, str]:
    return {
        path.stem: path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        for path in sorted(folder.glob("*.toml"), key=lambda path: path.stem)
    }
