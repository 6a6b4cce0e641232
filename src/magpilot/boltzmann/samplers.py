"""One interface to every way of finding a free energy, with one derivative."""

import functools
import importlib
import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32
from pydantic import Field, model_validator

from magpilot.boltzmann import contraction, qaoa
from magpilot.boltzmann.graphs import Graph
from magpilot.core.errors import InputError, needing
from magpilot.core.settings import NonNegative, Positive, Settings, one_of

METHODS = "exact", "sa", "sqa", "qaoa", "dimod"
Fields = Float[Array, " qubit"]
Couplings = Float[Array, " edge"]
Key = UInt32[Array, " 2"]


class Averages(NamedTuple):
    free_energy: Float[Array, ""]
    spins: Fields  # <Z_j>, which is -dF/db_j
    pairs: Couplings  # <Z_j Z_k>, which is -dF/dw_jk


class Sampler(Settings):
    """`qaoa` and `dimod` are not thermal. They give the lowest energy found, and its state."""

    method: Annotated[str, one_of("method", METHODS)] = "exact"
    beta: Positive = 2.0
    transverse_field: NonNegative = 0.0
    reads: Annotated[int, Field(ge=1, le=100_000)] = 32
    sweeps: Annotated[int, Field(ge=3, le=100_000)] = 24
    replicas: Annotated[int, Field(ge=2, le=256)] = 10
    layers: Annotated[int, Field(ge=1, le=32)] = 3
    dimod: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_usual_field(cls, table: Any) -> Any:
        is_quantum = isinstance(table, dict) and str(table.get("method")).strip().lower() == "sqa"
        return {"transverse_field": 0.5} | table if is_quantum else table

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.transverse_field and self.method not in ("exact", "sqa"):
            raise ValueError(f"{self.method} has no transverse_field. Set it to 0, or use sqa.")
        if self.method == "sqa" and not self.transverse_field:
            raise ValueError("with no transverse_field, annealing is classical. Use sa.")
        if (self.method == "dimod") != (self.dimod is not None):
            raise ValueError('give method = "dimod" together with dimod = "module:name".')
        return self

    @property
    def is_for_small_graphs(self) -> bool:
        return self.method == "qaoa" or (self.method == "exact" and self.transverse_field > 0)

    def resting_energy(self, graph: Graph) -> float:
        """F with no fields and no couplings."""
        free = np.logaddexp(self.beta * self.transverse_field, -self.beta * self.transverse_field)
        return 0.0 if self.method in ("qaoa", "dimod") else float(-graph.size * free / self.beta)

    def check_fits(self, graph: Graph) -> None:
        is_too_large, limit = False, ""
        if self.method == "dimod":
            _back_end("outside").check_fits(self.dimod, graph)
        elif self.method in ("sa", "sqa"):
            _back_end("annealing")
        elif self.is_for_small_graphs:
            most = (qaoa if self.method == "qaoa" else _back_end("diagonalisation")).MAX_QUBITS
            is_too_large, limit = graph.size > most, f"holds every state, of up to {most} qubits"
        elif graph.edges:
            is_too_large = contraction.plan(graph) is None
            limit = f"sums over up to {contraction.MAX_WIDTH} spins at once"
        if is_too_large:
            problem = f"{graph.size} qubits are too many for {self.method}, which {limit}."
            remedy = f"Use fewer, or the method {'sqa' if self.transverse_field else 'sa'}."
            raise InputError("", "", f"{problem} {remedy}")

    def averages(self, graph: Graph, fields: Any, couplings: Any, key: Any = None) -> Averages:
        """It can be compiled and batched. The same `key` gives the same samples."""
        return _averages(self, graph, *_arguments(self, graph, fields, couplings, key))

    def free_energy(self, graph: Graph, fields: Any, couplings: Any, key: Any = None) -> Array:
        """It can be differentiated too."""
        arguments = _arguments(self, graph, fields, couplings, key)
        if self.method == "exact" and not self.transverse_field:
            return _contracted(self, graph, *arguments[:2])  # A batch's slopes then sum early.
        return _sampled(self, graph, *arguments)


