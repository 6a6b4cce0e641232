"""The simulator link and Ray: round trips, scaling, intake, and learning from a served tokamak.

Ray runs in a network namespace of its own. About a quarter of an hour on a quiet machine.
"""

import argparse
import socket
import struct
import subprocess
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

import namespace
import numpy as np
from linked import MAGPILOT, STRICT, example, wait_until

import magpilot
from benchmarks.timing import median_rate
from benchmarks.updates import our_rate
from magpilot.agents.mpo.settings import MpoSettings
from magpilot.agents.replay import Replay, Steps
from magpilot.core.workers import Workers
from magpilot.link.protocol import VERSION, Kind, packed, unpacked
from magpilot.link.settings import LinkSettings
from magpilot.link.simulators import Simulators
from magpilot.runs.metrics import read_metrics

SUPPLIES, MEASUREMENTS, WITH_FLUX_MAP = 11, 194, 6020  # on WEST
SIZES = 284, SUPPLIES, 1  # of a step in the replay
ECHO = r"""
#include "magpilot_link.h"
static double inputs[11], outputs[10000];
int main(int count, char **arguments) {
    char declaration[100];
    magpilot_start start;
    const size_t size = atoi(arguments[count - 1]);
    const magpilot_link link = magpilot_connect(NULL);
    sprintf(declaration, "input\tvolts\tV\t11\noutput\tsignals\t1\t%zu\n", size);
    magpilot_hello(link, declaration);
    while (magpilot_next(link, &start, inputs, 11) > 0) magpilot_state(link, outputs, size);
}
"""


def timed(works):
    """They take turns, since a shared processor's speed drifts."""
    taken = [[] for _ in works]
    for _ in range(20):
        for work, seconds in zip(works, taken, strict=True):
            moments = []
            for _ in range(2000):
                moments.append(time.perf_counter())
                work()
            seconds.extend(np.diff(moments))
    return ["{:.0f} ({:.0f})".format(*1e6 * np.percentile(each, [50, 99])) for each in taken]


def round_trips():
    """In microseconds: the median, and the 99th percentile. The other end is in C++."""
    Path("echo.cpp").write_text(ECHO)
    subprocess.run(["c++", *STRICT, "-o", "echo", "echo.cpp"], check=True)
    print("| Socket | Numbers back | Bare system calls | Checked message | Whole step |")
    for size in (MEASUREMENTS, WITH_FLUX_MAP):
        for name, listen in (("Unix", None), ("TCP", "127.0.0.1:0")):
            settings = LinkSettings(command=f"./echo {size}", listen=listen)
            with closing(Simulators(settings, 1, "echo")) as simulators:
                print(f"| {name} | {size} |", " | ".join(at_each_level(simulators)), "|")


def at_each_level(simulators):
    simulators.reset([0], [0], [0])
    volts, names = np.zeros((1, SUPPLIES)), simulators.declaration.output_names
    connection = simulators._copies[0].connection
    request = struct.pack("<IHH", volts.nbytes, VERSION, Kind.STEP) + packed(volts)
    length, whole = 8 + 8 * len(names), int(socket.MSG_WAITALL)

    def bare():
        connection._socket.send(request)
        connection._socket.recv(length, whole)

    def checked():
        connection.send(Kind.STEP, packed(volts), 60)
        unpacked(connection.receive((Kind.STATE,), 60)[1], names)

    return timed([bare, checked, lambda: simulators.step([0], volts)])


def scaling():
    """Steps a second into the replay, while the learner learns."""
    task, rates = example(Path()), []
    with namespace.two_nodes():
        for actors, each in ((1, 1), (4, 8), (32, 1)):
            overrides = {"link.command": "./vertical 100", "link.copies": each}
            overrides |= {"agent.actors": actors * each, "agent.least_replay": 40}
            overrides |= {"agent.evaluation_episodes": 1}
            run = magpilot.train(task, minutes=0.6, actors=actors, overrides=overrides, out="run")
            metrics = read_metrics(run / "metrics.csv")
            run.rename(f"run-{actors}")
            assert metrics["updates"][-1] > 0
            rates.append(metrics["steps"][-1] / metrics["seconds"][-1])
            print(f"{actors} x {each}: {rates[-1]:.1f} a second, {rates[-1] / rates[0]:.1f} times")


def _rows(place, steps):
    one = Steps(*(np.ones((1, size), "f") for size in SIZES), np.zeros(1, np.int8))
    return [(np.array([place]), Steps(*map(np.copy, vars(one).values()))) for _ in range(steps)]


def intake():
    """With WEST's sizes. Each actor has one episode, which is the worst case."""
    for preset in ("default", "thesis"):
        settings = MpoSettings.model_validate({"preset": preset})
        needed = settings.samples_per_insert / (settings.period * settings.batch)
        updates = our_rate(settings, *SIZES[:2])
        print(f"{preset}: {updates:.3g} updates a second, which take in {updates / needed:,.0f}")
    replay, rows = Replay.empty(5000, 40, 2, SIZES), [_rows(p, 1)[0] for p in range(5000)]
    print(f"The replay takes in {median_rate(len(rows), lambda: replay.added(rows).written):,.0f}")
    with namespace.two_nodes(), closing(Workers(4, lambda _: _rows)) as workers:

        def batches(steps):
            count = 0
            while count < 200:
                for worker in range(4):
                    for _ in range(2 - workers.owing(worker)):
                        workers.ask(worker, "__call__", worker, steps)
                count += len(workers.answers())

        for steps in (1, 64):
            rate = median_rate(200 * steps, lambda steps=steps: batches(steps))
            print(f"Ray delivers {rate:,.0f} in batches of {steps}")


def tokamak():
    """X-point maintain, from `magpilot serve` at training grade."""
    given = {"duration": 0.1, "variations.preset": "none"}
    serve = [MAGPILOT, "serve", "west-xpoint-maintain", "--grade=training", "--listen=unix:west"]
    serve += [f"--set={key}={value}" for key, value in given.items()]
    linked = given | {"link": {"address": f"unix:{Path('west').resolve()}", "copies": 16}}
    with subprocess.Popen(serve, stderr=subprocess.DEVNULL) as server, namespace.two_nodes():
        try:
            wait_until(Path("west").exists)
            for steps in (0, 80_000):
                options = {"steps": steps, "out": f"run-{steps}", "actors": 2}
                overrides = linked | {"link.timeout": 600, "agent.samples_per_insert": 24}
                run = magpilot.train("west-xpoint-maintain", overrides=overrides, **options)
                Path("own.toml").write_text(
                    'base = "west-xpoint-maintain"\nduration = 0.1\nvariations.preset = "none"'
                )
                scores = magpilot.evaluate(run, task="own.toml", episodes=10).to_json()
                print(steps, {key: value for key, value in scores.items() if key != "by_episode"})
            print(f"It took {read_metrics(run / 'metrics.csv')['seconds'][-1]:.0f} s")
        finally:
            server.terminate()


def main():
    jobs = {job.__name__: job for job in (round_trips, scaling, intake, tokamak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(jobs))
    for part in parser.parse_args().parts:
        if part == "round_trips":
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                round_trips()
        elif reason := namespace.why_none():
            print(f"{part} is skipped. {reason}")
        else:
            namespace.run_inside(jobs[part], timeout=3600)


if __name__ == "__main__":
    main()
