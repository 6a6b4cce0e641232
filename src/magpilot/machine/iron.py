"""The iron, reduced from finite elements to a few extra sources of flux.

The iron is a linear reference medium plus its departure from that. The medium corrects the
field of every conductor, and gives the plasma *images*. The departure is carried by *modes*,
the principal patterns of the iron's field over the operating range. Each mode's strength is a
nonlinear function of the flux that it links, summed over the elements or over clusters of them.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.constants import mu_0
from scipy.integrate import cumulative_trapezoid

from magpilot.core import polygons
from magpilot.core.polygons import Points
from magpilot.machine import magnetisation
from magpilot.machine.conductors import Conductors
from magpilot.machine.description import Iron, Machine
from magpilot.machine.finite_elements import Fields, IronMesh, Nodal

_SAMPLES = 96
_NEIGHBOURS = 6  # small changes about each sample, which cost little beside it
_MAX_MODES = 96
_MAX_IMAGES = 24


@dataclass(frozen=True)
class IronModel:
    """Modes and images come most important first, so that any number of them can be kept."""

    circuit_flux: Float[np.ndarray, "node circuit"]  # the medium's correction, Wb/A
    mode_flux: Float[np.ndarray, "node mode"]
    image_flux: Float[np.ndarray, "node image"]
    mode_sizes: Float[np.ndarray, " mode"]  # in the sampled fields, beside the first's
    image_sizes: Float[np.ndarray, " image"]  # of their inductance, likewise
    inductance: Float[np.ndarray, "circuit+mode circuit+mode"]  # to add to free space's
    mode_induction: Float[np.ndarray, "element 4 mode"]  # T, for unit flux linked by the mode
    sampled_induction: Float[np.ndarray, "element sample"]  # T


def mesh_for(machine: Machine, iron: Iron, conductors: Conductors) -> IronMesh:
    return IronMesh(iron, np.concatenate([conductors.positions, machine.wall_polygon]))


def reduce_iron(machine: Machine, iron: Iron, conductors: Conductors, mesh: IronMesh) -> IronModel:
    circuits = (mesh.deposit(conductors.positions) @ conductors.turns).toarray()
    plasma_points = mesh.nearest_nodes(_lattice(machine))
    plasma = mesh.deposit(plasma_points).toarray()
    flux, changes = _sample_operating_range(machine, iron, mesh, circuits, plasma, plasma_points)

    induction = (mesh.induction @ flux).reshape(len(mesh.volumes), 4, -1)
    squared = (induction**2).sum(axis=1)
    sampled = magnetisation.reluctivity(mesh.curve, squared.ravel())[0].reshape(squared.shape)
    # At half of each element's greatest, the departure never exceeds the medium.
    medium = sampled.max(axis=1) / 2
    root_weight = np.sqrt(mesh.volumes * medium)[:, None, None]
    patterns, mode_sizes = _principal_patterns(mesh, medium, flux, changes)
    modes = mesh.induction.T @ (root_weight * patterns).reshape(4 * len(medium), -1)

    loads = np.c_[circuits, plasma]
    in_medium = mesh.solve_linear(medium, np.c_[loads, modes])
    mode_flux = in_medium[:, loads.shape[1] :]
    correction = in_medium[:, : loads.shape[1]] - mesh.solve_linear(1 / mu_0, loads)
    circuit_flux, plasma_flux = np.split(correction, [circuits.shape[1]], axis=1)

    # The correction between two plasma points is smooth, so its eigenvalues fall fast (Nystrom).
    values, vectors = np.linalg.eigh(plasma.T @ plasma_flux)
    kept = np.flatnonzero(values > 1e-9 * values[-1])[::-1][:_MAX_IMAGES]
    coupling = circuits.T @ mode_flux
    return IronModel(
        circuit_flux=circuit_flux,
        mode_flux=mode_flux,
        image_flux=plasma_flux @ (vectors[:, kept] / np.sqrt(values[kept])),
        mode_sizes=mode_sizes,
        image_sizes=values[kept] / values[-1],
        inductance=np.block(
            [[circuits.T @ circuit_flux, coupling], [coupling.T, modes.T @ mode_flux]]
        ),
        mode_induction=patterns / root_weight,
        sampled_induction=np.sqrt(squared),
    )


def _principal_patterns(
    mesh: IronMesh, medium: Float[np.ndarray, " element"], flux: Nodal, changes: list[Nodal]
) -> tuple[Fields, Float[np.ndarray, " mode"]]:
    """Orthonormal in the medium's energy, with their relative sizes.

    They must span H as well as B: any part of H that they leave out would drive flux through
    the medium as if the iron were not saturated.
    """
    root_weight, snapshots = np.sqrt(mesh.volumes * medium)[:, None, None], []
    for solution, nearby in zip(flux.T, changes, strict=True):
        induction, strength = mesh.fields(solution, nearby)
        fields = root_weight * np.dstack([induction, strength / medium[:, None, None]])
        # Relative errors would neglect saturation, and absolute ones the knee.
        snapshots.append(
            fields.reshape(4 * len(medium), -1) / np.linalg.norm(fields[..., 0]) ** 0.5
        )
    matrix = np.hstack(snapshots)
    values, vectors = np.linalg.eigh(matrix.T @ matrix)
    kept = np.flatnonzero(values > 1e-13 * values[-1])[::-1][:_MAX_MODES]
    sizes = np.sqrt(values[kept])
    return (matrix @ (vectors[:, kept] / sizes)).reshape(len(medium), 4, -1), sizes / sizes[0]


def cluster_elements(
    model: IronModel, mesh: IronMesh, modes: int, count: int
) -> tuple[Float[np.ndarray, " cluster"], Float[np.ndarray, "cluster mode mode"]]:
    """Group elements that saturate together.

    Returns each cluster's volume, and the quadratic form that gives its mean B squared.
    """
    # A cluster's error in energy is its volume times the variance of this feature.
    squares = np.linspace(0, model.sampled_induction.max(), 1000) ** 2
    curvature = np.abs(magnetisation.reluctivity(mesh.curve, squares)[1])
    feature = cumulative_trapezoid(np.sqrt(curvature), squares, initial=0)
    features, volumes = np.interp(model.sampled_induction**2, squares, feature), mesh.volumes
    features /= (volumes @ features**2) ** 0.25
    labels = _weighted_clusters(features, volumes, count)
    fields = np.sqrt(volumes)[:, None, None] * model.mode_induction[:, :, :modes]
    rows = (fields[labels == label].reshape(-1, modes) for label in range(labels.max() + 1))
    totals = np.bincount(labels, volumes)
    return totals, np.array([part.T @ part for part in rows]) / totals[:, None, None]


def _weighted_clusters(features: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Label each row, by splitting in two whichever cluster has the most variance."""

    def centred(members: np.ndarray) -> np.ndarray:
        rows = features[members] - np.average(features[members], axis=0, weights=weights[members])
        return np.sqrt(weights[members])[:, None] * rows

    labels, variances = np.zeros(len(features), int), np.zeros(count)
    for label in range(1, count):
        worst = int(variances.argmax())
        members = np.flatnonzero(labels == worst)
        rows = centred(members)
        is_beyond = rows @ np.linalg.eigh(rows.T @ rows)[1][:, -1] > 0
        if is_beyond.all() or not is_beyond.any():
            break
        labels[members[is_beyond]] = label
        variances[[label, worst]] = [
            (centred(members[s]) ** 2).sum() for s in (is_beyond, ~is_beyond)
        ]
    return labels


