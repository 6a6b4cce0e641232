"""The equilibrium that fits magnetic measurements best, with its p' and FF'.

Each pass is a linear fit on the last one's flux surfaces. Its unknowns are the profile's weights,
a rigid shift of the plasma, the currents in the coils and the passive structures, and an offset
of all the flux loops. Integrators have one, and in the iron's knee a few amperes make webers.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from magpilot.core.traces import kept_jit
from magpilot.machine.operators import Operators
from magpilot.plasma import basis
from magpilot.plasma.circuits import Circuits, Currents, IronFlux, Response, damp_iron, iron_error
from magpilot.plasma.equilibrium import Equilibrium, assess
from magpilot.plasma.fixed_point import converge
from magpilot.plasma.flux_map import Field, contract, differences
from magpilot.plasma.forms import Polynomials
from magpilot.plasma.ohms_law import Loop, weigh
from magpilot.plasma.profile import Profile

Sensors = Float[Array, " sensor"]

_MAX_PASSES = 150
_REWEIGHINGS = 10
# What is expected of p' and of FF', as shares of the current. Magnetic sensors tell little of
# the higher terms, and in a round plasma cannot tell the two apart.
_EXPECTED = (0.5, 0.0, 0.0)
_DEVIATIONS = (1.0, 0.3, 0.1)
_OFFSET = 3.0  # Wb
_TERMS = len(_EXPECTED)


class Observations(eqx.Module):
    sensors: Sensors  # NaN if dead
    sensor_noise: Sensors
    circuit_currents: Float[Array, " circuit"]  # A: the coils, then the passive modes
    circuit_noise: Float[Array, " circuit"]
    plasma_current: Float[Array, ""]  # A, roughly


class _Guess(eqx.Module):
    height: Field
    distribution: Field
    flux: Field
    iron_flux: IronFlux
    loop_offset: Float[Array, ""]
    residual: Float[Array, ""]


class _FittingPass(eqx.Module):
    operators: Operators
    circuits: Circuits
    r0: Float[Array, ""]
    seen: Observations

    def expected(self) -> tuple[Float[Array, " unknown"], Float[Array, " unknown"]]:
        """Each unknown's likely value, and its standard deviation."""
        shift = jnp.full(2, 2.0 * self.operators.grade.refinement)  # cells
        return (
            jnp.hstack([jnp.array(2 * _EXPECTED), 0 * shift, self.seen.circuit_currents, 0]),
            jnp.hstack([jnp.array(2 * _DEVIATIONS), shift, self.seen.circuit_noise, _OFFSET]),
        )

    def __call__(self, guess: _Guess) -> tuple[_Guess, Equilibrium]:
        operators, seen, none = self.operators, self.seen, Currents.none(self.operators)
        response = Response.about(operators, self.circuits, none, guess.iron_flux)
        shapes = basis.each_term(basis.polynomial, _TERMS, guess.height) / guess.height.sum()
        shifts = jnp.stack(differences(jnp.pad(guess.distribution, 1)))
        ratio = operators.r / self.r0
        patterns = seen.plasma_current * jnp.vstack([shapes * ratio, shapes / ratio, shifts])
        loops = jax.vmap(Loop.of, (None, None, 0))(operators, response, patterns)
        count = len(patterns)

        def currents_of(unknowns: Array) -> Currents:
            linkage = contract("k,ks->s", unknowns[:count], loops.linkage)
            held = response.holding(operators, unknowns[count:-1], linkage)
            return Currents(response.unforced + held, linkage)

        by_pattern = contract("kn,mn->km", patterns.reshape(count, -1), operators.cell_sensors)
        slopes = jnp.stack(differences(jnp.pad(guess.flux, 1, mode="edge")))
        per_cell = weigh(patterns[-2:], slopes)
        per_cell = jnp.where(per_cell == 0, 1, per_cell)
        on_shifts = weigh(patterns[-2:, None], loops.own_flux)

        def misfits(unknowns: Array) -> Array:
            """Of the sensors. Then of the plasma's shift, which must be that of the surfaces."""
            sources = currents_of(unknowns).sources
            sensors = unknowns[:count] @ by_pattern + sources @ operators.source_sensors
            sensors = sensors.at[operators.probe_count :].add(unknowns[-1])
            moved = on_shifts @ unknowns[:count] + loops.linkage[-2:] @ sources
            moved = (moved - weigh(patterns[-2:], guess.flux)) / per_cell
            sensors = (sensors - jnp.nan_to_num(seen.sensors)) / seen.sensor_noise
            return jnp.append(sensors, moved - unknowns[count - 2 : count])

        mean, deviation = self.expected()
        jacobian = jax.jacrev(misfits)(mean) * deviation
        # Far from the answer, force balance would only mislead.
        slack = jnp.where(guess.residual < 0.3, 1e-14, 1e12)
        fit = _robust_fit(jacobian, -misfits(mean), jnp.isnan(seen.sensors), slack)
        # A shift is linear over a cell or two only.
        shift = jnp.clip(fit[count - 2 : count], -1, 1)
        unknowns = mean + deviation * fit.at[count - 2 : count].set(shift)
        currents = currents_of(unknowns)
        cells, own_flux = (
            contract("k,kzr->zr", unknowns[:count], x) for x in (patterns, loops.own_flux)
        )
        current, found = cells.sum(), currents.iron_flux(operators)
        weights = unknowns[: 2 * _TERMS].reshape(2, -1) * seen.plasma_current / current
        error = iron_error(operators, guess.iron_flux, found)
        profile = Profile.of(Polynomials(weights), self.r0)
        state, _ = assess(
            operators, profile, current, cells / current, own_flux / current, currents, error
        )
        is_sound = (error < 0.1) & state.topology.landmarks.found[0] & (state.height.sum() > 1)
        return _Guess(
            height=jnp.where(is_sound, state.height, guess.height),
            distribution=jnp.where(is_sound, state.distribution, guess.distribution),
            flux=state.flux,
            iron_flux=damp_iron(operators, response, guess.iron_flux, found),
            loop_offset=unknowns[-1],
            residual=state.residual,
        ), state


