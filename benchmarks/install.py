"""Install outside the checkout, from a wheel and from git, and run the main job in short."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
TASK = "west-xpoint-maintain", "--set", "duration=0.05"


def run(folder, *arguments, check=True):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
    done = subprocess.run([*map(str, arguments)], **options)
    assert not (check and done.returncode), done.stderr
    return done


def try_out(folder, python, source):
    run(folder, python, "-m", "venv", ".")
    run(folder, "bin/pip", "install", source)
    times = []
    for _ in range(9):
        began = time.perf_counter()
        run(folder, "bin/magpilot", "--help")
        times.append(time.perf_counter() - began)
    run(folder, "bin/magpilot", "train", *TASK, "--steps", 2048, "--out", "run")
    run(folder, "bin/magpilot", "report", "run", "--episodes", 2, "--maps", "none")
    run(folder, "bin/magpilot", "export", "run", "--to", "c", "--out", "shape.c")
    refusal = run(folder, "bin/magpilot", "convert", "west", "--out", "west.nc", check=False)
    assert "pip install 'magpilot[imas]'" in refusal.stderr
    completed = json.loads((folder / "run/evaluation.json").read_text())["completed"]
    version = run(folder, "bin/python", "--version").stdout.strip()
    print(version, source, f"{completed} of 2 completed, --help in {sorted(times)[4]:.2f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=[sys.executable])
    pythons = parser.parse_args().pythons
    with tempfile.TemporaryDirectory() as name:
        run(name, sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT)
        for source in (*Path(name).glob("*.whl"), f"git+{ROOT.as_uri()}"):
            for python in pythons:
                with tempfile.TemporaryDirectory() as folder:
                    try_out(Path(folder), python, source)


if __name__ == "__main__":
    main()
