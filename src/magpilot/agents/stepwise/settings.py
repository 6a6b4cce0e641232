"""The keys of these agents. docs/steering.md explains each, and tuned.toml has their defaults."""

from typing import Annotated, ClassVar

from pydantic import Field

from magpilot.agents.agent import Widths
from magpilot.control.critics import Critic, Lookup, Machine, Network
from magpilot.core.settings import NonNegative, Positive, Settings, one_of

Share = Annotated[NonNegative, Field(le=1)]


class StepwiseSettings(Settings):
    preset: str | None = None
    first_exploration: Share = 1.0
    last_exploration: Share = 0.1
    exploration_steps: Annotated[int, Field(ge=1)] = 200
    replay: Annotated[int, Field(ge=0, le=1_000_000)] = 1000


class TemporalDifferenceSettings(StepwiseSettings):
    critic: Critic
    input_gains: list[Positive] | None = None
    discount: Annotated[NonNegative, Field(lt=1)] = 0.95
    batch: Annotated[int, Field(ge=1, le=4096)] = 32
    updates: Annotated[int, Field(ge=1, le=10_000)] = 8
    optimiser: Annotated[str, one_of("optimiser", ["adam", "sgd"])] = "adam"
    learning_rate: Positive = 0.003
    weight_decay: NonNegative = 0.0
    target_rate: Annotated[Positive, Field(le=1)] = 0.05
    reward_scale: Positive = 1.0
    normalise_rewards: bool = True


class FerlSettings(TemporalDifferenceSettings):
    critic: Machine = Machine()


class DqnSettings(TemporalDifferenceSettings):
    critic: Network = Network()


class TabularSettings(TemporalDifferenceSettings):
    critic: Lookup = Lookup()


class ActorCriticSettings(TemporalDifferenceSettings):
    actor: Widths = Field([32, 32])
    actor_learning_rate: Positive = 0.001
    action_penalty: NonNegative = 0.0
    is_twinned: ClassVar[bool] = False


class HybridSettings(ActorCriticSettings):
    critic: Machine = Machine()


class DdpgSettings(ActorCriticSettings):
    critic: Network = Network()


class Td3Settings(DdpgSettings):
    smoothing: NonNegative = 0.2
    is_twinned: ClassVar[bool] = True


class SvdSettings(StepwiseSettings):
    response: Annotated[str, one_of("response", ["known", "learned"])] = "known"
    cutoff: Annotated[Positive, Field(le=1)] = 0.001
    gain: Annotated[Positive, Field(le=2)] = 1.0


class FuzzySettings(Settings):
    sets: Annotated[int, Field(ge=3, le=9)] = 5
    shots: Annotated[int, Field(ge=0, le=10_000_000)] = 0
