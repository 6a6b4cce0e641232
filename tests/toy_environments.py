"""Small Gymnasium environments with known answers. Name one as `gym:toy_environments:Sealed-v0`."""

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
