"""PettingZoo games, simultaneous and turn-based, as one or more behaviors."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from copy import deepcopy
from typing import Any

from envs_api.adapters.agent_registry import AgentRegistry, Common, Teams
from envs_api.adapters.legacy_api import numbers_in, one_number, reset_with, step_results
from envs_api.adapters.options import ObservationOptions, ParameterSource, apply_parameters
from envs_api.adapters.spaces import Entry
from envs_api.environment import Environment
from envs_api.errors import TiltyardError
from envs_api.steps import Actions, Steps

Entries = list[tuple[Any, Entry]]


class PettingZooEnvironment(Environment):
    def __init__(
        self,
        game: Any,
        seed: int = 0,
        options: ObservationOptions | None = None,
        teams: Teams = (),
        common: Common | None = None,
    ) -> None:
        super().__init__()
        self._game = game
        self._registry = AgentRegistry(
            game, options or ObservationOptions(), teams, common or Common()
        )
        self._unused_seed: int | None = seed
        self._source = ParameterSource(self.parameters, game)
        self._api = (_AecApi if hasattr(game, "agent_iter") else _ParallelApi)(game, self._registry)

    def reset(self) -> dict[str, Steps]:
        return self._registry.report(self._begin())

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Steps]:
        with self.adapting():
            answers = self._registry.answers(actions)
        entries = self._api.step(answers)
        self.outcomes += (pair for _, entry in entries if entry.ends for pair in entry.info.items())
        if all(entry.ends for _, entry in entries):
            entries = deepcopy(entries) + self._begin()  # a reset may reuse the same arrays
        with self.adapting():
            return self._registry.report(entries)

    def close(self) -> None:
        getattr(self._game, "close", bool)()

    def _begin(self) -> Entries:
        seed, self._unused_seed = self._unused_seed, None
        options = apply_parameters(self._game, self._source.draw())
        if not (entries := self._api.begin(reset_with(self._game, seed, options))):
            raise TiltyardError("After reset(), no agent is in `agents` with an observation.")
        return entries


class _ParallelApi:
    """The parallel API. Games differ in where an agent still appears as it finishes, so its episode
    ends at the first sign: a flag, or its absence from `agents`. Other keys are ignored.
    """

    def __init__(self, game: Any, registry: AgentRegistry) -> None:
        self._game, self._registry = game, registry
        self._last_obs: dict[Any, Any] = {}  # of the live agents
        self._actions: dict[Any, Any] = {}
        self._pending_rewards: dict[Any, float] = defaultdict(float)

    def begin(self, returned: Any) -> Entries:
        observations, infos = returned if isinstance(returned, tuple) else (returned, {})
        self._last_obs, self._actions = {}, {}
        self._pending_rewards.clear()
        return self._entries(observations, {}, {}, infos)

    def step(self, chosen: dict[Any, Any]) -> Entries:
        # A finished agent that is still listed may need an action, which has no effect.
        finished = (a for a in self._game.agents if a in self._actions and a not in self._last_obs)
        self._actions = {agent: self._actions[agent] for agent in finished} | chosen
        observations, rewards, *flags, infos = step_results(self._game.step(dict(self._actions)))
        if not all(isinstance(part, Mapping) for part in (rewards, *flags)):
            raise TiltyardError("The game's step() must return dictionaries, keyed by agent.")
        for agent in self._last_obs:
            self._pending_rewards[agent] += one_number(rewards.get(agent, 0), f"reward for {agent}")
        entries = self._entries(observations, flags[0], flags[1] if flags[1:] else {}, infos)
        if self._last_obs and all(entry.ends for _, entry in entries):
            raise TiltyardError(
                f"The game gave no observation for {list(self._last_obs)}, which are not done."
            )
        return entries

    def _entries(self, observations: Any, terminated: Any, truncated: Any, infos: Any) -> Entries:
        if not isinstance(observations, Mapping):
            raise TiltyardError("The game's observations must be a dictionary, keyed by agent.")
        entries, listed = [], list(self._game.agents)
        for agent in dict.fromkeys([*self._last_obs, *listed]):
            flags = [
                bool(part.get(agent) or part.get("__all__")) for part in (terminated, truncated)
            ]
            if not any(flags) and agent not in listed:
                self._registry.warn(
                    agent, "left `agents` with no flag set, and counts as terminated"
                )
                flags[0] = True
            observation, info = observations.get(agent), (infos or {}).get(agent)
            if any(flags) and agent in self._last_obs:
                last = self._last_obs.pop(agent)
                if observation is None and not flags[0]:
                    self._registry.warn(agent, "has no final observation, so its last one is used")
                observation, info = last if observation is None else observation, numbers_in(info)
            elif any(flags) or observation is None:
                continue
            else:
                self._last_obs[agent] = observation
            reward = self._pending_rewards.pop(agent, 0.0)
            entries.append(self._registry.entry(agent, observation, info, reward, *flags))
        return entries


class _AecApi:
    """The AEC API. An agent's rewards accumulate until its next turn or its episode's end."""

    def __init__(self, game: Any, registry: AgentRegistry) -> None:
        self._game, self._registry = game, registry
        self._pending_rewards: dict[Any, float] = {}  # of agents that have had a turn

    def begin(self, returned: Any) -> Entries:
        self._pending_rewards = {}
        return self._next_turn(self._finished())

    def step(self, chosen: dict[Any, Any]) -> Entries:
        game, entries = self._game, []
        game.step(*chosen.values())
        rewards, finished = game.rewards, self._finished()
        for agent in list(self._pending_rewards):
            self._pending_rewards[agent] += one_number(rewards.get(agent, 0), f"reward for {agent}")
            if agent in finished:
                seen, reward = deepcopy(game.observe(agent)), self._pending_rewards.pop(agent)
                info = numbers_in(game.infos.get(agent))
                entries.append(self._registry.entry(agent, seen, info, reward, *finished[agent]))
        return entries + self._next_turn(finished)

    def _finished(self) -> dict[Any, tuple[bool, bool]]:
        """Terminated and truncated, by agent. Attributes are slow to read through wrappers."""
        game, finished = self._game, {}
        terminations = getattr(game, "terminations", None) or getattr(game, "dones", {})
        truncations, listed = getattr(game, "truncations", {}), game.agents
        for agent in (*self._pending_rewards, *listed):
            truncated = bool(truncations.get(agent))
            terminated = bool(terminations.get(agent)) or not (agent in listed or truncated)
            if terminated or truncated:
                finished[agent] = terminated, truncated
        return finished

    def _next_turn(self, finished: Collection[Any]) -> Entries:
        game, listed = self._game, self._game.agents
        if not (playing := [agent for agent in listed if agent not in finished]):
            return []
        for _ in range(len(listed) + 1):
            if (agent := game.agent_selection) in playing:
                reward, self._pending_rewards[agent] = self._pending_rewards.get(agent, 0.0), 0.0
                return [
                    self._registry.entry(agent, game.observe(agent), game.infos.get(agent), reward)
                ]
            game.step(None)
        raise TiltyardError(f"'{agent}' has finished, and step(None) does not pass its turn on.")
