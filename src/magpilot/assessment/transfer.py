"""The thesis's measures of a curriculum, from the evaluator's returns on the whole task."""

from typing import Any

import numpy as np

_DEFAULT_SHARE = 0.8  # of the greatest return that there can be


def default_threshold(settings: Any) -> float | None:
    """A Gymnasium task has none."""
    reward = getattr(settings, "reward", None)
    return reward and _DEFAULT_SHARE * reward.scale * settings.steps


def transfer_measures(metrics: dict[str, np.ndarray], threshold: float | None) -> dict[str, Any]:
    """Empty if the agent has no evaluator."""
    rows = np.flatnonzero(np.isfinite(metrics.get("evaluator_return", np.nan)))
    if not len(rows):
        return {}
    returns, stages = metrics["evaluator_return"][rows], metrics["stage"][rows]
    firsts = returns[np.unique(stages, return_index=True)[1]]
    reached = rows[returns >= threshold] if threshold is not None else rows[:0]
    return {
        "first_returns": firsts.tolist(),
        "jumpstart": float(firsts[-1] - firsts[0]),
        "threshold": threshold,
        "time_to_threshold": float(metrics["seconds"][reached[0]]) if len(reached) else None,
        "steps_to_threshold": int(metrics["steps"][reached[0]]) if len(reached) else None,
        "mean_training_return": float(returns.mean()),
    }
