"""What a study found, and the figures that sum it up. docs/studies.md has the format."""

from typing import Any

import numpy as np
from jaxtyping import Float

from magpilot.core.settings import FileSettings, Settings

BySeed = list[list[float]]  # by count of interactions, and then by seed
_RESAMPLES = 2000


class Curve(Settings):
    label: str
    agent: str
    is_negated: bool
    settings: dict[str, Any]
    seconds: float
    scores: dict[str, BySeed]
    aborted: list[list[int]]  # episodes
    diverged: list[int]  # seeds
    length_counts: list[list[int]]  # of all seeds' episodes, in the bins of `length_edges`
    couplings: list[list[float]]  # of the first seed


class Results(FileSettings):
    digest: str  # of all that must stay the same for a study to go on
    name: str
    subject: str
    score: str
    goal: float | None
    interactions: list[int]
    seeds: list[int]
    episodes: int
    length_edges: list[float]
    versions: dict[str, str]
    curves: list[Curve] = []  # noqa: RUF012

    @property
    def agents(self) -> list[Curve]:
        return [curve for curve in self.curves if not curve.is_negated]

    def control(self, curve: Curve) -> Curve | None:
        return next((c for c in self.curves if c.is_negated and c.label == curve.label), None)

    def values(self, curve: Curve) -> Float[np.ndarray, "count seed"]:
        return np.array(curve.scores[self.score])

    def summary(self) -> list[dict[str, Any]]:
        return [self._row(curve) for curve in self.agents]

    def _row(self, curve: Curve) -> dict[str, Any]:
        values, control = self.values(curve), self.control(curve)
        row = {
            "label": curve.label,
            "untrained": float(values[0].mean()),
            "trained": float(values[-1].mean()),
            "interval": band(values)[:, -1].tolist(),
            "worst_seed": float(values[-1].min()),
            "negated": float(self.values(control)[-1].mean()) if control else None,
            "aborted": sum(curve.aborted[-1]),
            "diverged": len(curve.diverged),
        }
        if self.goal is None:
            return row
        counts = np.array(self.interactions)[:, None]
        firsts = np.where(values >= self.goal, counts, np.inf).min(axis=0)
        median = np.sort(firsts)[len(firsts) // 2]  # Of two in the middle, the later.
        return row | {
            "median_to_goal": int(median) if np.isfinite(median) else None,
            "ever_at_goal": int(np.isfinite(firsts).sum()),
            "finally_at_goal": int((values[-1] >= self.goal).sum()),
        }


def band(values: Float[np.ndarray, "count seed"]) -> Float[np.ndarray, "2 count"]:
    """The 95% bootstrap interval of the mean over seeds."""
    seeds = values.shape[1]
    shares = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _RESAMPLES)
    return np.percentile(values @ shares.T / seeds, [2.5, 97.5], axis=1)
