"""The `[agent]` table of `mpo`. See docs/mpo.md."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from magpilot.agents.agent import Integral, Widths
from magpilot.core.settings import Number, Positive, Settings, merge, one_of, preset_named

Count = Annotated[int, Field(ge=1, le=4096)]
Rate = Annotated[Positive, Field(le=1)]
Steps = Annotated[int, Field(ge=0, le=10**10)]

_PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    "gymnasium": {
        "actors": 8,
        "deviation": 0.7,
        "discount": 0.98,
        "horizon": 3,
        "least_replay": 1000,
        "samples_per_insert": 64,
        "outlier": 1,
        "evaluate_every": 5000,
    },
    "recurrent": {
        "memory": 32,
        "batch": 128,
        "sequence": 2,
        "burn_in": 4,
        "samples_per_insert": 3,
    },
    # Appendix E of Kerboua-Benlarbi's thesis. Its KL bounds for the M-step are not recoverable.
    "thesis": {
        "hidden": [256, 256, 256, 256],
        "normalised": True,
        "critic": [256, 256],
        "memory": 256,
        "integral": "average",
        "deviation": 0.5,
        "actors": 100,
        "batch": 256,
        "sequence": 64,
        "burn_in": 20,
        "period": 10,
        "least_replay": 5120,
        "replay": 1_000_000,
        "samples_per_insert": 256,
        "discount": 0.99,
        "horizon": 5,
        "target_period": 50,
        "samples": 20,
        "reward": "thesis",
        "outlier": 1e6,
        "learning_rate": 3e-4,
        "critic_learning_rate": 3e-4,
        "dual_learning_rate": 1e-2,
        "anneal": False,
        "bounds": {"temperature": 0.5, "penalty": 1e-3, "mean": 2.5e-3, "deviation": 1e-6},
        "first_duals": {"temperature": 10, "penalty": 10, "mean": 10, "deviation": 1000},
        "curriculum": "thesis",
        "chunks": 3,
        "chunk_share": 0.3,
    },
}


class KlBounds(Settings):
    temperature: Positive = 0.1
    penalty: Positive = 1e-3
    mean: Positive = 5e-3
    deviation: Positive = 3e-5


class FirstDuals(Settings):
    temperature: Annotated[Number, Field(ge=-18)] = -3
    penalty: Annotated[Number, Field(ge=-18)] = -1
    mean: Annotated[Number, Field(ge=-18)] = 1
    deviation: Annotated[Number, Field(ge=-18)] = 10


class Stage(Settings):
    share: Positive = 1.0  # of the budget, beside the other stages'
    reward: dict[str, Any] = Field(default_factory=dict)  # changes to the task's
    shaping: bool = False  # by the stage before
    chunks: Annotated[int, Field(ge=0, le=1000)] | None = None


class Prefill(Settings):
    run: str | None = None
    steps: Annotated[int, Field(ge=1)] = 50_000
    episodes: str | None = None


class MpoSettings(Settings):
    preset: str = "default"
    hidden: Widths = Field([128, 128])
    normalised: bool = False
    critic: Widths = Field([128, 128])
    memory: Annotated[int, Field(ge=0, le=1024)] = 0
    integral: Integral = "integral"
    deviation: Positive = 0.2

    actors: Annotated[int, Field(ge=1, le=10_000)] = 64
    replay: Steps = 200_000
    least_replay: Steps = 4000
    samples_per_insert: Annotated[Number, Field(ge=0.01, le=4096)] = 6
    batch: Count = 256
    sequence: Count = 1
    burn_in: Annotated[int, Field(ge=0, le=4096)] = 0
    period: Count = 1
    prefill: Prefill = Prefill()

    discount: Annotated[Positive, Field(lt=1)] = 0.97
    horizon: Annotated[int, Field(ge=1, le=100)] = 5
    target_period: Count = 25
    samples: Annotated[int, Field(ge=2, le=256, multiple_of=2)] = 8
    learning_rate: Rate = 3e-4
    critic_learning_rate: Rate = 1e-3
    dual_learning_rate: Rate = 1e-2
    reward: Annotated[str, one_of("reward", ["task", "thesis"])] = "task"
    worst_coil: bool = True
    outlier: Positive = 0.03
    anneal: bool = True
    bounds: KlBounds = KlBounds()
    first_duals: FirstDuals = FirstDuals()

    curriculum: Annotated[str, one_of("curriculum", ["none", "thesis"])] = "none"
    stages: Annotated[list[Stage], Field(max_length=10)] = Field([])
    progressive: bool = False
    chunks: Annotated[int, Field(ge=0, le=1000)] = 8
    chunk_share: Annotated[Number, Field(ge=0, le=1)] = 0.5

    evaluate_every: Annotated[int, Field(ge=1)] = 50_000
    evaluation_episodes: Annotated[int, Field(ge=1, le=256)] = 4
    threshold: Number | None = None

    @model_validator(mode="before")
    @classmethod
    def _start_from_preset(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        name = preset_named(table, _PRESETS, "default")
        return merge(_PRESETS[name], table | {"preset": name})

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.period > self.sequence:
            raise ValueError("period: steps would go unused. Make it no more than sequence.")
        if self.replay < (least := max(self.least_replay, self.actors * (self.rows + self.period))):
            raise ValueError(f"replay: is too small to learn from. Make it at least {least:,}.")
        return self

    @property
    def rows(self) -> int:
        """Of the replay, that one sequence needs."""
        return self.burn_in + self.sequence + self.horizon

    def __hash__(self) -> int:
        return hash(self.model_dump_json())