def typical_misfit(misfits: Sensors) -> Float[Array, ""]:
    """Their standard deviation, whatever a minority of them does. It is at least the noise's."""
    return jnp.maximum(1.48 * jnp.nanmedian(jnp.abs(misfits)), 1)


def _robust_fit(jacobian: Array, wanted: Array, is_dead: Array, slack: Array) -> Array:
    """For unknowns of unit variance. A sensor counts for less the further it is from the rest."""
    gram = contract("au,bu->ab", jacobian, jacobian)

    def reweigh(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        variances = jnp.append(jnp.where(is_dead, 1e20, carry[1]), jnp.full(2, slack))
        multipliers = jnp.linalg.solve(gram + jnp.diag(variances), wanted)
        misfits = jnp.where(is_dead, jnp.nan, (variances * multipliers)[:-2])
        typical = typical_misfit(misfits)
        return multipliers, typical**2 * (1 + (misfits / (4 * typical)) ** 2) ** 2

    # A wide start keeps the unknowns from bending to a false reading.
    wide = jnp.full(len(is_dead), (0.1 * jnp.median(jnp.abs(wanted))) ** 2 + 1)
    return jax.lax.fori_loop(0, _REWEIGHINGS, reweigh, (0 * wanted, wide))[0] @ jacobian


@kept_jit
def reconstruct(
    operators: Operators, static: Circuits, r0: Array, seen: Observations, distribution: Field
) -> tuple[Equilibrium, Float[Array, ""]]:
    """With the loops' offset. `distribution` is a first guess. Check `converged`."""
    one_pass = _FittingPass(operators, static, r0, seen)
    guess = _Guess(
        height=distribution / distribution.max(),
        distribution=distribution,
        flux=jnp.zeros_like(distribution),
        iron_flux=jnp.zeros_like(operators.resistance[operators.iron]),
        loop_offset=jnp.zeros((), distribution.dtype),
        residual=jnp.full((), 2, distribution.dtype),
    )
    guess, state = converge(one_pass, guess, operators.grade.tolerance, _MAX_PASSES)
    return state, guess.loop_offset