def _lattice(machine: Machine) -> Points:
    wall = machine.wall_polygon
    r, z = np.linspace(wall.min(axis=0), wall.max(axis=0), 9).T
    return np.stack(np.meshgrid(r, z), axis=-1).reshape(-1, 2)


def _sample_operating_range(
    machine: Machine,
    iron: Iron,
    mesh: IronMesh,
    circuits: Nodal,
    plasma: Nodal,
    plasma_points: Points,
) -> tuple[Float[np.ndarray, "node sample"], list[Nodal]]:
    """Solve with random currents, whose net drive sweeps the core from end to end of its range.

    Each sample comes with its linear responses to the currents of a few others.
    """
    random = np.random.default_rng(0)
    low, high = machine.current_limits
    coils = circuits[:, : len(low)]
    # A smaller plasma current needs smaller coil currents.
    sizes = random.uniform(0.15, 1, (_SAMPLES, 1))
    currents = sizes * random.normal((low + high) / 2, (high - low) / 5, (_SAMPLES, len(low)))
    centres = polygons.centroid(machine.wall_polygon)
    centres = centres + machine.size * random.uniform(-0.1, 0.1, (_SAMPLES, 1, 2))
    blobs = np.exp(-(((plasma_points - centres) / (machine.size / 4)) ** 2).sum(axis=-1))
    greatest = iron.plasma_current or np.maximum(-low, high) @ machine.turns / 10
    blobs *= sizes * greatest / blobs.sum(axis=1, keepdims=True)
    loads = coils @ currents.T + plasma @ blobs.T

    # The knee is a sliver of the range of currents, so the samples are steered on to it.
    unsaturated = magnetisation.reluctivity(mesh.curve, np.ones(1))[0]
    response = mesh.solve_linear(unsaturated, coils)
    strongest = int((np.einsum("nc,nc->c", coils, response) * (high - low) ** 2).argmax())
    drive_per_load = response[:, strongest] / (response[:, strongest] @ coils[:, strongest])
    reach = max(-low[strongest], high[strongest])
    knee = 20.0 / np.median(np.abs(mesh.induction @ response[:, strongest]).reshape(-1, 4).max(1))
    wanted = knee * np.sinh(np.linspace(-1, 1, _SAMPLES) * np.arcsinh(reach / knee))
    loads -= np.outer(coils[:, strongest], drive_per_load @ loads)

    flux, solutions, changes = np.zeros(len(loads)), [], []
    for load in loads.T + np.outer(wanted, coils[:, strongest]):
        flux = mesh.solve(load, flux, tolerance=1e-2)
        solutions.append(flux)
        others = loads[:, random.choice(_SAMPLES, _NEIGHBOURS, replace=False)]
        changes.append(mesh.solve_near(flux, others / 2))
    return np.stack(solutions, axis=1), changes
