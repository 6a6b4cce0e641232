"""A task with `[any_shape]`: scenarios are drawn from its ranges, and kept if within reach."""

import itertools
import json
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from threadpoolctl import threadpool_limits

from magpilot.core import polygons
from magpilot.core.cache import cached
from magpilot.core.errors import InputError
from magpilot.core.progress import Progress
from magpilot.machine.grade import REFERENCE, TRAINING, Grade
from magpilot.machine.operators import build_operators
from magpilot.plasma import shapes
from magpilot.plasma.circuits import Circuits
from magpilot.plasma.inverse import solve_inverse
from magpilot.plasma.shapes import BOUNDARY_POINTS, Shape, Snapshot
from magpilot.tasks.tokamak.any_shape import AnyShapeSettings
from magpilot.tasks.tokamak.plan import PLAN_CODE, PLAN_STEP, coil_freedom, describe
from magpilot.tasks.tokamak.rewards import RewardSettings
from magpilot.tasks.tokamak.scenario import Scenario
from magpilot.tasks.tokamak.settings import Initial, TokamakSettings
from magpilot.tasks.tokamak.task import TokamakTask

_CODE = (*PLAN_CODE, *(f"tasks/tokamak/{n}.py" for n in ("family", "any_shape", "solved_path")))
_INPUTS = {"plasma", "initial", "limits", "duration"}
_CHANGE = ((0.0, 0.2), (0.7, 0.9))  # shares of the duration, between which it begins and ends
_NEAR = 0.02  # of the machine's size: how far an equilibrium may be from the shape that was drawn
_Q95_ROOM = 1.1  # The plan is for the middle plasma, and others have a lower q95.
_MOST_IN_A_ROW = 100  # rejected


class Drawn(NamedTuple):
    scenarios: list[Scenario]
    rejected: dict[str, int]  # by cause


class _UnreachableError(Exception):
    pass


