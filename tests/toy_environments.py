"""Small Gymnasium environments with known answers. Name one as `gym:toy_environments:Sealed-v0`."""

import os
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np


class Sealed(gym.Env):
    """The first action is a guess at the number shown. It is paid six steps later.

    Nothing in between shows the guess or the number, so they are hidden state.
    """

    observation_space = gym.spaces.Box(-1, 1, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, spoilt_after=np.inf, scale=1.0):
        self._left, self._scale = spoilt_after, scale

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._number, self._step = self.np_random.uniform(-0.8, 0.8), 0
        return np.array([self._number, -1], "f"), {}

    def step(self, action):
        if self._step == 0:
            self._miss = action[0] - self._number
        self._step, self._left = self._step + 1, self._left - 1
        reward = -(self._miss**2) * (self._step == 6) * (1 if self._left > 0 else self._scale)
        return np.array([0, self._step / 3 - 1], "f"), reward, self._step == 6, False, {}


class Echo(gym.Env):
    """Pays 1 for the choice that matches the door shown."""

    observation_space = gym.spaces.Dict(
        door=gym.spaces.Discrete(3), noise=gym.spaces.Box(-np.inf, np.inf, (1, 2))
    )

    def __init__(self, multiple=False):
        spaces = gym.spaces
        self.action_space = spaces.MultiBinary(2) if multiple else spaces.Discrete(3, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self._shown(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(action == 5 + self._door)
        return self._shown(), reward, False, False, {}

    def _shown(self):
        self._door = int(self.np_random.integers(3))
        return {"door": self._door, "noise": self.np_random.standard_normal((1, 2), "f")}


gym.register("Sealed-v0", Sealed)
gym.register("Echo-v0", Echo, max_episode_steps=10)


class Loop(gym.Env):
    """Pays 1 for its one step, and then ends in the given way, where it began."""

    observation_space, action_space = gym.spaces.Box(-1, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, terminates):
        self._terminates = terminates

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, "f"), {}

    def step(self, action):
        return np.zeros(1, "f"), 1.0, self._terminates, not self._terminates, {}


class Beam(gym.Env):
    """A machine in its own units, which logs what it is sent and may be signalled in a step."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(np.float32([-0.3, -2]), np.float32([0.3, 2]))
    response = np.array([[4.0, 0], [2, 0.5]])

    def __init__(self, log):
        self._log = Path(log)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._orbit = self.response @ self.np_random.uniform([-0.2, -1], [0.2, 1])
        return self._orbit.astype("f"), {}

    def step(self, action):
        assert self.action_space.contains(action)
        with self._log.open("a") as file:
            print(*action, file=file)
        if os.environ.get("BEAM_SIGNAL_AT") == str(len(self._log.read_text().splitlines())):
            signal.raise_signal(signal.SIGINT)
        self._orbit = self._orbit + self.response @ action
        size = np.linalg.norm(self._orbit)
        return self._orbit.astype("f"), -size, bool(size < 0.01), False, {}


gym.register("Loop-v0", Loop)
gym.register("Beam-v0", Beam, max_episode_steps=4)
