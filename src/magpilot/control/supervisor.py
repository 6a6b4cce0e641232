"""What stands round a tokamak's controller: a guard on its measurements, and segments.

A *track* is one way through a segment, planned from one moment at which it may begin. Track 0 is
the scenario itself. The tracks' knots are the rows of one table.
"""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.control.controller import Controller, MagnetController, is_sound
from magpilot.control.signals import Measurements, Reference
from magpilot.core import trees
from magpilot.plasma.circuits import Voltages

# What an envelope can watch, before the measurements themselves.
QUANTITIES = "plasma_current", "radial_position", "vertical_position", "bad_measurements", "time"
Number = Float[Array, ""]  # Whole ones too, so that all the memory is of one type.
Envelopes = Float[Array, " envelope"]


class Knot(eqx.Module):
    measurements: Measurements
    voltages: Voltages
    moments: Float[Array, " 3"]  # the plasma current, and its centroid


class Tracks(eqx.Module):
    knots: Knot  # stacked
    jumps: Float[Array, "knot envelope"]  # the track that a breach leads to, or 0 for none
    layout: Float[Array, "track 3"]  # the first knot, the steps, and the segment
    estimator: Float[Array, "3 measurement"]  # of the change in I, in I R and in I Z
    watched: Float[Array, "envelope signal"]
    widths: Envelopes
    patience: Envelopes  # steps
    knots_in_a_step: Number
    time_step: Number  # s
    blend: Number  # steps, over which a new track's reference takes over


class Course(eqx.Module):
    track: Number
    steps: Number  # since it began
    breaches: Envelopes  # steps in a row
    left: Reference  # the last that the controller was given before this track


class SupervisorMemory(eqx.Module):
    inner: Any
    deviations: Measurements  # from the reference, of each measurement when it was last sound
    course: Course | None


class Supervisor(Controller):
    inner: MagnetController
    tracks: Tracks | None

    def initial_memory(self) -> SupervisorMemory:
        blank, course = jax.tree.map(jnp.zeros_like, self.reference(0)), None
        if self.tracks:
            course = Course(blank.time, blank.time, jnp.zeros_like(self.tracks.widths), blank)
        return SupervisorMemory(self.inner.initial_memory(), blank.measurements, course)

    def reference(self, step: Any) -> Reference:
        return self.inner.reference(step)

    def segment(self, memory: SupervisorMemory) -> Array:
        """Of the next step: 0 for the scenario itself, and then in the order of the task file."""
        return self._layout(memory)[2]

    def steps_left(self, memory: SupervisorMemory) -> Array:
        """In the present segment, after which its last reference is held."""
        return self._layout(memory)[1] - (memory.course.steps if memory.course else 0)

    @jax.jit
    def __call__(
        self, memory: SupervisorMemory, measurements: Measurements, reference: Reference
    ) -> tuple[SupervisorMemory, Voltages]:
        measurements, reference = jax.tree.map(lambda x: x.astype("f"), (measurements, reference))
        tracks, course, is_good = self.tracks, memory.course, is_sound(measurements)
        if tracks and course:
            reference, row, moments = _followed(tracks, course, reference)
        measurements = jnp.where(is_good, measurements, reference.measurements + memory.deviations)
        deviations = measurements - reference.measurements
        inner, volts = self.inner(memory.inner, measurements, reference)
        if tracks and course:
            repaired = self.inner.deviations(measurements, reference)
            signals = _signals(tracks, course, (repaired, deviations), moments, (~is_good).sum())
            course = _watched(tracks, course, signals, tracks.jumps[row], reference)
        return SupervisorMemory(inner, deviations, course), volts

    def _layout(self, memory: SupervisorMemory) -> Array:
        if self.tracks and memory.course:
            return self.tracks.layout[memory.course.track.astype(jnp.int32)]
        return jnp.zeros(3)


def _followed(tracks: Tracks, course: Course, given: Reference) -> tuple[Reference, Array, Array]:
    """The reference, the knot before it, and its moments."""
    first, steps, _ = tracks.layout[course.track.astype(jnp.int32)]
    is_main, first = course.track == 0, first.astype(jnp.int32)
    done = jnp.where(is_main, given.time / tracks.time_step, course.steps)
    place = jnp.minimum(done, steps) * tracks.knots_in_a_step
    row = first + place.astype(jnp.int32)
    before, after = (trees.take(tracks.knots, row + later) for later in (0, 1))
    now = trees.between(before, after, place - jnp.floor(place))
    # The track was planned from a moment that is only near the true one.
    gap = course.left.measurements - tracks.knots.measurements[first]
    expected = now.measurements + gap * (1 - course.steps / tracks.blend).clip(0)
    # The controller keeps the features that it last had, since it was trained on those.
    own = replace(course.left, measurements=expected, voltages=now.voltages)
    return trees.choose(is_main, given, own), row, now.moments


def _signals(
    tracks: Tracks, course: Course, seen: tuple[Measurements, ...], moments: Array, bad: Array
) -> Array:
    """How far each is from its reference: the `QUANTITIES`, and then each measurement."""
    repaired, deviations = seen
    changes = (tracks.estimator * repaired).sum(axis=1)
    shifts = (changes[1:] - moments[1:] * changes[0]) / moments[0]
    others = jnp.stack([bad.astype("f"), course.steps * tracks.time_step])
    return jnp.concatenate([changes[:1], shifts, others, deviations])


def _watched(
    tracks: Tracks, course: Course, signals: Array, jumps: Array, now: Reference
) -> Course:
    is_outside = jnp.abs((tracks.watched * signals).sum(axis=1)) > tracks.widths
    breaches = jnp.where(is_outside & (jumps > 0), course.breaches + 1, 0)
    is_event = breaches >= tracks.patience
    switched = Course(jumps[is_event.argmax()], 0 * course.steps, 0 * breaches, now)
    going_on = replace(course, steps=course.steps + 1, breaches=breaches)
    return trees.choose(is_event.any(), switched, going_on)
