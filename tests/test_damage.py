"""A damaged cache is rebuilt, and never believed."""

import os
import subprocess
import sys

import numpy as np

from magpilot.core.cache import cached

COMPILE = """
import jax
from magpilot.core.cache import cache_compiled_code
cache_compiled_code()
print(jax.jit(lambda x: 2 * x)(21))
"""


def test_arrays_with_any_byte_changed_or_cut_off(tmp_path, monkeypatch):
    monkeypatch.setenv("MAGPILOT_CACHE", str(tmp_path))
    arrays = {"a": np.arange(3.0), "b": np.ones((2, 2), "f")}
    cached("test", "", (), lambda: arrays)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for place in range(len(whole)):
        changed = whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        for contents in (changed, whole[:place])[: 1 + (place % 16 == 0)]:
            path.write_bytes(contents)
            np.testing.assert_equal(cached("test", "", (), lambda: arrays), arrays)


def test_compiled_code_that_was_cut_short(tmp_path):
    def run():
        environment = os.environ | {"MAGPILOT_CACHE": str(tmp_path)}
        done = subprocess.run([sys.executable, "-c", COMPILE], env=environment, capture_output=True)
        assert (done.stdout.strip(), b"Warning" in done.stderr) == (b"42", False)

    run()
    (path,) = (tmp_path / "compiled").glob("jit*lambda*")
    path.write_bytes(path.read_bytes()[:100])
    run()
    assert path.stat().st_size > 100
