"""A solution as labelled arrays, for netCDF."""

from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from magpilot.cases.slices import PSI_N

if TYPE_CHECKING:
    from magpilot.cases.solution import Solution

FORMAT = 1

_PROFILES = ("q", "pressure", "p_prime", "ff_prime", "electron_temperature")
_DIMENSIONS = {
    **dict.fromkeys(("axis", "centroid", "centre"), ("rz",)),
    **dict.fromkeys(_PROFILES, ("psi_n",)),
    "x_points": ("x_point", "rz"),
    "strike_points": ("strike_point", "rz"),
    "boundary": ("point", "rz"),
    "coil_currents": ("coil",),
    "voltages": ("supply",),
    "gaps": ("gap",),
    "probes": ("probe",),
    "flux_loops": ("flux_loop",),
    "flux": ("z", "r"),
}
_MOST = {"x_points": 2, "strike_points": 4}  # The rest are NaN.
_UNITS = {
    "m": "axis centroid centre x_points strike_points boundary gaps wall_clearance minor_radius "
    "boundary_error r z wall",
    "A": "plasma_current coil_currents passive_current plasma_current_error",
    "Wb": "flux axis_flux boundary_flux flux_loops loop_offset",
    "V": "voltages",
    "T": "probes",
    "s": "time",
    "1/s": "growth_rate",
    "m2": "area",
    "m3": "volume",
    "Pa": "pressure",
    "Pa/Wb": "p_prime",
    "T2 m2/Wb": "ff_prime",
    "eV": "electron_temperature",
}


def dataset(solution: "Solution") -> xr.Dataset:
    problem, model, rows = solution.problem, solution.linear_model, solution.rows()
    machine, sensors = problem.machine, problem.machine.sensor_names
    variables: dict[str, Any] = {"wall": (("vertex", "rz"), machine.wall_polygon)}
    for row, piece in zip(rows, solution.slices, strict=True):
        row["flux"] = piece.flux
    for name in [name for name, value in rows[0].items() if name != "psi_n"]:
        values = np.array([_array(name, row[name]) for row in rows])
        if values.size:
            variables[name] = (("time", *_DIMENSIONS.get(name, ())), values)
    summary = solution.summary()
    variables |= {name: value for name, value in summary.items() if isinstance(value, float)}
    if model:
        variables["linear_a"] = ("state", "from_state"), model.A
        variables["linear_b"] = ("state", "supply"), model.B
        variables["linear_c"] = ("output", "state"), model.C
    labels: dict[str, Any] = {
        "time": [0.0] if solution.time is None else solution.time,
        "r": solution.r,
        "z": solution.z,
        "psi_n": PSI_N,
        "rz": ["R", "Z"],
        "coil": machine.coil_names,
        "supply": machine.supply_names,
        "gap": list(problem.gap_points),
        "probe": sensors[: len(machine.probe_table)],
        "flux_loop": sensors[len(machine.probe_table) :],
        "state": model.states if model else [],
        "output": model.outputs if model else [],
    }
    about = {
        "format": np.int32(FORMAT),
        "magpilot": version("magpilot"),
        "cocos": np.int32(17),
        "case": problem.case.model_dump_json(exclude_none=True),
        **{name: ", ".join(value) for name, value in summary.items() if isinstance(value, list)},
    }
    result = xr.Dataset(variables, {name: v for name, v in labels.items() if len(v)}, about)
    for unit, names in _UNITS.items():
        for name in set(names.split()) & set(map(str, result.variables)):
            result[name].attrs["units"] = unit
    return result.isel(time=0, drop=True) if solution.time is None else result


def _array(name: str, value: Any) -> Any:
    if name in _MOST:
        return np.pad(value, ((0, _MOST[name] - len(value)), (0, 0)), constant_values=np.nan)
    return list(value.values()) if isinstance(value, dict) else value
