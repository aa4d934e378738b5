"""Copies of a Gymnasium environment as the agents of one behavior."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from envs_api.adapters.copies import Copies
from envs_api.adapters.options import ParameterSource
from envs_api.adapters.spaces import Entry, SpaceAdapter
from envs_api.environment import Environment
from envs_api.specs import ImageLayout, full_name
from envs_api.steps import Actions, Array, Steps


def behavior_name(env_id: str) -> str:
    """The id without its module or namespace, which could not be part of a file name."""
    return env_id.rpartition(":")[2].rpartition("/")[2]


class GymnasiumEnvironment(Environment):
    """Copy `i` is agent `i`, and is seeded with `seed + i`."""

    def __init__(
        self, behavior: str, copies: Copies, seed: int = 0, layout: ImageLayout = ImageLayout.AUTO
    ) -> None:
        super().__init__()
        self._name, self._copies, first = full_name(behavior), copies, copies.first
        self._adapter = SpaceAdapter(first.observation_space, first.action_space, layout)
        self._source = ParameterSource(self.parameters, first)
        self._unused_seeds = {agent: seed + agent for agent in range(len(copies))}

    def reset(self) -> dict[str, Steps]:
        return {self._name: self._adapter.steps(self._begin(range(len(self._copies))))}

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Steps]:
        entries = self._copies.step(self._adapter.actions(actions[self._name]))
        if over := [entry for entry in entries if entry.terminated or entry.truncated]:
            # Some environments write every observation into the same array.
            endings = [entry._replace(observation=deepcopy(entry.observation)) for entry in over]
            for entry in self._begin(entry.agent_id for entry in over):
                entries[entry.agent_id] = entry
            entries = endings + entries
        return {self._name: self._adapter.steps(entries)}

    def picture(self) -> Array | str | None:
        frame: Any = self._copies.first.render() if self._copies.first.render_mode else None
        return frame if isinstance(frame, np.ndarray | str) else None

    def close(self) -> None:
        self._copies.close()

    def _begin(self, agents: Iterable[int]) -> list[Entry]:
        return self._copies.reset(
            {a: (self._unused_seeds.pop(a, None), self._source.draw()) for a in agents}
        )
