import os
import sys
from pathlib import Path

import jax
import pytest

# Before magpilot is imported, so that tests never touch the user's cache.
os.environ.setdefault("MAGPILOT_CACHE", str(Path(__file__).parents[1] / ".pytest_cache/magpilot"))

# With a core each, workers do not lose time to each other's spinning threads.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % 2 :: 2] or cores)


@pytest.fixture(scope="module", autouse=True)
def room_for_compiled_code():
    """Each compiled kernel takes memory maps. Linux allows 65,530, and XLA aborts at the limit."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Run the command in this process and in an empty folder: its status, output and errors."""
    from magpilot.cli.main import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["magpilot", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
