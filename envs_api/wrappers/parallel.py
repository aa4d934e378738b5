"""All of a game's agents as a PettingZoo parallel environment."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, Unpack

from envs_api.errors import TiltyardError, import_extra
from envs_api.steps import Actions, Steps
from envs_api.wrappers import spaces
from envs_api.wrappers.game import Game, Options

try:
    from pettingzoo import ParallelEnv
except ImportError:  # the other wrappers work without it, and this one says what is missing
    ParallelEnv = object

ByAgent = dict[str, Any]


class UnityParallelEnv(ParallelEnv):  # type: ignore[misc]
    """Agents are named `Behavior?team=0&agent=7`, and join when they first ask for a decision.

    PettingZoo lets no agent come back. So one whose episode has ended stays idle until `reset`, as
    do any that first appear after that ending. One that is not `deciding`, by its info, repeats its
    observation, earns 0, and has its action ignored.
    """

    def __init__(self, path: str | PathLike[str] | None = None, **options: Unpack[Options]) -> None:
        import_extra("pettingzoo", "pettingzoo")
        self._game = Game(path, options)
        self.metadata, self.render_mode = {"name": "unity", "render_modes": []}, None
        self.agents: list[str] = []
        self.possible_agents: list[str] = []
        self.observation_spaces: ByAgent = {}
        self.action_spaces: ByAgent = {}
        self._admitting = True
        self._latest: dict[str, Steps] = {}
        self._read(self._game.report)

    def observation_space(self, agent: str) -> Any:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> Any:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[ByAgent, ByAgent]:
        """Numbers in `options` are set as environment parameters."""
        numbers = {k: v for k, v in (options or {}).items() if isinstance(v, int | float)}
        self.agents, self._latest, self._admitting = [], {}, True
        observations, *_, infos = self._read(self._game.reset(seed, numbers))
        return observations, infos

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ...]:
        reply = {}
        for name, steps in self._game.report.items():
            reply[name] = chosen = Actions.idle(deciding := steps.deciding)
            for row, agent in enumerate(_names(name, deciding)):
                if agent in self.agents:
                    if agent not in actions:
                        raise TiltyardError(f"{agent} is deciding, but was given no action.")
                    chosen[row] = spaces.as_actions(actions[agent], steps.spec.actions, 1)
        return self._read(self._game.step(reply))

    def close(self) -> None:
        self._game.close()

    def _read(self, report: Mapping[str, Steps]) -> tuple[ByAgent, ...]:
        updates: dict[str, Steps] = {}
        for name, steps in report.items():
            for row, agent in enumerate(_names(name, steps)):
                entry = steps[row : row + 1]
                if entry.endings:
                    self._admitting &= agent not in self.agents
                elif self._admitting and agent not in self._latest:
                    self._admit(agent, entry)
                if agent in self.agents:
                    updates.setdefault(agent, entry)  # an ending comes before the id's next episode
        self._latest |= updates
        results: tuple[ByAgent, ...] = ({}, {}, {}, {}, {})
        for agent in self.agents:
            entry, is_updated = self._latest[agent], agent in updates
            info = spaces.info(entry, 0) | {"deciding": is_updated and not entry.endings}
            info["group_reward"] *= is_updated
            reward = float(entry.reward[0]) * is_updated
            flags = bool(entry.terminated[0]), bool(entry.truncated[0])
            values = spaces.observation(entry.observations, 0), reward, *flags, info
            for result, value in zip(results, values, strict=True):
                result[agent] = value
        self.agents = [agent for agent in self.agents if not self._latest[agent].endings]
        return results

    def _admit(self, agent: str, entry: Steps) -> None:
        self.agents.append(agent)
        if agent not in self.action_spaces:
            self.possible_agents.append(agent)
            self.observation_spaces[agent] = spaces.observation_space(entry.spec)
            self.action_spaces[agent] = spaces.action_space(entry.spec.actions)


def _names(team: str, steps: Steps) -> list[str]:
    return [f"{team}&agent={agent}" for agent in steps.agent_id.tolist()]
