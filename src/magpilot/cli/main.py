"""The `magpilot` command."""

import atexit
import gc
import signal
import sys
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

import magpilot
from magpilot.cli import inputs, outside, training, using_runs

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (training, using_runs, inputs, outside):
    app.add_typer(group.commands)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"magpilot {version('magpilot')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Train reinforcement-learning controllers for the magnets of big physics machines."""


def main() -> None:
    gc.set_threshold(100_000)  # Imports and tracing make many objects, and little garbage.
    atexit.register(gc.freeze)  # Or the last collection goes through them all.
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # A scheduler's stop saves too.
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        app()
    except (magpilot.MagpilotError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        failures = magpilot.ConvergenceError, magpilot.TrainingError, magpilot.SimulatorError
        sys.exit(1 if isinstance(error, failures) else 2)
