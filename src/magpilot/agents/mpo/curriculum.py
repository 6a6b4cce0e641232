"""The stages of training, and the chunks of the scenario that episodes run."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from magpilot.agents.mpo.settings import MpoSettings, Stage
from magpilot.core.errors import InputError
from magpilot.core.settings import Table, validate
from magpilot.tasks.catalogue import AnyScenario
from magpilot.tasks.environment import Stretch
from magpilot.tasks.overrides import layered
from magpilot.tasks.tokamak.rewards import RewardSettings
from magpilot.tasks.tokamak.scenario import Scenario

_SHAPE = ("boundary", "boundary_flux", "elongation", "minor_radius", "gaps")
_X_POINT = (
    "x_point",
    "x_point_offset",
    "x_point_flux",
    "x_point_field",
    "strike_flux",
    "limit_point",
)
_CENTROID = {"bad": 0.03, "weight": 1.5, "transform": "huber"}


@dataclass(frozen=True)
class Curriculum:
    stages: list[Stage]
    rewards: list[RewardSettings]  # of each stage, or none if only the environment's is known
    settings: MpoSettings
    steps: int  # of the task, or 0 if its episodes cannot start part of the way through

    @classmethod
    def of(cls, settings: MpoSettings, scenario: AnyScenario) -> "Curriculum":
        stages = settings.stages
        if not isinstance(scenario, Scenario):
            for index, stage in enumerate(stages):
                if stage.reward or stage.chunks:
                    problem = "only a tokamak task has rewards and chunks to set. Leave them out."
                    raise InputError(scenario.source, f"agent.stages[{index}]", problem)
            return cls(stages or [Stage()], [], settings, 0)
        reward = scenario.settings.reward
        has_x_point = bool(np.any(scenario.requests.target.has_x_points))
        if settings.reward == "thesis":
            kind = "evolve" if len(scenario.settings.snapshots) > 1 else "maintain"
            name = f"thesis-{'xpoint' if has_x_point else 'limiter'}-{kind}"
            reward = RewardSettings.model_validate({"preset": name})
        if settings.curriculum == "thesis" and not stages:
            stages = _thesis_stages(reward, has_x_point)
        own: Table = {"reward": reward.model_dump() | {"preset": "none"}}
        if settings.worst_coil and "coil_limits" in reward.in_use:
            # In a mean over the coils, one that nears its limit hardly shows beside the noise.
            own["reward"]["components"]["coil_limits"]["combiner"] = "minimum"
        stages = stages or [Stage()]
        rewards = [
            validate(
                RewardSettings,
                layered(own, {"reward": stage.reward})["reward"],
                scenario.source,
                f"agent.stages[{index}].reward",
            )
            for index, stage in enumerate(stages)
        ]
        return cls(stages, rewards, settings, scenario.settings.steps)

    @property
    def columns(self) -> int:
        """Of the policy."""
        return len(self.stages) if self.settings.progressive else 1

    def is_shaped(self, stage: int) -> bool:
        return stage > 0 and self.stages[stage].shaping

    def stage_at(self, progress: float) -> int:
        ends = np.cumsum([stage.share for stage in self.stages])
        return int((progress * ends[-1] >= ends[:-1]).sum())

    def chunks(self, stage: int) -> int:
        own = self.stages[stage].chunks
        return min(self.settings.chunks if own is None else own, self.steps)

    def stretch(self, chunks: int, seed: int, episode: int) -> Stretch:
        """The whole scenario, or one of its equal chunks."""
        random = np.random.default_rng([seed, episode])
        if not chunks or random.uniform() >= self.settings.chunk_share:
            return Stretch()
        first, last = (random.integers(chunks) + np.arange(2)) * self.steps // chunks
        share = (first + 0.5) / self.steps
        return Stretch((share, share), last - first)


def _thesis_stages(reward: RewardSettings, has_x_point: bool) -> list[Stage]:
    """The centroid and the current; then the shape too; then any X-point."""
    used = reward.in_use

    def without(names: tuple[str, ...]) -> dict[str, Any]:
        return {name: {"weight": 0} for name in names if name in used}

    centroid = {name: _CENTROID for name in ("centroid_r", "centroid_z") if name not in used}
    changes = [without(_SHAPE + _X_POINT) | centroid]
    if has_x_point:
        changes.append(without(_X_POINT))
    return [
        Stage(share=0.2, reward={"components": components}, shaping=index > 0)
        for index, components in enumerate(changes)
    ] + [Stage(share=1 - 0.2 * len(changes), shaping=True)]
