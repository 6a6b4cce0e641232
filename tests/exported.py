"""Building and running an exported controller, as its user would."""

import ctypes
import shutil
import subprocess

import numpy as np
import onnxruntime
import pytest

STRICT = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror"]
SANITIZED = ["-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
# It replays measurements from its input, and prints each step's results and nanoseconds.
MAIN = """
#define _POSIX_C_SOURCE 199309L
#include <stdio.h>
#include <time.h>
#include "controller.h"

static controller_state state;

int main(void) {
    float seen[CONTROLLER_MEASUREMENTS], out[CONTROLLER_OUTPUTS];
    struct timespec before, after;
    controller_reset(&state);
    while (fread(seen, sizeof seen, 1, stdin) == 1) {
        clock_gettime(CLOCK_MONOTONIC, &before);
        const int bad = controller_step(&state, seen, out);
        clock_gettime(CLOCK_MONOTONIC, &after);
        for (int n = 0; n < CONTROLLER_OUTPUTS; n++) printf("%.9g ", (double)out[n]);
        printf("%d %d %ld\\n", bad, state.segment,
               (after.tv_sec - before.tv_sec) * 1000000000L + after.tv_nsec - before.tv_nsec);
    }
    return 0;
}
"""


def build(folder, *arguments):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    subprocess.run(["cc", *STRICT, *arguments, "controller.c", "-lm"], cwd=folder, check=True)


def vectors(folder):
    """The measurements, and what they must give."""
    header, *rows = (folder / "controller_vectors.csv").read_text().splitlines()
    table = np.loadtxt(rows, np.float32, delimiter=",")
    return np.split(table, [header.split(",").index("output 0")], axis=1)


def replayed_in_c(folder, measurements, options=SANITIZED):
    """The results, and the seconds that each step took."""
    (folder / "main.c").write_text(MAIN)
    build(folder, *options, "-o", "main", "main.c")
    given = np.asarray(measurements, np.float32).tobytes()
    printed = subprocess.run(
        folder / "main", input=given, stdout=subprocess.PIPE, check=True
    ).stdout
    table = np.loadtxt(printed.decode().splitlines())
    return table[:, :-1], table[:, -1] / 1e9


def replayed_in_onnx(folder, measurements):
    session = onnxruntime.InferenceSession(folder / "controller.onnx")
    memory, rows = np.zeros(session.get_inputs()[1].shape, np.float32), []
    for seen in measurements:
        names = ["next_memory", "outputs", "bad_measurements", "segment"]
        memory, *results = session.run(names, {"measurements": seen, "memory": memory})
        rows.append(np.concatenate(results))
    return np.array(rows)


def stepper(folder, outputs):
    """Gives a function that begins a shot, and returns that shot's step."""
    build(folder, "-O2", "-shared", "-fPIC", "-o", "controller.so")
    library = ctypes.CDLL(folder / "controller.so")

    def begin():
        state = ctypes.create_string_buffer(4_000_000)
        library.controller_reset(state)

        def step(measurements):
            seen, volts = np.array(measurements, np.float32), np.zeros(outputs, np.float32)
            library.controller_step(state, *map(np.ctypeslib.as_ctypes, (seen, volts)))
            return volts

        return step

    return begin
