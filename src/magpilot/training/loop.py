"""The one training loop: learn, record, checkpoint."""

import time
from typing import Any, NamedTuple

from magpilot.agents.agent import Agent
from magpilot.core import trees
from magpilot.core.progress import Progress
from magpilot.runs.checkpoints import Checkpoint, latest_checkpoint, save_checkpoint
from magpilot.runs.metrics import append_metrics, drop_metrics_after
from magpilot.runs.run import Run

_CHECKPOINT_EVERY = 10.0  # s


class _Position(NamedTuple):
    """Replaced in one assignment, so that an interrupt finds it whole."""

    state: Any
    steps: int
    seconds: float


def train_run(run: Run, agent: Agent, progress: Progress) -> None:
    """Go on from the latest checkpoint to the end of the budget. An interrupt loses one round."""

    def save() -> float:
        arrays = (trees.to_arrays(tree) for tree in (agent.controller(now.state), now.state))
        is_finished = now.steps > 0 and budget.share_used(now.steps, now.seconds) >= 1
        save_checkpoint(run.checkpoints, Checkpoint(now.steps, now.seconds, *arrays), is_finished)
        return now.seconds

    budget, now = run.record.budget, _Position(agent.start(run.record.seed), 0, 0.0)
    if last := latest_checkpoint(run.checkpoints):
        now = _Position(trees.from_arrays(now.state, last.learner), last.steps, last.seconds)
    saved = now.seconds if last else save()
    drop_metrics_after(run.metrics, now.steps)
    if budget.share_used(now.steps, now.seconds) >= 1:
        return

    agent.learn(now.state, 0.0)  # Compiles, off the clock.
    progress.stage("Training")
    started = time.perf_counter() - now.seconds
    try:
        while (share := budget.share_used(now.steps, now.seconds)) < 1:
            state, done = agent.learn(now.state, share)
            steps, seconds = now.steps + done.steps, time.perf_counter() - started
            append_metrics(run.metrics, {"steps": steps, "seconds": seconds, **done.metrics})
            now = _Position(state, steps, seconds)
            progress.advance(budget.share_used(steps, seconds), done.metrics)
            if seconds - saved >= _CHECKPOINT_EVERY:
                saved = save()
    finally:
        if now.seconds > saved:
            save()
