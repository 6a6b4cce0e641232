"""Training a population, and scoring all of it on the same unseen episodes as it goes."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np

from magpilot.agents.stepwise.learner import Learner
from magpilot.agents.stepwise.population import Population
from magpilot.assessment.plain_episodes import acting, play
from magpilot.assessment.plain_evaluation import lengths, plain_scores
from magpilot.core.progress import Progress
from magpilot.tasks.plain.scenario import PlainScenario
from magpilot.tasks.task import Status


def learning_curve(
    scenario: PlainScenario,
    learner: Learner,
    seeds: Sequence[int],
    interactions: Sequence[int],
    episodes: list[int],
    progress: Progress,
    reward_sign: int = 1,
) -> dict[str, np.ndarray]:
    """By count of interactions and by seed: the scores, and what else a study shows.

    `episodes` has their seeds. A learner that diverges is scored as it then acts, and is marked.
    """
    rows, done = [], 0
    with (
        closing(Population(scenario, learner, seeds, reward_sign)) as population,
        closing(scenario.copies(len(seeds) * len(episodes))) as copies,
    ):
        state = population.start()
        for count in interactions:
            while done < count:
                state, done = population.learn(state, population.interact(state))[0], done + 1
                progress.advance(done / interactions[-1], {})
            policies = state.weights["policy"]
            act = acting(learner.blank, policies)
            rewards, status, _ = play(copies, act, episodes * len(seeds))
            rewards = rewards.reshape(len(seeds), len(episodes), -1)
            status = status.reshape(rewards.shape[:2])
            row: dict[str, Any] = plain_scores(scenario, act, rewards, status)
            sums = sum(np.asarray(m).reshape(len(seeds), -1).sum(1) for m in policies.values())
            row |= {"aborted": (status == Status.ABORTED).sum(axis=1), "lengths": lengths(rewards)}
            row["diverged"] = ~np.isfinite(sums)
            if "couplings" in (critic := state.weights.get("critic", policies)):
                row["couplings"] = np.asarray(critic["couplings"])[:, 0]
            rows.append(row)
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}
