"""A linear plant and a linear controller in a loop, with the delays between them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Complex, Float

from magpilot.tasks.tokamak.delays import delay_taps
from magpilot.tasks.tokamak.linear_twin import LinearTwin

Matrix = Float[np.ndarray, "row column"]
_GAINS = 2.0 ** np.arange(0.5, 4.1, 0.5)
_DELAYS = (0.5, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # steps
_HALVINGS = 5


@dataclass(frozen=True)
class ClosedLoop:
    """In one step, [memory, request] becomes `controller` [memory, measurements]."""

    twin: LinearTwin
    controller: Matrix
    step: float  # s

    def poles(self, gain: float = 1.0, delay: float = 0.0) -> Complex[np.ndarray, " pole"]:
        """In 1/s, fastest growth first. The gain and the extra steps are of every supply."""
        plant, sensors, delays, _ = self.twin
        taps, states = delay_taps(delays + delay), len(plant)
        supplies, memories = len(delays), len(self.controller) - len(delays)
        by_memory, by_age = (
            self.controller[:, :memories],
            self.controller[:, memories:] @ sensors,
        )
        # What an old x adds to later steps is kept in its place, since that is much shorter.
        sizes = [states, memories, *[len(self.controller)] * (len(by_age) - 1)]
        sizes += [supplies] * (len(taps) - 1)
        x, memory, *lines = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
        owed, requests = lines[: len(by_age) - 1], lines[len(by_age) - 1 :]
        sums = [part @ x + later for part, later in zip(by_age, [*owed, 0], strict=True)]
        memory, request = np.split(by_memory @ memory + sums[0], [memories])
        volts = gain * np.einsum("as,asn->sn", taps, [request, *requests])
        rows = [plant @ np.r_[x, volts], memory, *sums[1:], *[request, *requests][:-1]]
        factors = np.linalg.eigvals(np.vstack(rows)).astype(complex)
        poles = np.log(factors[np.abs(factors) > 1e-9]) / self.step
        return poles[np.argsort(-poles.real)]

    def margins(self, tolerated: float) -> dict[str, Any]:
        """Where growth first passes `tolerated`. None if it does not, or does so already."""

        def holds(gain: float = 1.0, delay: float = 0.0) -> bool:
            return bool(self.poles(gain, delay)[0].real < tolerated)

        if not holds():
            return dict.fromkeys(["least_gain", "greatest_gain", "delay_margin"])
        delay = _edge(lambda steps: holds(delay=steps), 0, _DELAYS)
        return {
            "least_gain": _edge(holds, 1, [*1 / _GAINS, 0]),
            "greatest_gain": _edge(holds, 1, _GAINS),
            "delay_margin": None if delay is None else delay * self.step,
        }


def _edge(holds: Callable[[float], bool], good: float, trials: Iterable[float]) -> float | None:
    """The last value that holds, on the way out through `trials`."""
    for bad in trials:
        if not holds(bad):
            for _ in range(_HALVINGS):
                middle = (good + bad) / 2
                good, bad = (middle, bad) if holds(middle) else (good, middle)
            return float(good)
        good = bad
    return None
