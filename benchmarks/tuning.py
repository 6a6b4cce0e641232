"""Tune the stepwise agents with equal effort, and print the tables of their tuned.toml.

On each task, every agent has the same trials of Optuna's TPE, the same ranges and the same first
guess. The seeds and the episodes are ones that no study uses. About an hour on one core.
"""

import argparse
from typing import NamedTuple

import jax
import numpy as np
import optuna
import tomlkit

from magpilot import Progress
from magpilot.agents.catalogue import AGENTS, chosen_agent
from magpilot.assessment.learning_curves import learning_curve
from magpilot.tasks.catalogue import load_scenario
from magpilot.tasks.overrides import overridden


class Problem(NamedTuple):
    task: str
    agents: tuple[str, ...]
    score: str  # Its mean over the seeds and over these interactions is raised.
    interactions: list[int]
    trials: int
    seeds: int
    episodes: int
    fixed: dict
    ranges: dict  # each is the first guess and the ends, or a list of choices
    # Whether the score with the reward negated is taken off, where it could be high too.
    is_net: bool = False


STEPS = {
    "learning_rate": (0.01, 5e-4, 0.05),
    "weight_decay": (0.01, 1e-3, 1.0),
    "reward_scale": (0.5, 0.03, 5.0),
}
CHOOSING = STEPS | {"first_exploration": (1.0, 0.1, 1.0), "last_exploration": (0.5, 0.02, 1.0)}
FUTURE = {"target_rate": (0.05, 0.003, 1.0)}
ACTING = CHOOSING | {"actor_learning_rate": (0.002, 2e-4, 0.02)}
STEERING = ACTING | {
    "first_exploration": (0.15, 0.03, 0.6),
    "last_exploration": (0.08, 0.01, 0.4),
    "action_penalty": (0.01, 3e-4, 0.3),
    "symmetric": [True, False],
}
Q_LEARNERS, ACTOR_CRITICS = ("ferl", "dqn"), ("hybrid", "ddpg", "td3")
TARGET = Problem(
    *("target-1d", (*Q_LEARNERS, "tabular"), "fully_optimal", [3, 6, 10, 15, 30, 60], 20, 20, 1),
    {"updates": 16, "batch": 16, "exploration_steps": 30},
    CHOOSING | FUTURE | {"discount": (0.5, 0.05, 0.9), "symmetric": [True, False]},
)
# One step can solve these, so nothing later needs to count.
ONE_STEP = {"discount": 0.0, "batch": 16, "actor": [8]}
PROBLEMS = {
    "steering": Problem(
        *("awake", ACTOR_CRITICS, "one_step_success_rate", [10, 15, 25], 24, 10, 100),
        ONE_STEP | {"updates": 60, "exploration_steps": 25},
        STEERING,
    ),
    "steering-fine": Problem(
        *("awake-fine", ACTOR_CRITICS, "five_step_success_rate", [200, 250, 300], 24, 6, 60),
        ONE_STEP | {"updates": 40, "exploration_steps": 100},
        STEERING,
    ),
    "CartPole-v1": Problem(
        *("gym:CartPole-v1", Q_LEARNERS, "mean_length", [150, 300, 600, 1000], 28, 10, 4),
        {"updates": 16, "batch": 32, "exploration_steps": 200, "input_gains": [1, 1, 1, 1]},
        CHOOSING | FUTURE | {"discount": [0.95, 0.98, 0.99], "symmetric": [True, False]},
        is_net=True,
    ),
    "Pendulum-v1": Problem(
        *("gym:Pendulum-v1", ACTOR_CRITICS, "mean_return", [1500, 2000, 3000], 8, 3, 8),
        {"updates": 2, "batch": 64, "exploration_steps": 2000, "replay": 10_000, "discount": 0.97},
        ACTING | FUTURE | {"reward_scale": (0.1, 0.02, 1.0), "critic.features": [64, 0]},
    ),
    "target": TARGET,
    "target-online": TARGET._replace(
        interactions=[10, 30, 60, 150], fixed={"replay": 0, "updates": 1, "exploration_steps": 30}
    ),
    "target-binary": TARGET._replace(task="target-1d-binary", seeds=10),
    "gridworld": Problem(
        *("gridworld", (*Q_LEARNERS, "tabular"), "fidelity", [100, 200, 300], 12, 6, 1),
        {"updates": 8, "batch": 32, "exploration_steps": 200, "discount": 0.8},
        CHOOSING | FUTURE | {"critic.features": [0]},
    ),
}


def settings_for(problem, agent, drawn):
    values = problem.fixed | {
        k: float(f"{v:.2g}") if type(v) is float else v for k, v in drawn.items()
    }
    is_symmetric = values.pop("symmetric", False)
    if agent == "tabular":  # The textbook rule, whose one rate is a share of the error.
        kept = {k: v for k, v in values.items() if "exploration" in k or k == "discount"}
        bins = 8 if problem.task == "target-1d" else 2
        return kept | {"learning_rate": round(20 * values["learning_rate"], 3), "critic.bins": bins}
    if agent in ("ferl", "hybrid"):
        return values | {"critic.biases": not is_symmetric}
    return values | {"critic.symmetric": is_symmetric}


def tuned(problem, agent):
    def worth(trial):
        for key, given in problem.ranges.items():
            if isinstance(given, list):
                trial.suggest_categorical(key, given)
            else:
                trial.suggest_float(key, *given[1:], log=True)
        values = settings_for(problem, agent, trial.params)
        scenario = load_scenario(problem.task, {f"agent.{key}": v for key, v in values.items()})
        learner = AGENTS[agent].learner(scenario, chosen_agent(scenario, agent)[1])
        seeds, episodes = range(10_000, 10_000 + problem.seeds), [*range(problem.episodes)]
        given = scenario, learner, seeds, problem.interactions, episodes, Progress()
        signs = (1, -1) if problem.is_net else (1,)
        return sum(sign * learning_curve(*given, sign)[problem.score].mean() for sign in signs)

    sampler = optuna.samplers.TPESampler(seed=0, n_startup_trials=problem.trials // 4)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial({key: given[0] for key, given in problem.ranges.items()})
    study.optimize(worth, problem.trials)
    jax.clear_caches()
    values = np.round([trial.value for trial in study.trials], 2)
    return overridden({}, settings_for(problem, agent, study.best_params)), values


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=[*PROBLEMS], help="Default: all")
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    parser.add_argument("--agents", nargs="+", help="Default: all")
    given = parser.parse_args()
    for family in given.families:
        for agent in given.agents or PROBLEMS[family].agents:
            table, values = tuned(PROBLEMS[family], agent)
            print(f"# {PROBLEMS[family].score} of each trial: {values.tolist()}")
            print(tomlkit.dumps({family: {agent: table}}), flush=True)


if __name__ == "__main__":
    main()
