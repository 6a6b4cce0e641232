"""The one training loop: learn, record, checkpoint."""

import time
from typing import Any, NamedTuple

from magpilot.agents.agent import Agent
from magpilot.core import trees
from magpilot.core.errors import TrainingError
from magpilot.core.progress import Progress
from magpilot.runs.checkpoints import Checkpoint, latest_checkpoint, save_checkpoint
from magpilot.runs.metrics import recording_metrics
from magpilot.runs.run import Run

_CHECKPOINT_EVERY = 10.0  # s, at least
_SAVING_SHARE = 0.02  # of the time, at most. A replay makes checkpoints large.


class _Position(NamedTuple):
    """Replaced in one assignment, so that an interrupt finds it whole."""

    state: Any
    steps: int
    seconds: float


def train_run(run: Run, agent: Agent, progress: Progress) -> None:
    """Go on from the latest checkpoint to the end of the budget. An interrupt loses one round."""

    def save() -> float:
        arrays = agent.controller(now.state).to_arrays(), trees.to_arrays(now.state)
        is_finished = now.steps > 0 and budget.share_used(now.steps, now.seconds) >= 1
        save_checkpoint(run.checkpoints, Checkpoint(now.steps, now.seconds, *arrays), is_finished)
        return now.seconds

    agent.keep_in(run.folder)
    budget, now = run.record.budget, _Position(agent.start(run.record.seed), 0, 0.0)
    if last := latest_checkpoint(run.checkpoints):
        now = _Position(trees.from_arrays(now.state, last.learner), last.steps, last.seconds)
    saved, wait = now.seconds if last else save(), _CHECKPOINT_EVERY
    with recording_metrics(run.metrics, now.steps) as record:
        if budget.share_used(now.steps, now.seconds) >= 1:
            return
        agent.prepare(now.state)
        progress.stage("Training")
        started = time.perf_counter() - now.seconds
        try:
            while (share := budget.share_used(now.steps, now.seconds)) < 1:
                state, done = agent.learn(now.state, share)
                steps, seconds = now.steps + done.steps, time.perf_counter() - started
                record({"steps": steps, "seconds": seconds, **done.metrics})
                now = _Position(state, steps, seconds)
                progress.advance(budget.share_used(steps, seconds), done.metrics)
                if seconds - saved >= wait:
                    saved = save()
                    took = time.perf_counter() - started - seconds
                    wait = max(_CHECKPOINT_EVERY, took / _SAVING_SHARE)
        except TrainingError as error:
            raise TrainingError(
                f"{run.folder}: training stopped, because {error}. The checkpoint from step "
                f"{now.steps:,}, just before, is kept. Check the task's rewards, or train again "
                "with lower learning rates."
            ) from None
        finally:
            if now.seconds > saved:
                save()
