"""From the replay's rows to what one update needs: n-step returns along sequences."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from magpilot.agents.mpo.settings import MpoSettings
from magpilot.agents.replay import Replay, Row


class History(NamedTuple):
    """Whole sequences, with their burn-in and their look ahead, for a critic with a memory."""

    inputs: Float[np.ndarray, "row sequence input"]
    actions: Float[np.ndarray, "row sequence action"]
    goes_on: Bool[np.ndarray, "row sequence"]
    later: Int[np.ndarray, "time sequence"]  # the row of each state's `later_inputs`


class Batch(NamedTuple):
    """The states are those of every sequence at its first time, then at its second, and so on."""

    inputs: Float[np.ndarray, "state input"]
    actions: Float[np.ndarray, "state action"]
    returns: Float[np.ndarray, " state"]
    discounts: Float[np.ndarray, " state"]  # of the value at `later_inputs`
    later_inputs: Float[np.ndarray, "state input"]
    counts: Bool[np.ndarray, " state"]  # not if it is an episode's last observation
    history: History | None


def draw_batches(
    replay: Replay, random: np.random.Generator, count: int, settings: MpoSettings, label: int
) -> Batch:
    """Stacked. `label` says which of the stored rewards to use."""
    shape, first = (count, settings.batch), settings.burn_in
    rows = replay.draw(random, shape, settings.rows, settings.period).swapaxes(1, 2)
    kinds, rewards = replay.column("kinds", rows), replay.column("labels", rows)[..., label]
    trained = np.arange(first, first + settings.sequence)
    goes_on, returns = np.ones_like(kinds[:, trained], bool), 0 * rewards[:, trained]
    later = np.zeros(returns.shape, np.int32) + trained[:, None]
    for ahead in range(settings.horizon):
        goes_on &= kinds[:, trained + ahead] == Row.ACTED
        returns += goes_on * np.float32(settings.discount**ahead) * rewards[:, trained + ahead]
        later += goes_on
    is_terminal = np.take_along_axis(kinds, later, axis=1) == Row.TERMINAL
    discounts = np.float32(settings.discount) ** (later - trained[:, None]) * ~is_terminal
    now, history = rows[:, trained].reshape(count, -1), None
    if settings.memory:
        whole = (replay.column(name, rows) for name in ("inputs", "actions"))
        history = History(next(whole), next(whole), kinds == Row.ACTED, later)
    return Batch(
        inputs=replay.column("inputs", now),
        actions=replay.column("actions", now),
        returns=returns.reshape(count, -1),
        discounts=discounts.reshape(count, -1).astype(np.float32),
        later_inputs=replay.column("inputs", np.take_along_axis(rows, later, 1).reshape(count, -1)),
        counts=replay.column("kinds", now) == Row.ACTED,
        history=history,
    )