@dataclass(frozen=True)
class Family(Scenario):
    """Its own snapshots are one more scenario, which is exported unless another is named."""

    @property
    def ranges(self) -> AnyShapeSettings:
        assert self.settings.any_shape is not None
        return self.settings.any_shape

    @classmethod
    def check(cls, settings: TokamakSettings, source: object) -> Self:
        family = super().check(settings, source)
        for end in (0, 1):
            given = {name: ends[end] for name, ends in family.ranges.coil_currents.items()}
            family.check_currents(given, "any_shape.coil_currents")
        return family

    def training_task(
        self, grade: Grade = TRAINING, stage_rewards: Sequence[RewardSettings] = ()
    ) -> TokamakTask:
        return TokamakTask.joined([s.task(grade, stage_rewards) for s in self._for_training])

    def unseen(self, count: int, seed: int, progress: Progress) -> Drawn:
        return self._drawn(count, [1, seed], progress)

    @cached_property
    def _for_training(self) -> list[Scenario]:
        """The same for every seed, so that their plans are solved once."""
        scenarios = self._drawn(self.ranges.scenarios, [0, 0], self.progress).scenarios
        self.progress.stage("Compiling")
        return scenarios

    @threadpool_limits.wrap(1)  # Each plan sets this too, and threads would restore it out of turn.
    def _drawn(self, count: int, stream: list[int], progress: Progress) -> Drawn:
        progress.stage(f"Drawing and planning {count} scenarios")
        found: list[Scenario] = []
        rejected, numbers, in_a_row = Counter[str](), itertools.count(), 0
        threads = ThreadPoolExecutor(os.cpu_count())
        try:
            while len(found) < count:
                seeds = [[*stream, next(numbers)] for _ in range(count - len(found))]
                for result in threads.map(self._candidate, seeds):
                    if isinstance(result, Scenario):
                        found, in_a_row = [*found, result], 0
                        progress.advance(len(found) / count, {})
                        continue
                    rejected[result], in_a_row = rejected[result] + 1, in_a_row + 1
                    if in_a_row >= _MOST_IN_A_ROW:
                        problem = f"{in_a_row} scenarios in a row were out of reach, mostly for "
                        problem += f"'{rejected.most_common(1)[0][0]}'. Change its ranges."
                        raise InputError(self.source, "any_shape", problem)
        finally:
            threads.shutdown(cancel_futures=True)
        return Drawn(found, dict(rejected))

    def _candidate(self, seeds: list[int]) -> Scenario | str:
        """A scenario, or why it is rejected."""

        def build() -> Any:
            try:
                settings = self._attempt(np.random.default_rng(seeds)).settings
            except _UnreachableError as error:
                return {"cause": np.array(str(error))}
            return {"request": np.array(settings.model_dump_json(include={"initial", "snapshots"}))}

        inputs = f"{seeds}{self.settings.model_dump_json(include=_INPUTS)}"
        inputs += (
            self.ranges.model_dump_json(exclude={"scenarios"}) + self.machine.model_dump_json()
        )
        arrays = cached("drawn", inputs, _CODE, build)
        if "cause" in arrays:
            return str(arrays["cause"])
        request = json.loads(str(arrays["request"]))
        snapshots = [Snapshot(**row) for row in request["snapshots"]]
        return self._member(initial=Initial(**request["initial"]), snapshots=snapshots)

    def _member(self, **changes: object) -> Scenario:
        changes = {"any_shape": None, "supervisor": None, "path": "straight"} | changes
        return Scenario(self.with_settings(**changes).settings, self.machine, self.source)

    def _attempt(self, random: np.random.Generator) -> Scenario:
        ranges, duration = self.ranges, self.settings.duration
        times = [
            PLAN_STEP * round(random.uniform(*ends) * duration / PLAN_STEP) for ends in _CHANGE
        ]
        times[1] = max(times[1], times[0] + PLAN_STEP)
        first, most = random.uniform(*ranges.current), ranges.ramp * (times[1] - times[0])
        last = random.uniform(*np.clip([first - most, first + most], *ranges.current))
        held = {name: round(random.uniform(*ends)) for name, ends in ranges.coil_currents.items()}
        member = self._member(
            initial=Initial(coil_currents=self.settings.initial.coil_currents | held)
        )
        wall, snapshots = self.machine.wall_polygon, []
        for time, current in zip(times, (first, last), strict=True):
            shape = self._nearest(member, ranges.shape(random, wall), current)
            snapshots.append(Snapshot(time=round(time, 6), current=round(current), **shape))
        is_mixed = len({len(snapshot.x_points) for snapshot in snapshots}) > 1
        member = member.with_settings(
            snapshots=snapshots, path="solved" if is_mixed else "straight"
        )
        try:
            member = member.with_path(Progress())
            if member.plan.q95.min() < _Q95_ROOM * self.settings.limits.q95:
                raise _UnreachableError("q95")
            if member.out_of_reach():
                raise _UnreachableError("path")
        except InputError:
            raise _UnreachableError("path") from None
        return member

    def _nearest(self, member: Scenario, shape: Shape, current: float) -> dict[str, Any]:
        """The shape of the equilibrium that is nearest this one, if that is near enough."""
        machine, settings = self.machine, member.settings
        if shapes.outside_wall(machine, shape.points()):
            raise _UnreachableError("wall")
        with REFERENCE.precision():
            operators, target = build_operators(machine, REFERENCE), shape.target(BOUNDARY_POINTS)
            static = Circuits.build(operators, None, coils_held=True)
            profile, freedom = (
                settings.plasma.middle(machine)[0],
                coil_freedom(settings, machine)[0],
            )
            state = solve_inverse(
                operators, static, profile, jnp.asarray(current), target, freedom
            )[1]
            found = jax.device_get(
                describe(operators, state, jnp.asarray(settings.plasma.r_b_toroidal))
            )
            is_solved, asked = bool(state.converged(operators)), np.asarray(target.boundary)
        boundary, is_limited = found["boundary"], not shape.x_points
        miss = polygons.rms_distance(boundary, asked)
        if not (is_solved and miss < _NEAR * machine.size):
            raise _UnreachableError("shape")
        if found["limited"] != is_limited or not self.ranges.spans(boundary):
            raise _UnreachableError("shape")
        if found["q95"] < _Q95_ROOM * settings.limits.q95:
            raise _UnreachableError("q95")
        return {
            "boundary": shapes.resample(boundary, BOUNDARY_POINTS).round(4).tolist(),
            "x_points": [] if is_limited else boundary[:1].round(4).tolist(),
        }
