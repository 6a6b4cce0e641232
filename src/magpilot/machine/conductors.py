"""Coils and passive structures, cut into filaments and grouped into circuits."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import sparse

from magpilot.core import polygons
from magpilot.core.errors import InputError
from magpilot.core.polygons import Points
from magpilot.machine.description import Machine, Passive
from magpilot.machine.green import mutual_inductance

MAX_FILAMENTS = 40_000
MAX_CIRCUITS = 2_000
_MAX_LATTICE = 100_000  # points over one conductor's box
_TOO_MANY = (
    f"the conductors need over {MAX_FILAMENTS:,} filaments or {MAX_CIRCUITS:,} circuits. Raise "
    "element_size, or leave out small parts."
)

# The geometric mean distance of a rectangle from itself, over its width plus height (Rosa).
_SELF_DISTANCE = 0.2235


@dataclass(frozen=True)
class _Filaments:
    """Those of one winding or passive element."""

    positions: Points
    areas: Float[np.ndarray, " filament"]
    half_perimeter: Float[np.ndarray, " filament"]

    def select(self, chosen: np.ndarray) -> "_Filaments":
        return _Filaments(self.positions[chosen], self.areas[chosen], self.half_perimeter[chosen])


@dataclass(frozen=True)
class Conductors:
    """The circuits are the coils, then the passive elements, each a single shorted turn."""

    positions: Points
    cores: Float[np.ndarray, " filament"]  # m
    turns: sparse.csr_array  # filament by circuit
    resistance: Float[np.ndarray, " circuit"]  # ohm

    def flux_at(self, points: Points) -> Float[np.ndarray, "point circuit"]:
        """In free space, for 1 A in each circuit."""
        r, z = self.positions.T
        blocks = np.array_split(points, len(points) * len(r) // 200_000 + 1)
        return np.concatenate(
            [
                mutual_inductance(block[:, :1], r, block[:, 1:] - z, self.cores) @ self.turns
                for block in blocks
            ]
        )

    def inductance(self) -> Float[np.ndarray, "circuit circuit"]:
        matrix = self.turns.T @ self.flux_at(self.positions)
        return (matrix + matrix.T) / 2


def discretise(machine: Machine) -> Conductors:
    groups: list[tuple[int, float, _Filaments]] = []  # circuit, turns, filaments
    resistance = [coil.resistance for coil in machine.coils]
    filaments = 0

    def add(circuit: int, turns: float, part: _Filaments) -> None:
        nonlocal filaments
        filaments += len(part.areas)
        if filaments > MAX_FILAMENTS or circuit >= MAX_CIRCUITS:
            raise InputError(machine.name, "passives", _TOO_MANY)
        groups.append((circuit, turns, part))

    for circuit, coil in enumerate(machine.coils):
        for winding in coil.windings:
            add(circuit, winding.turns, _fill(machine, winding.corners()))
    for passive in machine.passives:
        for element in _elements(machine, passive):
            add(len(resistance), 1.0, element)
            path_length = 2 * np.pi * np.average(element.positions[:, 0], weights=element.areas)
            resistance.append(passive.resistivity * path_length / element.areas.sum())

    counts = [len(part.areas) for _, _, part in groups]
    shares = np.concatenate([turns * part.areas / part.areas.sum() for _, turns, part in groups])
    circuits = np.repeat([circuit for circuit, _, _ in groups], counts)
    return Conductors(
        positions=np.concatenate([part.positions for _, _, part in groups]),
        cores=_SELF_DISTANCE * np.concatenate([part.half_perimeter for _, _, part in groups]),
        turns=sparse.csr_array((shares, (np.arange(len(shares)), circuits))),
        resistance=np.array(resistance),
    )


def _spacing(machine: Machine, outline: Points) -> float:
    """Filaments are closer where the plasma and the sensors can tell them apart."""
    gap = polygons.distance(machine.wall_polygon, outline).min()
    return float(np.clip(gap / 10, machine.size / 80, machine.size / 30))


def _fill(machine: Machine, outline: Points, blocks: np.ndarray | int = 1) -> _Filaments:
    """Nearly square filaments, the same number in each of `blocks` along R and Z."""
    corner, size, spacing = outline.min(axis=0), np.ptp(outline, axis=0), _spacing(machine, outline)
    spacing = min(spacing, max(size.min(), spacing / 3))
    counts = blocks * np.ceil(size / blocks / spacing - 1e-6).astype(int)
    if counts.prod() > _MAX_LATTICE:
        problem = f"one of {size[0]:.3g} by {size[1]:.3g} m needs too many filaments. Split it up."
        raise InputError(machine.name, "conductors", problem)
    fractions = (np.indices(counts).reshape(2, -1).T + 0.5) / counts
    ones = np.ones(len(fractions))
    cell = size / counts
    lattice = _Filaments(corner + fractions * size, cell.prod() * ones, cell.sum() * ones)
    is_rectangle = abs(polygons.area(outline)) > (1 - 1e-6) * size.prod()
    return lattice if is_rectangle else _clip(lattice, outline)


def _elements(machine: Machine, passive: Passive) -> list[_Filaments]:
    """Pieces small enough for the current density in each to be uniform."""
    element_size = passive.element_size or machine.size / 12
    if passive.shell is not None and passive.thickness is not None:
        path = np.array(passive.shell)
        length = np.linalg.norm(np.diff(path, axis=0), axis=1).sum()
        elements = int(np.ceil(length / element_size))
        if elements > MAX_CIRCUITS:
            raise InputError(machine.name, "passives", _TOO_MANY)
        each = int(np.ceil(length / elements / _spacing(machine, path)))
        step, ones = length / (elements * each), np.ones(elements * each)
        filaments = _Filaments(
            polygons.along_path(path, (np.arange(len(ones)) + 0.5) / len(ones)),
            step * passive.thickness * ones,
            (step + passive.thickness) * ones,
        )
        labels = np.arange(len(ones)) // each
    else:
        outline = passive.solid()
        corner, size = outline.min(axis=0), np.ptp(outline, axis=0)
        blocks = np.ceil(size / element_size - 1e-6).astype(int)
        filaments = _fill(machine, outline, blocks)
        block = ((filaments.positions - corner) / size * blocks).astype(int)
        labels = block[:, 0] * blocks[1] + block[:, 1]
    return [filaments.select(labels == label) for label in np.unique(labels)]


def _clip(lattice: _Filaments, outline: Points) -> _Filaments:
    """Keep the part of each filament inside the outline, found from 8 by 8 samples."""
    cell = 2 * (lattice.positions[0] - outline.min(axis=0))
    samples = lattice.positions[:, None] + ((np.indices((8, 8)).reshape(2, -1).T - 3.5) / 8) * cell
    inside = polygons.contains(outline, samples.reshape(-1, 2)).reshape(len(samples), -1)
    kept = inside.any(axis=1)
    samples, inside = samples[kept], inside[kept]
    counts = inside.sum(axis=1)
    return _Filaments(
        positions=(samples * inside[..., None]).sum(axis=1) / counts[:, None],
        areas=abs(polygons.area(outline)) * counts / counts.sum(),
        half_perimeter=lattice.half_perimeter[kept] * np.sqrt(counts / 64),
    )
