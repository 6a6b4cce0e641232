"""The iron, reduced from finite elements to a few extra sources of flux.

The iron is a linear reference medium plus its departure from that. The medium corrects the
field of every conductor, and gives the plasma *images*. The departure is carried by *modes*,
the principal patterns of the iron's field over the operating range. Each mode's strength is a
nonlinear function of the flux that it links, summed over clusters of elements.
"""

import warnings
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.cluster.vq import kmeans2
from scipy.constants import mu_0

from magpilot.core import polygons
from magpilot.core.polygons import Points
from magpilot.machine import magnetisation
from magpilot.machine.conductors import Conductors
from magpilot.machine.description import Iron, Machine
from magpilot.machine.finite_elements import IronMesh, Nodal

_SAMPLES = 96
_MAX_MODES = 96
_MAX_IMAGES = 24


@dataclass(frozen=True)
class IronModel:
    """Modes and images come most important first, so that any number of them can be kept."""

    circuit_flux: Float[np.ndarray, "node circuit"]  # the medium's correction, Wb/A
    mode_flux: Float[np.ndarray, "node mode"]
    image_flux: Float[np.ndarray, "node image"]
    inductance: Float[np.ndarray, "circuit+mode circuit+mode"]  # to add to free space's
    mode_induction: Float[np.ndarray, "element 4 mode"]  # T, for unit flux linked by the mode
    sampled_induction: Float[np.ndarray, "element sample"]  # T


def mesh_for(machine: Machine, iron: Iron, conductors: Conductors) -> IronMesh:
    return IronMesh(iron, np.concatenate([conductors.positions, machine.wall_polygon]))


def reduce_iron(machine: Machine, iron: Iron, conductors: Conductors, mesh: IronMesh) -> IronModel:
    circuits = (mesh.deposit(conductors.positions) @ conductors.turns).toarray()
    plasma_points = mesh.nearest_nodes(_lattice(machine))
    plasma = mesh.deposit(plasma_points).toarray()
    flux = _sample_operating_range(machine, iron, mesh, circuits, plasma, plasma_points)

    induction = (mesh.induction @ flux).reshape(len(mesh.volumes), 4, -1)
    squared = (induction**2).sum(axis=1)
    sampled = magnetisation.reluctivity(mesh.curve, squared.ravel())[0].reshape(squared.shape)
    medium = sampled.mean(axis=1)

    # Modes are orthonormal in the medium's energy. They must span H as well as B: any part of
    # H that they leave out would drive flux through the medium as if the iron were not saturated.
    root_weight = np.sqrt(mesh.volumes * medium)[:, None, None]
    scaled = root_weight * induction
    scaled /= np.linalg.norm(scaled, axis=(0, 1))
    scaled = np.concatenate([scaled, scaled * (sampled / medium[:, None])[:, None]], axis=2)
    patterns = np.linalg.svd(scaled.reshape(-1, 2 * _SAMPLES), False)[0][:, :_MAX_MODES]
    patterns = patterns.reshape(len(medium), 4, -1)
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
        inductance=np.block(
            [[circuits.T @ circuit_flux, coupling], [coupling.T, modes.T @ mode_flux]]
        ),
        mode_induction=patterns / root_weight,
        sampled_induction=np.sqrt(squared),
    )


def cluster_elements(
    model: IronModel, volumes: Float[np.ndarray, " element"], modes: int, count: int
) -> tuple[Float[np.ndarray, " cluster"], Float[np.ndarray, "cluster mode mode"]]:
    """Group elements that saturate together.

    Returns each cluster's volume, and the quadratic form that gives its mean B squared.
    """
    induction = model.sampled_induction
    # Differences matter little below the knee, where the iron is all but transparent.
    features = np.logaddexp(0, 4 * (induction - 1.3)) / 4 + 0.15 * induction
    features = features @ np.linalg.svd(features, full_matrices=False)[2][:32].T
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "One of the clusters is empty")
        seeds = _spread_out(features, count)
        labels = np.unique(kmeans2(features, seeds, 20, minit="matrix")[1], return_inverse=True)[1]
    members = sparse.csr_array((volumes, (labels, np.arange(len(labels)))))
    fields = model.mode_induction[:, :, :modes]
    forms = members @ np.einsum("eci,ecj->eij", fields, fields).reshape(len(fields), -1)
    totals = members.sum(axis=1)
    return totals, (forms / totals[:, None]).reshape(-1, modes, modes)


def _spread_out(features: np.ndarray, count: int) -> np.ndarray:
    """Rows that are each the farthest from those before."""
    chosen, gaps = [0], np.full(len(features), np.inf)
    for _ in range(min(count, len(features)) - 1):
        gaps = np.minimum(gaps, ((features - features[chosen[-1]]) ** 2).sum(axis=1))
        chosen.append(int(gaps.argmax()))
    return features[chosen]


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
) -> Float[np.ndarray, "node sample"]:
    """Solve with random currents, whose net drive sweeps the core from end to end of its range."""
    random = np.random.default_rng(0)
    low, high = machine.current_limits
    coils = circuits[:, : len(low)]
    # A smaller plasma current needs smaller coil currents.
    sizes = random.uniform(0.15, 1, (_SAMPLES, 1))
    currents = sizes * random.normal((low + high) / 2, (high - low) / 5, (_SAMPLES, len(low)))
    centres = polygons.centroid(machine.wall_polygon)
    centres = centres + machine.size * random.uniform(-0.1, 0.1, (_SAMPLES, 1, 2))
    blobs = np.exp(-(((plasma_points - centres) / (machine.size / 4)) ** 2).sum(axis=-1))
    blobs *= sizes * iron.plasma_current / blobs.sum(axis=1, keepdims=True)
    loads = coils @ currents.T + plasma @ blobs.T

    # The knee is a sliver of the range of currents, so the samples are steered on to it.
    unsaturated = magnetisation.reluctivity(mesh.curve, np.ones(1))[0]
    response = mesh.solve_linear(unsaturated, coils)
    strongest = int((np.einsum("nc,nc->c", coils, response) * (high - low) ** 2).argmax())
    drive_per_load = response[:, strongest] / (response[:, strongest] @ coils[:, strongest])
    reach = max(-low[strongest], high[strongest])
    knee = 1.0 / np.median(np.abs(mesh.induction @ response[:, strongest]).reshape(-1, 4).max(1))
    wanted = knee * np.sinh(np.linspace(-1, 1, _SAMPLES) * np.arcsinh(reach / knee))
    loads += np.outer(coils[:, strongest], wanted - drive_per_load @ loads)

    flux, solutions = np.zeros(len(loads)), []
    for load in loads.T:
        flux = mesh.solve(load, flux, tolerance=1e-2)
        solutions.append(flux)
    return np.stack(solutions, axis=1)
