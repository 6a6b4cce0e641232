"""The solver against a real shot and against full finite elements, and under abuse."""

import time

import numpy as np
from full_iron import FullIron
from rollouts import random_voltage_episodes
from shot import Shot

import magpilot
from magpilot.core import polygons
from magpilot.formats.machines import load_machine
from magpilot.machine.grade import REFERENCE, TRAINING
from magpilot.tasks.catalogue import load_scenario

COIL_A = [-26, -20, -14, -8, -4, -2, 0, 4, 8, 16, 24, 30]  # kA


def shot():
    real = Shot()
    ours = magpilot.solve(real.case()).slices[0]
    misses = 1e3 * polygons.distance(ours.boundary, real.boundary)
    print(f"Shot 53983: boundary {np.sqrt((misses**2).mean()):.2f} mm rms, {misses.max():.2f} most")
    print(f"  axis {1e3 * np.linalg.norm(ours.axis - real.axis):.2f} mm; li3 {ours.li3:.2f}")


def iron(grade):
    print(f"Iron at {grade.name} grade: the boundary's greatest shift in mm, for A = {COIL_A} kA")
    with grade.precision():
        full = FullIron(load_machine("west"), grade)
        for name in ("xpoint", "limiter"):
            target = load_scenario(f"west-{name}-maintain").settings.snapshots[0].target(64)
            shifts = [full.boundary_shift(target, 5e5, 1e3 * current) for current in COIL_A]
            print(f"  {name} |", " | ".join(f"{1e3 * shift:.2f}" for shift in shifts))


def abuse(grade, episodes):
    started = time.perf_counter()
    with grade.precision():
        task = load_scenario("west-xpoint-evolve", {"variations.preset": "none"}).task(grade)
        outcomes = random_voltage_episodes(task, episodes, seed=1)
    seconds = time.perf_counter() - started
    print(f"Random voltages at {grade.name} grade, {seconds:.0f} s: {dict(outcomes)};", end=" ")
    print(f"{outcomes['not finite']} steps not finite")


if __name__ == "__main__":
    shot()
    abuse(TRAINING, 500)
    for grade in (REFERENCE, TRAINING):
        iron(grade)
