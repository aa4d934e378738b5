"""A task whose demonstrations average to a crash: `gym:benchmarks.obstacle:Obstacle-v0`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box

from envs_api.steps import Array

_SPEED, _RADIUS, _GOAL = 0.1, 0.45, np.array([0, 1.5])
_START = 0, -0.7  # so close that the first step decides. From afar, an average drifts off to a side


class Obstacle(gymnasium.Env[Array, Array]):
    """Walk to a goal behind a tree at the origin. Arriving pays 1, and the tree is fatal."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (2,))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self._place = self.np_random.normal(_START, 0.01).astype(np.float32)
        return self._place, {}

    def step(self, action: Array) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        self._place = (self._place + _SPEED * action).astype(np.float32)
        arrived = bool(np.linalg.norm(self._place - _GOAL) < 0.3)
        crashed = bool(np.linalg.norm(self._place) < _RADIUS)
        return self._place, float(arrived), arrived or crashed, False, {}


class _Walker:
    """Holds "up", passes the tree on each side in turn, and makes for the goal."""

    def __init__(self) -> None:
        self._side = 1

    def __call__(self, observations: list[Array]) -> list[float]:
        x, y = observations[0]
        if y < _START[1] + _SPEED / 2:  # an episode begins
            self._side = -self._side
        if y < 0.3:
            return [self._side * (abs(x) < _RADIUS + 0.15), 1]
        return [np.sign(gap) * (abs(gap) > _SPEED) for gap in _GOAL - (x, y)]


walker = _Walker()
gymnasium.register("Obstacle-v0", f"{__name__}:Obstacle", max_episode_steps=100)
