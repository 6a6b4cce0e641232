"""The `[plasma]` table that case files and task files share. In a task each value is a range."""

from typing import Annotated, Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field, model_serializer, model_validator
from scipy.constants import mu_0

from magpilot.core import polygons, trees
from magpilot.core.errors import unknown
from magpilot.core.settings import AnyCase, NonZero, Number, Positive, Range, Settings
from magpilot.machine.description import Machine
from magpilot.machine.geometry import MAX_POINTS
from magpilot.plasma.forms import Form, Parametric, Tabulated
from magpilot.plasma.profile import Profile
from magpilot.plasma.state import Physics
from magpilot.plasma.transport import Transport

Alpha = Annotated[Number, Field(ge=0.5, le=10)]
Beta = Annotated[Number, Field(ge=0, le=3)]
Gamma = Annotated[Number, Field(ge=0.5, le=6)]
Model = Annotated[Literal["lumped", "diffusion", "transport"], AnyCase]
Power = Annotated[Number, Field(ge=0, le=1e9)]
Column = Annotated[list[Number], Field(min_length=2, max_length=MAX_POINTS)]

_PARAMETERS = {"alpha", "beta", "gamma"}
_THESIS_RESISTIVITY = {"a": (1e-9, 1e-8), "b": (1.005, 1.01)}


class ProfileSettings(Settings):
    alpha: Range[Alpha] = (1.5, 1.5)
    beta: Range[Beta] = (0.3, 0.3)
    gamma: Range[Gamma] = (1.4, 1.4)
    r0: Positive | None = None  # m; by default the radius of the wall's centroid
    psi_n: Column | None = None
    p_prime: Column | None = None  # Pa/Wb
    ff_prime: Column | None = None  # T^2 m^2/Wb

    @model_validator(mode="after")
    def _check_table(self) -> Self:
        columns = [c for c in (self.psi_n, self.p_prime, self.ff_prime) if c is not None]
        if not columns:
            return self
        if self.p_prime is None or self.ff_prime is None:
            raise ValueError("a table needs both p_prime and ff_prime.")
        if self.model_fields_set & _PARAMETERS:
            raise ValueError("give either p_prime and ff_prime, or alpha, beta and gamma.")
        if len(set(map(len, columns))) > 1:
            raise ValueError("give psi_n, p_prime and ff_prime the same number of values.")
        if not (np.trapezoid(self.p_prime) or np.trapezoid(self.ff_prime)):
            raise ValueError("p_prime and ff_prime both average zero, so they carry no current.")
        if self.psi_n and (
            np.diff(self.psi_n).min() <= 0 or abs(self.psi_n[0]) + abs(self.psi_n[-1] - 1) > 1e-6
        ):
            raise ValueError("psi_n: make it rise from 0 on axis to 1 on the boundary.")
        return self

    @model_serializer(mode="wrap")
    def _without_unused(self, dump: Any) -> Any:
        return {k: v for k, v in dump(self).items() if not (self.p_prime and k in _PARAMETERS)}

    def build(self, machine: Machine, end: int) -> Profile:
        r0 = np.float64(self.r0 or polygons.centroid(machine.wall_polygon)[0])
        form: Form = Parametric(*np.array([self.alpha, self.beta, self.gamma], float)[:, end])
        if self.p_prime and self.ff_prime:
            terms = np.array([self.p_prime, self.ff_prime]) * [[r0], [1 / (mu_0 * r0)]]
            form = Tabulated.through(np.array(self.psi_n or np.linspace(0, 1, len(terms.T))), terms)
        return Profile.of(form, r0)


class Resistivity(Settings):
    """a / (b - psi_n), in ohm m. A bare value is a uniform one, which has no b."""

    a: Range[Annotated[Number, Field(ge=0, le=1e-3)]]
    b: Range[Annotated[Number, Field(ge=1.001, le=1e3)]] | None = (1.005, 1.005)

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, given: Any) -> Any:
        if isinstance(given, str) and given.strip()[:1].isalpha():
            if given.strip().lower() != "thesis":
                raise ValueError(unknown("preset", given, ["thesis"]))
            return _THESIS_RESISTIVITY
        return given if isinstance(given, dict) else {"a": given, "b": None}

    @model_serializer(mode="wrap")
    def _bare_if_uniform(self, dump: Any) -> Any:
        return dump(self) if self.b else dump(self)["a"]


class TransportSettings(Settings):
    density: Range[Annotated[Number, Field(ge=1e17, le=1e22)]] = (4e19, 4e19)  # 1/m^3
    diffusivity: Range[Annotated[Number, Field(ge=0.01, le=100)]] = (1.5, 1.5)  # m^2/s
    edge_temperature: Range[Annotated[Number, Field(ge=5, le=1e4)]] = (50, 50)  # eV
    effective_charge: Range[Annotated[Number, Field(ge=1, le=20)]] = (2, 2)
    ion_pressure: Range[Annotated[Number, Field(ge=0, le=10)]] = (0.5, 0.5)
    heating: Range[Power] = (0, 0)  # W
    heating_centre: Range[Annotated[Number, Field(ge=0, le=1)]] = (0, 0)
    heating_width: Range[Annotated[Number, Field(ge=0.02, le=10)]] = (0.2, 0.2)


class PlasmaSettings(Settings):
    r_b_toroidal: NonZero  # T m
    model: Model = "lumped"
    profile: ProfileSettings = ProfileSettings()
    resistivity: Resistivity = Resistivity.model_validate(7e-8)
    non_inductive: Range[Annotated[Number, Field(ge=-1e8, le=1e8)]] = (0, 0)  # A/m^2
    transport: TransportSettings = TransportSettings()

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if self.model != "transport" and dict(self.transport) != dict(TransportSettings()):
            raise ValueError('transport: needs model = "transport". Set that, or leave it out.')
        return self

    def middle(self, machine: Machine) -> tuple[Profile, Physics]:
        return trees.between(self.at_end(machine, 0), self.at_end(machine, 1), 0.5)

    def at_end(self, machine: Machine, end: int) -> tuple[Profile, Physics]:
        """With the lowest of every range if `end` is 0, and the highest if it is 1."""
        values: Any = {name: np.float64(ends[end]) for name, ends in self.transport}
        values["r_b_toroidal"] = np.float64(self.r_b_toroidal)
        transport = Transport(**values)
        a, b = self.resistivity.a[end], self.resistivity.b
        physics = Physics(
            diffuses=self.model != "lumped",
            resistivity=jnp.asarray(np.array([a, b[end], 1] if b else [a, 1, 0], float)),
            non_inductive=jnp.asarray(np.float64(self.non_inductive[end])),
            transport=transport if self.model == "transport" else None,
        )
        return jax.device_put((self.profile.build(machine, end), physics))
