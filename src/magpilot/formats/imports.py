"""The keys of a task, a case or a machine that take their values from another file."""

from pathlib import Path
from typing import Any

import numpy as np

from magpilot.core import polygons
from magpilot.core.errors import InputError
from magpilot.core.files import user_path
from magpilot.core.settings import Number, Settings, Table, validate
from magpilot.formats import tables
from magpilot.formats.equilibria import StoredEquilibrium
from magpilot.formats.equilibrium_files import read_equilibrium
from magpilot.formats.geqdsk import read_geqdsk
from magpilot.formats.imas_equilibrium import read_imas_wall
from magpilot.formats.imas_files import is_imas
from magpilot.formats.sheet import is_sheet
from magpilot.machine.description import Machine

_MAY_REPLACE = "current", "x_points", "r0"  # of what a file gives
_ALTERNATIVES = {"boundary": ["miller"], "p_prime": ["alpha", "beta", "gamma"]}


class Origin(Settings):
    file: str
    cocos: int | None = None
    at: Number | None = None  # s


def with_imports(table: Table, named_in: Path | None, source: object) -> Table:
    """Of a task or a case. Whatever is malformed is left for its own check to report."""
    table = dict(table)
    if isinstance(snapshots := table.get("snapshots"), str):
        table["snapshots"] = tables.read_snapshots(user_path(snapshots, named_in))
    elif isinstance(snapshots, list):
        table["snapshots"] = [
            _imported(row, "snapshot", named_in, source, f"snapshots[{index}]")
            for index, row in enumerate(snapshots)
        ]
    if isinstance(current := table.get("current"), str):
        table["current"] = tables.read_waveform(user_path(current, named_in), "current")
    if "target" in table:
        table["target"] = _imported(table["target"], "target", named_in, source, "target")
    if isinstance(plasma := table.get("plasma"), dict):
        kind = "case" if "mode" in table else "plasma"
        plasma = table["plasma"] = dict(_imported(plasma, kind, named_in, source, "plasma"))
        if "profile" in plasma:
            field = "plasma.profile"
            plasma["profile"] = _imported(plasma["profile"], "profile", named_in, source, field)
    return table


def with_signals(case: Table, machine: Machine, named_in: Path | None) -> Table:
    """The tables of a case that go by the machine's names."""
    case, probes = dict(case), len(machine.probe_table)
    if isinstance(name := case.get("coil_currents"), str):
        units = dict.fromkeys(machine.coil_names, "A")
        case["coil_currents"] = tables.read_named(user_path(name, named_in), units)
    if isinstance(given := case.get("measurements"), dict) and isinstance(
        given.get("sensors"), str
    ):
        units = {name: "T" if n < probes else "Wb" for n, name in enumerate(machine.sensor_names)}
        sensors = tables.read_named(user_path(given["sensors"], named_in), units)
        case["measurements"] = given | {"sensors": sensors}
    if isinstance(evolution := case.get("evolution"), dict):
        evolution = case["evolution"] = dict(evolution)
        if isinstance(name := evolution.get("voltages"), str):
            path = user_path(name, named_in)
            evolution["voltages"] = tables.read_voltages(path, machine.supply_names)
        if isinstance(name := evolution.get("heating"), str):
            pairs = tables.read_waveform(user_path(name, named_in), "power")
            evolution["heating"] = [{"start": time, "power": power} for time, power in pairs]
    return case


def wall_outline(wall: Table, named_in: Path) -> Table:
    """A wall needs no plasma, so the rest of its file is not judged."""
    path = user_path(str(wall["from"]), named_in)
    if "outline" in wall:
        raise InputError(named_in, "wall", "give either from or outline.")
    if is_sheet(path):
        outline = tables.read_outline(path)
    else:
        outline = read_imas_wall(path) if is_imas(path) else read_geqdsk(path)[0].wall.tolist()
    if not outline:
        raise InputError(path, "", "has no limiter. Take the wall from another file.")
    return {key: value for key, value in wall.items() if key != "from"} | {"outline": outline}


def _imported(table: Any, kind: str, named_in: Path | None, source: object, field: str) -> Any:
    if not (isinstance(table, dict) and "from" in table):
        return table
    given = {key: value for key, value in table.items() if key not in ("from", "cocos", "at")}
    where = {"file": table["from"]} | {key: table[key] for key in ("cocos", "at") if key in table}
    origin = validate(Origin, where, source, f"{field}.from")
    path = user_path(origin.file, named_in)
    if not is_sheet(path):
        found = _values(read_equilibrium(path, origin.cocos, origin.at), kind)
    elif kind in ("snapshot", "target"):
        found = {"boundary": tables.read_outline(path)}
    elif kind == "profile":
        found = tables.read_profile(path)
    else:
        raise InputError(
            source, f"{field}.from", "needs an equilibrium. For CSV, use profile.from."
        )
    for key in (key for name in found for key in (name, *_ALTERNATIVES.get(name, ()))):
        if key in given and key not in _MAY_REPLACE:
            raise InputError(source, field, f"give either from or {key}, which that file sets.")
    return found | given


def _values(stored: StoredEquilibrium, kind: str) -> Table:
    current = {"current": float(stored.plasma_current)} if kind in ("snapshot", "case") else {}
    if kind in ("snapshot", "target"):
        boundary = polygons.without_repeats(stored.boundary.round(5))
        return current | {
            "boundary": boundary.tolist(),
            "x_points": stored.x_points().round(5).tolist(),
        }
    profile: Table = {"p_prime": stored.p_prime.tolist(), "ff_prime": stored.ff_prime.tolist()}
    profile |= {"psi_n": stored.psi_n.tolist()} if np.ptp(np.diff(stored.psi_n)) > 1e-9 else {}
    if kind == "profile":
        return profile
    return current | {"r_b_toroidal": float(stored.r_b_toroidal[-1]), "profile": profile}
