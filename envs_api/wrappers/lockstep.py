"""A team whose agents all decide at the same moments, each in a fixed slot."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from envs_api.errors import TiltyardError
from envs_api.steps import Actions, Array, Steps
from envs_api.wrappers import spaces
from envs_api.wrappers.game import Game


class Lockstep:
    """An agent with a new id takes the slot of one whose episode has ended."""

    def __init__(self, game: Game) -> None:
        self._game = game
        if len(game.report) > 1:
            game.close()
            raise TiltyardError(
                f"The game has {', '.join(game.report)}. Name one as `behavior`, or use "
                "UnityParallelEnv."
            )
        ((self._name, steps),) = game.report.items()
        self.spec, self.size = steps.spec, len(steps.deciding)
        self._ids: list[int | None] = []

    def reset(self, seed: int | None, parameters: Mapping[str, float] | None) -> Steps:
        self._ids = [None] * self.size
        steps = self._game.reset(seed, parameters).get(self._name)
        while not (steps and len(steps.deciding)):
            steps = self._game.step({}).get(self._name)
        return self._assign_slots(steps.deciding)

    def step(self, action: Any, *, wait: bool = True) -> tuple[Steps | None, dict[int, Steps]]:
        """The next decisions in slot order, and the endings since the last ones by slot.

        Unless `wait`, an ending is returned at once, since no decision may ever follow it.
        """
        if not self._ids or None in self._ids:
            raise TiltyardError("Call reset() before step().")
        actions: Mapping[str, Actions] = {
            self._name: spaces.as_actions(action, self.spec.actions, self.size)[self._slots]
        }
        endings: dict[int, Steps] = {}
        while True:
            steps, actions = self._game.step(actions).get(self._name), {}
            for row in range(steps.endings if steps else 0):
                assert steps
                if (agent := int(steps.agent_id[row])) in self._ids:
                    endings[slot := self._ids.index(agent)] = steps[row : row + 1]
                    self._ids[slot] = None
            if steps and len(steps.deciding):
                return self._assign_slots(steps.deciding, endings), endings
            if endings and not wait:
                return None, endings

    def _assign_slots(self, steps: Steps, endings: Mapping[int, Steps] | None = None) -> Steps:
        agents = steps.agent_id.tolist()
        for slot, ending in (endings or {}).items():  # an id that comes back keeps its slot
            if (agent := int(ending.agent_id[0])) in agents:
                self._ids[slot] = agent
        new_agents = iter(agent for agent in agents if agent not in self._ids)
        self._ids = [next(new_agents, None) if held is None else held for held in self._ids]
        if len(agents) != self.size or set(agents) != set(self._ids):
            raise TiltyardError(
                f"{len(agents)} agents of {self._name} ask for a decision, where {self.size} did "
                "at first. Agents that come and go, or decide at different moments, need "
                "UnityParallelEnv."
            )
        slots = {agent: slot for slot, agent in enumerate(self._ids)}
        self._slots: Array = np.array([slots[agent] for agent in agents])
        return steps[np.argsort(self._slots)]
