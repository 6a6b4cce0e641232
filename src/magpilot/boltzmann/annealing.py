"""Simulated annealing, classical and quantum, with the free energy from the work along the way.

Each qubit is a ring of replicas (Suzuki-Trotter), which a move redraws whole from its conditional
distribution: single flips would be slowed by the ring's own stiffness. The fields and couplings
rise from zero, where Z is known, and each read carries its importance weight (Neal, 2001).
One replica, with no transverse field, is classical annealing.
"""

import functools
from typing import Any

import numba
import numpy as np
from jaxtyping import Float, UInt32

from magpilot.boltzmann.graphs import Graph

_MOST_LANES = 128  # Reads that are annealed side by side. Every innermost loop is over these.
_F, _U = np.float32, np.uint32
_compiled: Any = functools.partial(
    numba.njit, cache=True, nogil=True, fastmath=True, error_model="numpy"
)


def annealed(
    graph: Graph,
    beta: float,
    transverse: float,
    replicas: int,
    sweeps: int,
    reads: int,
    fields: Float[np.ndarray, "problem qubit"],
    couplings: Float[np.ndarray, "problem edge"],
    keys: UInt32[np.ndarray, "problem 2"],
) -> tuple[np.ndarray, ...]:
    """Two thirds of the sweeps anneal, and the rest measure."""
    rising = 2 * sweeps // 3
    schedule = np.minimum(np.arange(sweeps + 1) / rising, 1) ** 2  # Strong fields saturate early.
    blocks = -(-reads // _MOST_LANES)
    gains, means, pairs = _anneal_each(
        _neighbours(graph),
        (beta / replicas * fields).astype(_F),
        (beta / replicas * couplings).astype(_F),
        np.array(keys, _U).view(np.uint64)[:, 0].copy(),
        _F(np.tanh(beta * transverse / replicas)),
        schedule.astype(_F),
        (blocks, replicas, 32 * -(-reads // (32 * blocks))),
    )
    # With nothing but the transverse field, this holds for any number of replicas.
    log_start = graph.size * np.logaddexp(beta * transverse, -beta * transverse)
    readings = replicas * (sweeps - rising + 1)
    return -(log_start + gains) / beta, means / readings, pairs / readings


@functools.cache
def _neighbours(graph: Graph) -> tuple[np.ndarray, ...]:
    """The edges' ends; where each qubit's list begins; and the lists, of qubits and of edges."""
    order = np.argsort(graph.ends.ravel(), kind="stable")
    starts = np.searchsorted(graph.ends.ravel()[order], np.arange(graph.size + 1))
    others, edges = graph.ends[::-1].ravel()[order], order % max(len(graph.edges), 1)
    return np.ascontiguousarray(graph.ends), starts, others, edges


@_compiled(inline="always")
def _decay(exponent: Any) -> Any:
    """exp(-x) for x >= 0, to 2e-5, in arithmetic that runs in all lanes at once."""
    x = min(exponent, _F(60)) * _F(1 / 128)
    value = _F(1) - x * (_F(1) - x * (_F(1 / 2) - x * (_F(1 / 6) - x * _F(1 / 24))))
    for _ in range(7):
        value *= value
    return value


@_compiled(inline="always")
def _fill_uniform(generators: Any, draws: Any) -> None:
    """By Marsaglia's xorshift."""
    for at in range(len(draws)):
        bits = _U(generators[at] ^ _U(generators[at] << _U(13)))
        bits = _U(bits ^ _U(bits >> _U(17)))
        generators[at] = bits = _U(bits ^ _U(bits << _U(5)))
        draws[at] = _F(np.int32(bits >> _U(8))) * _F(2.0**-24)


@_compiled
def _anneal_each(
    graph: Any, fields: Any, couplings: Any, seeds: Any, kink: Any, schedule: Any, sizes: Any
) -> Any:
    """For each problem: the gain in ln Z, and the weighted means of its reads' sums."""
    gains, means, pairs = np.zeros(len(seeds)), np.zeros(fields.shape), np.zeros(couplings.shape)
    for n, seed in enumerate(seeds):
        work, spins, products = _anneal(graph, fields[n], couplings[n], seed, kink, schedule, sizes)
        top, total = work.max(), 0.0
        for block, lane in np.ndindex(work.shape):
            weight = np.exp(work[block, lane] - top)
            total += weight
            for qubit in range(means.shape[1]):
                means[n, qubit] += weight * spins[block, qubit, lane]
            for edge in range(pairs.shape[1]):
                pairs[n, edge] += weight * products[block, edge, lane]
        gains[n] = top + np.log(total / work.size)
        means[n] /= total
        pairs[n] /= total
    return gains, means, pairs


@_compiled
def _generators(seed: Any, count: int) -> Any:
    """By SplitMix64. None is zero, from which xorshift never moves."""
    states, wide = np.empty(count, _U), np.uint64
    for at in range(count):
        bits = seed + wide(at + 1) * wide(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> wide(30))) * wide(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> wide(27))) * wide(0x94D049BB133111EB)
        states[at] = _U(bits >> wide(32)) | _U(1)
    return states


@_compiled
def _anneal(
    graph: Any, fields: Any, couplings: Any, seed: Any, kink: Any, schedule: Any, sizes: Any
) -> Any:
    """For each read: the log of its weight, and its sums of Z_j and of Z_j Z_k.

    `kink` is the weight of two neighbouring replicas that differ, where agreeing has 1.
    """
    # Sizes that the compiler knew would be unrolled, and not vectorised.
    (blocks, replicas, lanes), qubits = sizes, len(fields)
    ends, starts, others, edges = graph
    work, size = np.zeros((blocks, lanes)), replicas * lanes
    means, pairs = (
        np.zeros((blocks, qubits, lanes), _F),
        np.zeros((blocks, len(couplings), lanes), _F),
    )
    local, own = np.empty(size, _F), np.empty((2, size), _F)
    paths, latest, ring = np.empty((4, size), _F), np.empty((4, lanes), _F), np.empty(size, _F)
    generators, draws = _generators(seed, size), np.empty(size, _F)
    for block in range(blocks):
        spins = np.zeros((qubits, size), _F)
        depths = np.zeros(size, _F)  # minus each replica's energy, times beta / replicas
        for sweep in range(len(schedule)):
            _add_up(work[block], schedule[sweep] - schedule[max(sweep - 1, 0)], depths)
            gain = _F(2) * schedule[sweep]
            for qubit in range(qubits):
                for at in range(size):
                    local[at] = fields[qubit]
                for entry in range(starts[qubit], starts[qubit + 1]):
                    strength, neighbour = couplings[edges[entry]], others[entry]
                    for at in range(size):
                        local[at] += strength * spins[neighbour, at]
                for at in range(size):
                    less = _decay(gain * abs(local[at]))
                    own[0, at], own[1, at] = (_F(1), less) if local[at] > 0 else (less, _F(1))
                _fill_uniform(generators, draws)
                _draw_ring(own, kink, paths, latest, draws, ring)
                for at in range(size):
                    depths[at] += local[at] * (ring[at] - spins[qubit, at])
                    spins[qubit, at] = ring[at]
            if schedule[sweep] == 1:
                for qubit in range(qubits):
                    _add_up(means[block, qubit], _F(1), spins[qubit])
                for edge in range(len(couplings)):
                    one, other = ends[0, edge], ends[1, edge]
                    for at in range(size):
                        ring[at] = spins[one, at] * spins[other, at]
                    _add_up(pairs[block, edge], _F(1), ring)
    return work, means, pairs


@_compiled(inline="always")
def _add_up(totals: Any, factor: Any, values: Any) -> None:
    """Over the replicas, for each lane."""
    lanes = np.uint64(len(totals))  # An index that cannot be negative needs no wrapping round.
    for start in range(0, len(values), len(totals)):
        for lane in range(lanes):
            totals[lane] += factor * values[np.uint64(start) + lane]


@_compiled(inline="always")
def _draw_ring(own: Any, kink: Any, paths: Any, latest: Any, draws: Any, ring: Any) -> None:
    """Filter forward and sample backward, given each replica's weights on its own.

    `paths` gets the weight of the replicas so far, by the spins of the first and of the latest.
    A loop that read one replica's row and wrote another's would not be vectorised, hence `latest`.
    """
    lanes, size = np.uint64(latest.shape[1]), len(ring)
    for lane in range(lanes):
        latest[0, lane], latest[3, lane] = own[0, lane], own[1, lane]
        latest[1, lane] = latest[2, lane] = 0
    for start in range(latest.shape[1], size, latest.shape[1]):
        for lane in range(lanes):
            at = np.uint64(start) + lane
            up_up, up_down = latest[0, lane], latest[1, lane]
            down_up, down_down = latest[2, lane], latest[3, lane]
            up, down = own[0, at], own[1, at]
            latest[0, lane] = paths[0, at] = up * (up_up + kink * up_down)
            latest[1, lane] = paths[1, at] = down * (kink * up_up + up_down)
            latest[2, lane] = paths[2, at] = up * (down_up + kink * down_down)
            latest[3, lane] = paths[3, at] = down * (kink * down_up + down_down)
    for lane in range(lanes):
        up, down = (
            latest[0, lane] + kink * latest[1, lane],
            kink * latest[2, lane] + latest[3, lane],
        )
        ring[lane] = _F(1) if draws[lane] * (up + down) < up else _F(-1)
    for lane in range(lanes):  # From here they are the first spin, and the one after.
        latest[0, lane] = latest[1, lane] = ring[lane]
    for back in range(latest.shape[1], size, latest.shape[1]):
        start = -back % size  # Nor would one inside a loop that plainly counts down.
        for lane in range(lanes):
            at, first = np.uint64(start) + lane, latest[0, lane]
            up = (_F(1) + first) * paths[0, at] + (_F(1) - first) * paths[2, at]
            down = (_F(1) + first) * paths[1, at] + (_F(1) - first) * paths[3, at]
            up, down = (up, kink * down) if latest[1, lane] > 0 else (kink * up, down)
            latest[1, lane] = ring[at] = _F(1) if draws[at] * (up + down) < up else _F(-1)
