"""Building a machine's magnetic operators, with SciPy."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import linalg
from threadpoolctl import threadpool_limits

from magpilot.core import polygons
from magpilot.core.cache import cached
from magpilot.core.files import Arrays
from magpilot.core.polygons import Points
from magpilot.machine import grid
from magpilot.machine.conductors import Conductors, discretise
from magpilot.machine.description import Machine
from magpilot.machine.grade import Grade
from magpilot.machine.green import FluxAt, mutual_inductance, probe_readings
from magpilot.machine.iron import IronModel, cluster_elements, mesh_for, reduce_iron
from magpilot.machine.operators import OPERATOR_CODE

_LEAST_ROOT = 1e-8  # of a cluster's greatest eigenvalue
_MAGNETIC: Any = {
    **dict.fromkeys(("wall", "passives", "iron"), True),
    "coils": {"__all__": {"windings", "current_limits"}},
}


@threadpool_limits.wrap(1)  # On these narrow bands, threads triple the time.
def assemble(machine: Machine, grade: Grade) -> Arrays:
    arrays = grid.grid_arrays(machine.wall_polygon, grade.refinement)
    nodes = grid.node_positions(arrays["r"], arrays["z"])
    conductors = discretise(machine)
    flux_at, inductance, iron_arrays = _with_iron(machine, grade, conductors)
    flux = flux_at(nodes)

    coils, circuits = len(machine.coils), len(conductors.resistance)
    resistance = np.pad(conductors.resistance, (0, len(inductance) - circuits))
    passive = slice(coils, circuits)
    drives = np.c_[inductance[passive, :coils], flux[:, passive].T @ _plasma_moves(machine, nodes)]
    patterns = _passive_patterns(
        inductance[passive, passive], resistance[passive], drives, grade.passive_tolerance
    )
    basis = linalg.block_diag(np.eye(coils), patterns, np.eye(len(inductance) - circuits))

    def cell_flux_at(points: Points) -> np.ndarray:
        core = (arrays["r"][1] - arrays["r"][0]) / 4
        return mutual_inductance(points[:, :1], nodes[:, 0], points[:, 1:] - nodes[:, 1], core)

    def sensors(of: FluxAt) -> np.ndarray:
        return np.r_[probe_readings(of, machine.probe_table), of(machine.loop_positions)].T

    mode_resistance = resistance[passive] @ patterns**2
    return {
        **arrays,
        **iron_arrays,
        "source_flux": basis.T @ flux.T,
        "inductance": basis.T @ inductance @ basis,
        "resistance": resistance @ basis**2,
        "wiring": np.pad(machine.wiring, ((0, basis.shape[1] - coils), (0, 0))),
        "passive_patterns": patterns,
        "passive_projection": (patterns * resistance[passive, None] / mode_resistance).T,
        "source_sensors": basis.T @ sensors(flux_at),
        "cell_sensors": sensors(cell_flux_at).T,
    }


def _with_iron(
    machine: Machine, grade: Grade, conductors: Conductors
) -> tuple[FluxAt, np.ndarray, Arrays]:
    """The flux and inductance of the circuits, the iron's modes and its images."""
    if machine.iron is None:
        empty = {
            "bh_curve": (0, 4),
            "iron_peaks": (0,),
            "cluster_volumes": (0,),
            "cluster_forms": (0, 0, 0),
        }
        arrays = {name: np.zeros(shape) for name, shape in empty.items()}
        return conductors.flux_at, conductors.inductance(), arrays | _roots(arrays["cluster_forms"])

    mesh = mesh_for(machine, machine.iron, conductors)
    reduce = functools.partial(reduce_iron, machine, machine.iron, conductors, mesh)
    magnetic = machine.model_dump_json(include=_MAGNETIC)
    model = IronModel(**cached("iron", magnetic, OPERATOR_CODE, lambda: vars(reduce())))
    modes = model.mode_flux[:, model.mode_sizes > grade.least_iron_mode]
    images = model.image_flux[:, model.image_sizes > grade.least_iron_image]
    correction = np.c_[model.circuit_flux, modes, images]
    circuits = len(conductors.resistance)

    def flux_at(points: Points) -> np.ndarray:
        flux = mesh.sample(correction, points)
        flux[:, :circuits] += conductors.flux_at(points)
        return flux

    kept = circuits + modes.shape[1]
    # An image is a lossless loop of inductance -1: it adds to the flux that it links.
    inductance = linalg.block_diag(model.inductance[:kept, :kept], -np.eye(images.shape[1]))
    inductance[:circuits, :circuits] += conductors.inductance()
    volumes, forms = cluster_elements(model, mesh, modes.shape[1], grade.iron_clusters)
    arrays = {
        "bh_curve": mesh.curve,
        "iron_peaks": np.sqrt(np.diagonal(forms, axis1=1, axis2=2).max(axis=0)),
        "cluster_volumes": volumes,
        "cluster_forms": forms,
    }
    return flux_at, (inductance + inductance.T) / 2, arrays | _roots(forms)


def _roots(forms: Float[np.ndarray, "cluster iron iron"]) -> Arrays:
    sizes, directions = np.linalg.eigh(forms)
    clusters, kept = np.nonzero(sizes > _LEAST_ROOT * sizes[:, -1:])
    roots = np.sqrt(sizes[clusters, kept, None]) * directions[clusters, :, kept]
    return {"cluster_roots": roots, "root_clusters": clusters.astype(np.int32)}


def _plasma_moves(machine: Machine, nodes: Points) -> Float[np.ndarray, "node move"]:
    """Changes of cell current that span what a plasma does: grow, shift, stretch and so on."""
    wall = machine.wall_polygon
    x, y = ((nodes - polygons.centroid(wall)) / (np.ptp(wall, axis=0) / 2)).T
    bump = np.maximum(1 - x**2 - y**2, 0) * polygons.contains(wall, nodes)
    return np.stack([bump * x**i * y**j for i in range(4) for j in range(4 - i)], axis=1)


def _passive_patterns(
    inductance: Float[np.ndarray, "element element"],
    resistance: Float[np.ndarray, " element"],
    drives: Float[np.ndarray, "element drive"],
    tolerance: float,
) -> Float[np.ndarray, "element mode"]:
    """Current patterns that decay independently.

    They span the currents that the drives excite, at all time scales. The slowest eigenmodes
    would miss those beside the in-vessel coils, which the probes see clearly.
    """
    if not len(resistance):
        return np.zeros((0, 0))
    times, modes = linalg.eigh(inductance, np.diag(resistance))
    if tolerance:
        # In coordinates whose squares add up to the magnetic energy.
        excited = (modes.T @ drives) / np.sqrt(times)[:, None]
        excited /= np.linalg.norm(excited, axis=0)
        waits = np.geomspace(times[-1] / 100, times[-1], 5)
        responses = np.hstack([excited * (times / (times + wait))[:, None] for wait in waits])
        span, sizes, _ = np.linalg.svd(responses, full_matrices=False)
        span = modes @ (span[:, sizes > tolerance * sizes[0]] / np.sqrt(times)[:, None])
        reduced = linalg.eigh(span.T @ inductance @ span, (span.T * resistance) @ span)[1]
        modes = span @ reduced
    return (modes / np.linalg.norm(modes, axis=0))[:, ::-1]
