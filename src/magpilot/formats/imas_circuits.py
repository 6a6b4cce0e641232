"""IMAS's coils, supplies and connections, as our coils and supplies.

Coils that must carry the same current become one of ours. A supply then drives each such loop
that passes through it.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from scipy import linalg

from magpilot.core.errors import InputError
from magpilot.core.settings import Table
from magpilot.formats.imas_schema import Active, Circuit, Conductor, Supply


def coils_and_supplies(active: Active, source: object) -> tuple[list[Table], list[Table]]:
    """A coil in no circuit has a supply of its own. Each winding's `part` is its IMAS coil."""
    count = len(active.supply)
    parts: list[Supply | Conductor] = [*active.supply, *active.coil]
    loops = [loop for circuit in active.circuit for loop in _loops(circuit, active, source)]
    is_wired = np.any([np.zeros(len(parts)), *(flow for _, flow in loops)], axis=0)
    loops += [
        ("", np.eye(1, len(parts), n)[0]) for n in range(count, len(parts)) if not is_wired[n]
    ]
    loops.sort(key=lambda loop: np.flatnonzero(loop[1][count:])[0])
    flows = np.reshape([flow for _, flow in loops], (len(loops), len(parts)))
    is_shared = (flows != 0).sum(axis=0) > 1
    for index in np.flatnonzero(is_shared).tolist():
        if index >= count or parts[index].resistance:
            problem = (
                f"{parts[index].label('a part')} has resistance and carries the sum of several "
                "currents. Put each coil in one loop, and move a supply's resistance to its coils."
            )
            raise InputError(source, "pf_active.circuit", problem)
    for index, supply in enumerate(active.supply):
        if not is_wired[index] and supply.model_fields_set - {"name", "identifier"}:
            problem = "is in no circuit, so its limits would be lost. Add it to pf_active.circuit."
            raise InputError(source, f"pf_active.supply[{index}]", problem)

    coils: list[Table] = []
    for name, flow in loops:
        members = {int(n): active.coil[n] for n in np.flatnonzero(flow[count:])}
        labels = [coil.label(f"coil-{n + 1}") for n, coil in members.items()]
        coil: Table = {
            "name": name if name and len(members) > 1 else "+".join(labels),
            "windings": [
                element.geometry.shape()
                | {"turns": element.turns_with_sign and flow[count + n] * element.turns_with_sign}
                | {"part": member.label("")}
                for n, member in members.items()
                for element in member.element
            ],
        }
        if all(member.resistance is not None for member in members.values()):
            coil["resistance"] = float(np.abs(flow) @ [part.resistance or 0 for part in parts])
        limits = _current_limits(active, np.where(is_shared, 0, flow))
        if np.isfinite(limits).sum() == 1:
            problem = f"limits {coil['name']} one way. Give current_limit_min and _max."
            raise InputError(source, "pf_active.supply", problem)
        coils.append(coil | ({"current_limits": limits} if np.isfinite(limits).all() else {}))

    supplies = []
    for index in np.flatnonzero(is_wired[:count]).tolist():
        supply, senses = active.supply[index], -flows[:, index]
        low, high = supply.voltage_limit_min, supply.voltage_limit_max
        ends = [sign * end for sign, end in ((-1, low), (1, high)) if end is not None]
        if min(ends, default=1) <= 0:
            problem = "gives one sign of voltage only, which is not modelled. Widen its limits."
            raise InputError(source, f"pf_active.supply[{index}]", problem)
        supplies.append(
            {
                "name": supply.label(f"supply-{index + 1}"),
                "coils": {c["name"].lower(): s for c, s in zip(coils, senses, strict=True) if s},
                "voltage_limit": min(ends, default=None),
                "delay": supply.delay,
            }
        )
    return coils, supplies


def _loops(
    circuit: Circuit, active: Active, source: object
) -> Iterator[tuple[str, Float[np.ndarray, " part"]]]:
    """For each independent loop, the circuit's name if it has no other, and the current that one
    ampere in it makes in each supply and coil, into its first side.
    """
    count, size = len(active.supply), len(active.supply) + len(active.coil)
    field = f"pf_active.circuit '{circuit.label('')}'"
    if {len(row) for row in circuit.connections} not in ({size}, {2 * size}):
        problem = f"give each node {size} or {2 * size} values: the supplies, then the coils."
        raise InputError(source, f"{field}.connections", problem)
    incidence = np.array(circuit.connections, float)
    if incidence.shape[1] == 2 * size:  # Version 3 has a column for each side.
        incidence = incidence[:, ::2] - incidence[:, 1::2]
    used = np.flatnonzero(incidence.any(axis=0))
    currents = linalg.null_space(incidence[:, used])
    leaders: list[int] = []
    for row in np.flatnonzero(used >= count):
        if np.linalg.matrix_rank(currents[[*leaders, row]], 1e-9) > len(leaders):
            leaders.append(int(row))
    if not leaders or len(leaders) != currents.shape[1] or incidence.sum(axis=0).any():
        problem = "must join both sides of each part, in closed loops that each have a coil."
        raise InputError(source, f"{field}.connections", problem)
    for column in (currents @ np.linalg.inv(currents[leaders])).T:
        name = circuit.label("") if len(leaders) == 1 else ""
        flow = np.bincount(used, np.rint(column), size)
        if not flow[:count].any():
            problem = "has a loop with no supply. Add one, and give it 0 V in your cases."
            raise InputError(source, field, problem)
        yield name, flow


def _current_limits(active: Active, flow: np.ndarray) -> list[float]:
    """The tightest of the loop's parts'. A supply's current is counted out of its first side."""
    ends = [
        [-np.inf if s.current_limit_min is None else s.current_limit_min, s.current_limit_max]
        for s in active.supply
    ]
    ends = [[low, np.inf if high is None else high] for low, high in ends]
    for coil in active.coil:
        most = min((value for row in coil.current_limit_max for value in row), default=np.inf)
        ends.append([-most, most])
    of_loop = np.sort(-flow[flow != 0, None] * np.array(ends, float)[flow != 0], axis=1)
    return [float(of_loop[:, 0].max()), float(of_loop[:, 1].min())]
