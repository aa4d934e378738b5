"""What all built-in scenes share: arenas, episodes, and reporting in `Steps`."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from envs_api.environment import Environment
from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec, full_name
from envs_api.steps import Actions, Array, Steps


class Outcome(NamedTuple):
    """The result of one step, for each agent that acted."""

    reward: Array
    terminated: Array
    group_reward: Array | float = 0.0


class Scene(Environment):
    """Independent arenas, stepped together as arrays. An arena restarts once it is empty.

    Each arena has a random stream of its own, so what happens in it depends only on the seed, its
    number and the actions taken there. Agent `i` lives in arena `i // len(agent_teams)`.
    """

    behavior: ClassVar[str]
    spec: ClassVar[BehaviorSpec]
    default_agents: ClassVar[int]
    time_limit: ClassVar[int]  # decisions in an episode
    solved: ClassVar[float]  # the mean episode reward that counts as solving the scene
    agent_teams: ClassVar[tuple[int, ...]] = (0,)  # the team of each agent in an arena
    grouped: ClassVar[bool] = False  # whether an arena's agents share a group reward

    def __init__(self, seed: int = 0, agents: int | None = None, fresh_ids: bool = False) -> None:
        """With `fresh_ids` every episode has a new agent id, as in games that spawn agents."""
        super().__init__()
        self.agents = self.default_agents if agents is None else agents
        per_arena = len(self.agent_teams)
        if self.agents < 1 or self.agents % per_arena:
            raise TiltyardError(
                f"{self.behavior} cannot have {self.agents} agents. "
                f"Give --agents a positive multiple of {per_arena}."
            )
        self.arenas = self.agents // per_arena
        self.random = [np.random.default_rng([seed % 2**32, a]) for a in range(self.arenas)]
        self.age = np.zeros(self.agents, np.int64)
        self.present = np.ones(self.agents, bool)
        self._ids, self._fresh_ids = np.arange(self.agents), fresh_ids
        self._team_of = np.tile(self.agent_teams, self.arenas)
        self._names = {team: full_name(self.behavior, team) for team in self.agent_teams}
        self._unreported = np.zeros((2, self.agents), np.float32)  # own and group reward
        self._deciding: dict[str, Array] = {}
        self.allocate()

    @abstractmethod
    def allocate(self) -> None:
        """Create the arrays that hold the state."""

    @abstractmethod
    def begin(self, arena: int, random: np.random.Generator) -> None:
        """Reset one arena."""

    @abstractmethod
    def advance(self, agents: Array, actions: Actions) -> Outcome:
        """Carry out these agents' actions."""

    @abstractmethod
    def observe(self, agents: Array) -> list[Array]:
        """New arrays, one for each sensor."""

    @abstractmethod
    def expert(self, steps: Steps) -> Actions:
        """Scripted play, from the observations alone."""

    def allowed(self, agents: Array) -> Array | None:
        """Action masks, for scenes that have any."""
        return None

    def due(self) -> Array:
        """Let one tick pass, and say which agents want a decision."""
        return self.present

    def reset(self) -> dict[str, Steps]:
        for arena in range(self.arenas):
            self._restart(arena)
        return self._report([])

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Steps]:
        if not self._deciding:
            return self._report([])
        agents = np.concatenate(list(self._deciding.values()))
        outcome = self.advance(agents, Actions.concatenate([actions[n] for n in self._deciding]))
        self.age[agents] += 1
        self._unreported[0, agents] += outcome.reward
        if self.grouped:
            self._unreported[1, agents] += outcome.group_reward
        done = outcome.terminated | (self.age[agents] >= self.time_limit)
        if not done.any():
            return self._report([])
        leaving, terminated = agents[done], outcome.terminated[done]
        endings = []
        for name, rows in self._by_team(leaving):
            steps = self._steps(leaving[rows])
            steps.terminated, steps.truncated = terminated[rows], ~terminated[rows]
            endings.append((name, steps))
        self.present[leaving] = False
        for arena in np.flatnonzero(~self.present.reshape(self.arenas, -1).any(axis=1)).tolist():
            self._restart(arena)
            self._ids.reshape(self.arenas, -1)[arena] += self.agents * self._fresh_ids
        return self._report(endings)

    def _restart(self, arena: int) -> None:
        members = slice(arena * len(self.agent_teams), (arena + 1) * len(self.agent_teams))
        self.age[members], self.present[members], self._unreported[:, members] = 0, True, 0
        self.begin(arena, self.random[arena])

    def _report(self, endings: list[tuple[str, Steps]]) -> dict[str, Steps]:
        agents = np.flatnonzero(self.due())
        while not (len(agents) or endings):
            agents = np.flatnonzero(self.due())
        self._deciding = {name: agents[rows] for name, rows in self._by_team(agents)}
        report = dict(endings)
        for name, asked in self._deciding.items():
            steps = self._steps(asked)
            report[name] = Steps.concatenate([report[name], steps]) if name in report else steps
        return report

    def _by_team(self, agents: Array) -> list[tuple[str, Array]]:
        teams = self._team_of[agents]
        members = ((name, np.flatnonzero(teams == team)) for team, name in self._names.items())
        return [(name, rows) for name, rows in members if len(rows)]

    def _steps(self, agents: Array) -> Steps:
        reward, group_reward = self._unreported[:, agents]
        self._unreported[:, agents] = 0
        return Steps.of(
            self.spec,
            self._ids[agents],
            self.observe(agents),
            reward=reward,
            action_mask=self.allowed(agents),
            group_id=1 + agents // len(self.agent_teams) if self.grouped else None,
            group_reward=group_reward,
        )


def continuous_actions(values: Array) -> Actions:
    return Actions(values.clip(-1, 1).astype(np.float32), np.zeros((len(values), 0), np.int64))


def discrete_actions(choices: Array) -> Actions:
    """Actions for a scene with one branch."""
    return Actions(np.zeros((len(choices), 0), np.float32), choices.astype(np.int64)[:, None])
