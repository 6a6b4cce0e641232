"""Updates a second of deprl's MPO. It runs in an environment of its own, under Python 3.10.

python peer_deprl.py INPUTS ACTIONS WIDTH BATCH SAMPLES prints one line of JSON.
"""

import os

# It imports wandb, which must not report to anyone.
os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")

import json
import sys
import time
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch

# It takes Gymnasium from MyoSuite, which it does not list and MPO does not need.
sys.modules["myosuite.utils"] = SimpleNamespace(gym=gym)

from deprl.vendor.tonic import replays
from deprl.vendor.tonic.torch import agents, models, updaters
from deprl.vendor.tonic.utils import logger

INPUTS, ACTIONS, WIDTH, BATCH, SAMPLES = map(int, sys.argv[1:])
UPDATES, ACTORS = 32, 64

logger.store = lambda *_, **__: None
torch.set_num_threads(len(os.sched_getaffinity(0)))
torsos = [models.MLP((WIDTH, WIDTH), torch.nn.ReLU) for _ in range(2)]
agent = agents.MPO(
    model=models.ActorCriticWithTargets(
        actor=models.Actor(models.ObservationEncoder(), torsos[0], models.GaussianPolicyHead()),
        critic=models.Critic(models.ObservationActionEncoder(), torsos[1], models.ValueHead()),
    ),
    replay=replays.Buffer(20_000, return_steps=5, batch_iterations=UPDATES, batch_size=BATCH),
    actor_updater=updaters.MaximumAPosterioriPolicyOptimization(num_samples=SAMPLES),
    critic_updater=updaters.ExpectedSARSA(num_samples=SAMPLES),
)
agent.initialize(gym.spaces.Box(-9, 9, (INPUTS,)), gym.spaces.Box(-1, 1, (ACTIONS,)), seed=0)
random, never = np.random.default_rng(0), np.zeros(ACTORS, bool)
for _ in range(300):
    seen = random.normal(size=(ACTORS, INPUTS))
    agent.step(seen, 0)
    agent.update(seen, random.normal(size=ACTORS), never, never, steps=0)

seconds = []
while len(seconds) < 4 or sum(seconds) < 4:
    started = time.perf_counter()
    agent._update(0)
    seconds.append(time.perf_counter() - started)
print(json.dumps({"rate": UPDATES / np.median(seconds[1:])}))
