"""A machine's magnetic operators: built once, cached, and handed to JAX.

Flux is linear in the plasma's cell currents and in the *sources*, which are, in this order:
coil currents, passive modes, iron modes and iron images.
"""

import functools

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from magpilot.core.cache import cache_compiled_code, cached
from magpilot.core.files import Arrays
from magpilot.machine.description import Machine
from magpilot.machine.grade import Grade

OPERATOR_CODE = ("machine/*.py", "core/polygons.py")


class Operators(eqx.Module):
    grade: Grade = eqx.field(static=True)
    counts: tuple[int, int, int] = eqx.field(static=True)  # coils, passive modes, iron modes
    probe_count: int = eqx.field(static=True)

    r: Float[Array, " r"]  # m
    z: Float[Array, " z"]
    open_cells: Bool[Array, "z r"]  # those that can hold plasma
    wall: Float[Array, "vertex 2"]
    wall_points: Float[Array, "contact 2"]
    r_prefilter: Float[Array, "r+2 r"]
    z_prefilter: Float[Array, "z+2 z"]
    z_modes: Float[Array, "fourier 2 z"]  # cosines and sines
    z_sums: Float[Array, "z fourier*2"]
    mode_inductance: Float[Array, "fourier r r"]  # H

    source_flux: Float[Array, "source z*r"]  # also the flux that 1 A in a cell links
    inductance: Float[Array, "source source"]
    resistance: Float[Array, " source"]
    wiring: Float[Array, "source supply"]  # V per V
    passive_patterns: Float[Array, "element passive"]  # A, for a unit of each mode
    passive_projection: Float[Array, "passive element"]  # its left inverse
    source_sensors: Float[Array, "source sensor"]  # probes in T, then flux loops in Wb
    cell_sensors: Float[Array, "sensor z*r"]

    bh_curve: Float[Array, "piece 4"]
    iron_peaks: Float[Array, " iron"]  # T, the most in any cluster for a unit of each mode
    cluster_volumes: Float[Array, " cluster"]  # m^3
    cluster_forms: Float[Array, "cluster iron iron"]
    # The same forms as sums of squares, which at reference grade are a fifth of the size.
    cluster_roots: Float[Array, "root iron"]
    root_clusters: Int[Array, " root"]

    # Derivatives are then off by a few percent, and take little over half the time.
    rough_slopes: bool = eqx.field(static=True, default=False)

    @property
    def coils(self) -> slice:
        return slice(0, self.counts[0])

    @property
    def passives(self) -> slice:
        return slice(self.coils.stop, self.coils.stop + self.counts[1])

    @property
    def iron(self) -> slice:
        return slice(self.passives.stop, self.passives.stop + self.counts[2])

    @property
    def spacing(self) -> Float[Array, " 2"]:
        """Of the grid, in R and Z."""
        spans = jnp.stack([self.r[-1] - self.r[0], self.z[-1] - self.z[0]])
        return spans / jnp.array([len(self.r) - 1, len(self.z) - 1], spans.dtype)


def build_operators(machine: Machine, grade: Grade) -> Operators:
    """Use the result inside `grade.precision()`."""
    cache_compiled_code()
    return _loaded(machine.model_dump_json(), grade)


@functools.lru_cache(maxsize=4)
def _loaded(described: str, grade: Grade) -> Operators:
    machine = Machine.model_validate_json(described)

    def build() -> Arrays:
        from magpilot.machine.assembly import assemble  # Its part of SciPy is slow to import.

        return assemble(machine, grade)

    arrays = cached("operators", f"{described}{grade}", OPERATOR_CODE, build)
    counts = (
        len(machine.coils),
        arrays["passive_patterns"].shape[1],
        arrays["cluster_forms"].shape[1],
    )
    with grade.precision():
        on_device = jax.device_put(arrays)
    return Operators(grade=grade, counts=counts, probe_count=len(machine.probe_table), **on_device)