def _arguments(sampler: Sampler, graph: Graph, fields: Any, couplings: Any, key: Any) -> Any:
    sampler.check_fits(graph)
    fields, couplings = jnp.asarray(fields) * 1.0, jnp.asarray(couplings) * 1.0
    if (fields.shape, couplings.shape) != ((graph.size,), (len(graph.edges),)):
        problem = f"give {graph.size} fields and {len(graph.edges)} couplings."
        raise InputError("Sampler", "", f"{problem} For a batch, use jax.vmap.")
    return fields, couplings, jax.random.key_data(jax.random.PRNGKey(0) if key is None else key)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _contracted(sampler: Sampler, graph: Graph, fields: Fields, couplings: Couplings) -> Array:
    beta = sampler.beta
    return -contraction.log_partition(graph, beta * fields, beta * couplings) / beta


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _sampled(sampler: Sampler, graph: Graph, fields: Fields, couplings: Couplings, key: Key) -> Any:
    return _averages(sampler, graph, fields, couplings, key).free_energy


@_sampled.defjvp
def _sampled_slope(sampler: Sampler, graph: Graph, values: Any, changes: Any) -> Any:
    found = _averages(sampler, graph, *values)
    return found.free_energy, -(found.spins * changes[0]).sum() - (found.pairs * changes[1]).sum()


@functools.partial(jax.jit, static_argnums=(0, 1))
def _averages(
    sampler: Sampler, graph: Graph, fields: Fields, couplings: Couplings, key: Key
) -> Averages:
    method, thermal = sampler.method, (graph, sampler.beta, sampler.transverse_field)
    like = fields.sum(), fields, couplings
    if method == "exact" and not sampler.transverse_field:
        value, slopes = jax.value_and_grad(_contracted, (2, 3))(sampler, graph, fields, couplings)
        return Averages(value, -slopes[0], -slopes[1])
    if method == "exact":
        find = functools.partial(_back_end("diagonalisation").diagonalised, *thermal)
        return Averages(*_on_host(_each(lambda b, w, _: find(b, w)), like, fields, couplings, key))
    if method in ("sa", "sqa"):
        sizes = sampler.replicas if method == "sqa" else 1, sampler.sweeps, sampler.reads
        find = functools.partial(_back_end("annealing").annealed, *thermal, *sizes)
        return Averages(*_on_host(find, like, fields, couplings, key))
    if method == "qaoa":
        spins = qaoa.lowest_state(graph, sampler.layers, sampler.reads, fields, couplings, key)
    else:
        options = graph, sampler.dimod, sampler.reads
        find = functools.partial(_back_end("outside").lowest_state, *options)
        (spins,) = _on_host(_each(lambda *given: [find(*given)]), [fields], fields, couplings, key)
    return Averages(graph.energies(fields, couplings, spins), spins, graph.terms(spins))


def _on_host(find: Callable[..., Any], like: Any, *arguments: Array) -> Any:
    """One call for a whole batch. `find` takes rows of fields, of couplings and of keys."""

    def find_all(*given: Any) -> Any:
        batch = given[0].shape[:-1]
        rows = (np.asarray(array).reshape(math.prod(batch), array.shape[-1]) for array in given)
        return [
            np.array(column, shape.dtype).reshape(batch + shape.shape)
            for column, shape in zip(find(*rows), shapes, strict=True)
        ]

    shapes = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in like]
    return jax.pure_callback(find_all, shapes, *arguments, vmap_method="broadcast_all")


def _each(find: Callable[..., Any]) -> Callable[..., Any]:
    """For a back end that takes one problem at a time, in float64."""

    def find_rows(fields: np.ndarray, couplings: np.ndarray, keys: np.ndarray) -> Any:
        return zip(*map(find, fields.astype(float), couplings.astype(float), keys), strict=True)

    return find_rows


def _back_end(name: str) -> Any:
    with needing("annealing"):
        return importlib.import_module(f"magpilot.boltzmann.{name}")
