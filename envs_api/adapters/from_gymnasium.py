"""Copies of a Gymnasium environment as the agents of one behavior."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np

from envs_api.adapters.options import ParameterSetter
from envs_api.adapters.spaces import Entry, SpaceAdapter
from envs_api.environment import Environment
from envs_api.errors import TiltyardError
from envs_api.specs import ImageLayout, full_name
from envs_api.steps import Actions, Array, Steps


def make_gymnasium(env_id: str, keywords: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    try:
        return gymnasium.make(env_id, **{"disable_env_checker": True, **keywords})
    except (gymnasium.error.Error, ImportError, TypeError, ValueError) as error:
        raise TiltyardError(f"Gymnasium could not make '{env_id}': {error}") from error


def behavior_name(env_id: str) -> str:
    """The id without its module or namespace, which could not be part of a file name."""
    return env_id.rpartition(":")[2].rpartition("/")[2]


class GymnasiumEnvironment(Environment):
    """Copy `i` is agent `i`, and is seeded with `seed + i`."""

    def __init__(
        self,
        behavior: str,
        copies: Sequence[gymnasium.Env[Any, Any]],
        seed: int = 0,
        layout: ImageLayout = ImageLayout.AUTO,
    ) -> None:
        super().__init__()
        self.copies = copies
        self._name = full_name(behavior)
        self._adapter = SpaceAdapter(copies[0].observation_space, copies[0].action_space, layout)
        self._setter = ParameterSetter(self.parameters)
        self._unused_seeds = {agent: seed + agent for agent in range(len(copies))}

    def reset(self) -> dict[str, Steps]:
        return {self._name: self._adapter.steps([self._begin(a) for a in range(len(self.copies))])}

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Steps]:
        entries = []
        for agent, action in enumerate(self._adapter.actions(actions[self._name])):
            observation, reward, terminated, truncated, info = self.copies[agent].step(action)
            reward = reward.item() if isinstance(reward, np.ndarray) else float(reward)
            entry = Entry(agent, observation, info, reward, terminated, truncated)
            if terminated or truncated:
                # Some environments write every observation into the same array.
                entries += [entry._replace(observation=deepcopy(observation)), self._begin(agent)]
            else:
                entries.append(entry)
        return {self._name: self._adapter.steps(entries)}

    def picture(self) -> Array | str | None:
        frame: Any = self.copies[0].render() if self.copies[0].render_mode else None
        return frame if isinstance(frame, np.ndarray | str) else None

    def close(self) -> None:
        for copy in self.copies:
            copy.close()

    def _begin(self, agent: int) -> Entry:
        copy, seed = self.copies[agent], self._unused_seeds.pop(agent, None)
        return Entry(agent, *copy.reset(seed=seed, options=self._setter.apply(copy)))
