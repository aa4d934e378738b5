"""A game's agents as the slots of a Gymnasium vector environment."""

from os import PathLike
from typing import Any, Unpack

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from envs_api.steps import Array, Steps
from envs_api.wrappers import spaces
from envs_api.wrappers.game import Game, Options
from envs_api.wrappers.lockstep import Lockstep


class UnityVectorEnv(VectorEnv[Any, Any, Array]):
    """An episode's last step returns the next one's first observation, and `final_obs` in info."""

    def __init__(self, path: str | PathLike[str] | None = None, **options: Unpack[Options]) -> None:
        self._game = Game(path, options)
        self._team = team = Lockstep(self._game)
        self.metadata, self.num_envs = {"autoreset_mode": AutoresetMode.SAME_STEP}, team.size
        self.single_observation_space = spaces.observation_space(team.spec)
        self.single_action_space = spaces.action_space(team.spec.actions)
        self.observation_space = batch_space(self.single_observation_space, team.size)
        self.action_space = batch_space(self.single_action_space, team.size)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._view(self._team.reset(seed, options), {})

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        steps, endings = self._team.step(actions)
        assert steps
        rewards = steps.reward.astype(np.float64)
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        for slot, ending in endings.items():
            rewards[slot], terminated[slot] = ending.reward[0], ending.terminated[0]
            truncated[slot] = ending.truncated[0]
        observations, infos = self._view(steps, endings)
        return observations, rewards, terminated, truncated, infos

    def close_extras(self, **kwargs: Any) -> None:
        self._game.close()

    def _view(self, steps: Steps, endings: dict[int, Steps]) -> tuple[Any, dict[str, Any]]:
        infos: dict[str, Any] = {}
        for slot in range(self.num_envs):
            info = spaces.info(steps, slot)
            if ending := endings.get(slot):
                info["final_obs"] = spaces.observation(ending.observations, 0)
                info["final_info"] = spaces.info(ending, 0)
            infos = self._add_info(infos, info, slot)
        return spaces.observation(steps.observations, np.arange(self.num_envs)), infos
