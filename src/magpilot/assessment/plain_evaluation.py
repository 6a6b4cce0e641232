"""Scores in a Gymnasium environment."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from magpilot.control.controller import Controller
from magpilot.core.errors import MagpilotError
from magpilot.core.progress import Progress
from magpilot.tasks.gym.environment import acted, episode_seed, flattened
from magpilot.tasks.gym.scenario import GymScenario
from magpilot.tasks.task import Key, Status


@dataclass(frozen=True)
class GymEvaluation:
    scenario: GymScenario
    traces: xr.Dataset

    def to_json(self) -> dict[str, Any]:
        """Gymnasium does not say whether an end is a failure, so every episode is completed."""
        returns, steps = self.traces["reward"].sum("time"), self.traces["reward"].count("time")
        ends = np.where(self.traces["status"] == Status.TERMINATED, "terminated", "truncated")
        rows = zip(ends.tolist(), steps.values.tolist(), returns.values.tolist(), strict=True)
        return {
            "episodes": len(ends),
            "completed": len(ends),
            "failures": {},
            "mean_return": float(returns.mean()),
            "by_episode": [{"outcome": end, "steps": n, "return": total} for end, n, total in rows],
        }


def run_gym_episodes(
    scenario: GymScenario,
    controller: Controller,
    count: int,
    key: Key,
    progress: Progress,
    with_signals: bool = False,
) -> xr.Dataset:
    """Traces by episode and time, which are NaN after an episode's end."""
    episodes = []
    with scenario.make() as copy:
        for number in range(count):
            seen = first = flattened(copy, copy.reset(seed=episode_seed(key, number))[0])
            rewards, signals, status = [], [], Status.RUNNING
            while status == Status.RUNNING:
                action = np.asarray(controller(None, seen, None)[1])
                seen, reward, status = acted(copy, action)
                rewards.append(reward)
                signals += [(seen, action.ravel())] * with_signals
            if not np.isfinite(rewards).all():
                raise MagpilotError(f"{scenario.source}: a reward is not finite. Mend the task.")
            traces: dict[str, Any] = {"reward": ("time", rewards), "status": np.int32(status)}
            if with_signals:
                measurements, actions = map(np.array, zip(*signals, strict=True))
                traces["first_measurements"] = "measurement", first
                traces["measurements"] = ("time", "measurement"), measurements
                traces["actions"] = ("time", "action"), actions.astype(np.float32)
            episodes.append(xr.Dataset(traces, {"time": np.arange(1.0, len(rewards) + 1)}))
            progress.advance((number + 1) / count, {})
    return xr.concat(episodes, "episode", join="outer")
