"""Traces that are kept on disk."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from magpilot.core.traces import kept_jit
from magpilot.plasma.state import Physics, Spread
from magpilot.tasks.tokamak.errors import ERRORS
from magpilot.tasks.tokamak.rewards import RewardSettings
from magpilot.tasks.tokamak.task import TokamakTask


def test_a_kept_trace_serves_only_the_same_kind_of_call(monkeypatch, tmp_path):
    monkeypatch.setenv("MAGPILOT_CACHE", str(tmp_path))
    traced = []

    def scaled(spread, factor, diffuses):
        traced.append(factor)
        physics = Physics(diffuses, spread.corrections, spread.corrections, None)
        return {"spread": jax.tree.map(lambda leaf: factor * leaf, spread)}, physics

    spread = Spread(np.ones((2, 2), "f"), np.arange(3, dtype="f"))
    for _ in range(2):  # Each wrapper starts with nothing in memory, as a new process does.
        for factor, diffuses in [(2, True), (3, True), (3, False)]:
            found, physics = kept_jit(scaled)(spread, factor, diffuses)
            assert found["spread"].corrections.tolist() == [0, factor, 2 * factor]
            assert not found["spread"].corrections.committed  # Or its users would compile twice.
            assert (physics.diffuses, physics.transport) == (diffuses, None)
    assert traced == [2, 3, 3]

    def total(size):
        return kept_jit(scaled)(Spread(size, size), 2, True)[0]["spread"].corrections

    assert jax.grad(total)(jnp.float32(1)) == pytest.approx(2)
    with jax.enable_x64():
        assert total(np.array(1 + 1e-12)).item() == 2 + 2e-12


class Theirs(eqx.Module):
    size: jax.Array


def test_no_trace_is_kept_of_users_own_code(monkeypatch, tmp_path):
    monkeypatch.setenv("MAGPILOT_CACHE", str(tmp_path))

    for step in (1, 2):  # Each is a new function of the same name, as after an edit.
        assert kept_jit(lambda own, step=step: own.size + step)(Theirs(np.float32(1))) == 1 + step
    for factor in (2, 3):
        monkeypatch.setitem(ERRORS, "mine", lambda size, factor=factor: factor * size)
        assert kept_jit(lambda size: ERRORS["mine"](size))(np.float32(1)) == factor


def test_a_trace_is_not_shared_by_tasks_that_differ_only_in_a_weight(monkeypatch, tmp_path):
    monkeypatch.setenv("MAGPILOT_CACHE", str(tmp_path))
    weight = kept_jit(lambda task: jnp.float32(task.reward.components["gaps"].weight))
    for given in (1, 2):
        gaps = {"gaps": {"bad": 1, "weight": given}}
        reward = RewardSettings.model_validate({"components": gaps})
        assert weight(TokamakTask(None, None, None, np.ones(()), reward, (), 1)) == given
