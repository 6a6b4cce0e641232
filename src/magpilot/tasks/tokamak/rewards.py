"""The reward, as the task file declares it."""

import functools
from importlib import resources
from pathlib import Path
from typing import Annotated, Any, Self

import jax.numpy as jnp
from jaxtyping import Array, Float
from pydantic import Field, model_validator

from magpilot.core.settings import (
    NonNegative,
    Number,
    Point,
    Positive,
    Settings,
    Table,
    merge,
    one_of,
    preset_named,
    read_toml,
)
from magpilot.tasks.scoring import COMBINERS, TRANSFORMS, combine
from magpilot.tasks.tokamak.errors import ERRORS, Goal
from magpilot.tasks.tokamak.plant import Signals

Combiner = Annotated[str, one_of("combiner", COMBINERS)]
Sharpness = Annotated[Number, Field(ge=-15, lt=0)]


@functools.cache
def _presets() -> Table:
    return read_toml(Path(str(resources.files("magpilot.tasks.tokamak") / "rewards.toml")))


class Component(Settings):
    good: NonNegative = 0.0
    bad: Positive
    weight: NonNegative = 1.0
    transform: Annotated[str, one_of("transform", TRANSFORMS)] = "softplus"
    combiner: Combiner = "softmin"  # of its own errors, where it has several
    alpha: Sharpness = -1.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.bad <= self.good:
            raise ValueError("make bad greater than good.")
        return self


class RewardSettings(Settings):
    preset: str
    components: dict[Annotated[str, one_of("component", ERRORS)], Component]
    combiner: Combiner = "softmin"
    alpha: Sharpness = -1.0
    scale: Positive = 0.1  # the most for one step
    on_failure: Number = -0.5
    gap_points: Annotated[
        list[Point], Field(max_length=200, default_factory=list, exclude_if=lambda given: not given)
    ]

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        name = preset_named(table, _presets(), "precision")
        return merge(_presets()[name], table | {"preset": name})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.in_use:
            raise ValueError("components: give at least one a weight above 0.")
        return self

    @property
    def in_use(self) -> dict[str, Component]:
        return {name: part for name, part in self.components.items() if part.weight > 0}

    def __eq__(self, other: object) -> bool:
        """A run's own file names no preset, and must find the code that was compiled with one."""
        return isinstance(other, RewardSettings) and self._meaning() == other._meaning()

    def __hash__(self) -> int:
        return hash(self._meaning())

    def _meaning(self) -> str:
        return self.model_dump_json(exclude={"preset"})

    def log_scores(self, signals: Signals, goal: Goal) -> tuple[Float[Array, ""], dict[str, Array]]:
        """Of the whole, and of each component: NaN for one that does not apply at this step."""
        logs, weights, by_name = [], [], {}
        for name, part in self.in_use.items():
            errors, counts = ERRORS[name](signals, goal)
            scaled = (jnp.where(counts, errors, 0) - part.good) / (part.bad - part.good)
            logs.append(
                combine(part.combiner, part.alpha, TRANSFORMS[part.transform](scaled), counts)
            )
            weights.append(part.weight * counts.any())
            by_name[name] = jnp.where(counts.any(), logs[-1], jnp.nan)
        return combine(self.combiner, self.alpha, jnp.stack(logs), jnp.stack(weights)), by_name
