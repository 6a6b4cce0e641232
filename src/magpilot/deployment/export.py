"""Writing a run's whole controller as C or as ONNX. See docs/deployment.md."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import jinja2
import numpy as np

from magpilot.core.errors import InputError, unknown
from magpilot.core.files import replacing, user_path
from magpilot.core.progress import Progress
from magpilot.deployment.flat import Flat
from magpilot.deployment.program import NotExportableError, Program, traced
from magpilot.deployment.to_c import c_source
from magpilot.deployment.to_onnx import onnx_model
from magpilot.runs.run import Run
from magpilot.tasks.catalogue import AnyScenario

KINDS = "c", "onnx"


@jax.enable_x64(False)  # whatever the caller's own program has chosen
def export(
    run: str | Path,
    to: str,
    out: str | Path,
    *,
    task: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> list[Path]:
    """Returns the files. `out` is the main one, or a folder for controller.c or controller.onnx."""
    to, opened, progress = to.strip().lower(), Run.open(run), progress or Progress()
    paths = _paths(to, user_path(out), overwrite)
    scenario = opened.scenario_for(task, overrides)
    if task or overrides:
        scenario = scenario.planned(progress)  # It warns of what cannot be reached.
    flat = Flat(opened.deployed(scenario, progress))
    progress.stage("Exporting")
    sizes = {"measurements": len(opened.record.measurements), "memory": flat.first_memory.size}
    try:
        program = traced(flat, sizes)
    except NotExportableError as error:
        remedy = "Train it with the exact method and no transverse field, or with no shots."
        raise InputError(run, "", f"its controller samples ({error}). {remedy}") from None
    measurements, outputs = scenario.signal_units
    signals = _table(
        [
            ("kind", "index", "name", "unit"),
            *(("measurement", n, *signal) for n, signal in enumerate(measurements)),
            *(("output", n, *signal) for n, signal in enumerate(outputs)),
        ]
    )
    contents = [signals.encode(), _vectors(flat).encode()]
    if to == "c":
        contents[:0] = [text.encode() for text in _c_files(program, paths[0].stem, scenario)]
    else:
        contents.insert(0, onnx_model(program, {"signals": signals}))
    # The C and the ONNX of one controller share their tables.
    _refuse_existing(
        [p for p, new in zip(paths, contents, strict=True) if p.exists() and p.read_bytes() != new],
        overwrite,
    )
    paths[0].parent.mkdir(parents=True, exist_ok=True)
    for path, content in zip(paths, contents, strict=True):
        with replacing(path) as partial:
            partial.write_bytes(content)
    return paths


def _paths(to: str, out: Path, overwrite: bool) -> list[Path]:
    if to not in KINDS:
        raise InputError("export", "--to", unknown("kind", to, KINDS))
    if out.suffix and out.suffix.lower() != f".{to}" and not out.is_dir():
        raise InputError(out, "--out", f"end its name in .{to}, or give a folder.")
    main = out / f"controller.{to}" if out.is_dir() or not out.suffix else out
    if to == "c" and not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", main.stem):
        problem = "also names the C functions. Use letters, digits and _, with a letter first."
        raise InputError(out, "--out", problem)
    ends = [".h"] * (to == "c") + ["_signals.csv", "_vectors.csv"]
    paths = [main, *(main.with_name(main.stem + end) for end in ends)]
    _refuse_existing(paths[:-2], overwrite)
    return paths


def _refuse_existing(paths: list[Path], overwrite: bool) -> None:
    for path in paths:
        if path.exists() and not overwrite:
            raise InputError(path, "--out", "already exists. Choose another, or add --overwrite.")


def _c_files(program: Program, stem: str, scenario: AnyScenario) -> list[str]:
    source, name = c_source(program), stem.replace("-", "_")
    sides = zip(("measurement", "output"), scenario.signal_units, strict=True)
    values = {
        "stem": stem,
        "name": name,
        "NAME": name.upper(),
        "version": version("magpilot"),
        "source": source,
        "calls": {statement.partition("(")[0] for statement in source.statements},
        "sizes": {key: node.size for key, node in (program.inputs | program.outputs).items()},
        "names": {kind: [_quoted(text) for text, _ in signals] for kind, signals in sides},
        "time_step": getattr(scenario.settings, "time_step", None),
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("magpilot.deployment", "."),
        trim_blocks=True,
        keep_trailing_newline=True,
        undefined=jinja2.StrictUndefined,
    )
    return [templates.get_template(f"controller.{end}.jinja").render(values) for end in "ch"]


def _quoted(text: str) -> str:
    """Users' names go only into strings, where anything that C could act on is in octal."""
    escaped = re.sub(rb"[^\w .,:()+-]", lambda found: b"\\%03o" % found[0][0], text.encode())
    return f'"{escaped.decode()}"'


def _vectors(flat: Flat) -> str:
    columns = flat.vectors()
    order = "measurements", "outputs", "bad_measurements", "segment"
    header = [f"{name[:-1]} {n}" for name in order[:2] for n in range(columns[name].shape[1])]
    return _table([[*header, *order[2:]], *np.hstack([columns[name] for name in order])])


def _table(rows: Iterable[Iterable[Any]]) -> str:
    """A spreadsheet would take a name such as =A1 for a formula, so that gets an apostrophe."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [re.sub(r"^(?=[-=+@\t\r])", "'", c) if isinstance(c, str) else str(c) for c in row]
        for row in rows
    )
    return text.getvalue()
