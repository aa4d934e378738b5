"""PettingZoo games, simultaneous and turn-based, as one or more behaviors."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from copy import deepcopy
from functools import partial
from typing import Any

from envs_api.adapters.agent_registry import AgentRegistry, Common, Teams
from envs_api.adapters.legacy_api import (
    Resetter,
    numbers_in,
    one_number,
    render_modes_of,
    rendered,
    step_results,
)
from envs_api.adapters.options import SpaceOptions
from envs_api.adapters.parameters import ParameterSetter, require_effect
from envs_api.adapters.spaces import Entry
from envs_api.environment import Environment, Outcome
from envs_api.errors import TiltyardError
from envs_api.steps import Actions, Steps

Entries = list[tuple[Any, Entry]]


class PettingZooEnvironment(Environment):
    def __init__(
        self,
        game: Any,
        seed: int = 0,
        options: SpaceOptions | None = None,
        teams: Teams = (),
        common: Common | None = None,
    ) -> None:
        super().__init__()
        self._game, self._reset = game, Resetter(game)
        self.registry = AgentRegistry(game, options or SpaceOptions(), teams, common or Common())
        self._unused_seed: int | None = seed
        self._setter = ParameterSetter(game)
        self.games_played: int = 0
        self.render_modes = render_modes_of(game)
        self._api = (_AecApi if hasattr(game, "agent_iter") else _ParallelApi)(game, self.registry)

    def reset(self) -> dict[str, Steps]:
        return self.registry.report(self._begin())

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Steps]:
        with self.adapting():
            answers = self.registry.answers(actions)
        entries = self._api.step(answers)
        self.outcomes += (
            Outcome(name, value, self.registry.identity(agent))
            for agent, entry in entries
            if entry.ends or self.is_playtest
            for name, value in numbers_in(entry.info).items()
        )
        if all(entry.ends for _, entry in entries):
            self.games_played += 1
            entries = deepcopy(entries) + self._begin()  # a reset may reuse the same arrays
        with self.adapting():
            return self.registry.report(entries)

    def describe(self, behavior: str) -> dict[str, Any]:
        return adapter.describe() if (adapter := self.registry.adapter(behavior)) else {}

    def picture(self, *, in_any_mode: bool = False) -> Any:
        return rendered(self._game, in_any_mode=in_any_mode)

    def close(self) -> None:
        getattr(self._game, "close", bool)()

    def _begin(self) -> Entries:
        seed, self._unused_seed = self._unused_seed, None
        seed = self.seed_next_game() if self.is_playtest else seed
        returned = self._setter.reset(self.parameters.draw_all(), partial(self._reset, seed))
        require_effect(self._setter.ignored, self.parameters, self._game)
        if not (entries := self._api.begin(returned)):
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
        entries, listed = [], dict.fromkeys(self._game.agents)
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
    """The AEC API. An agent's rewards accumulate until its next turn or its episode's end.

    An episode needs a step to hold its reward. So an agent that finishes before its first turn is
    given one, with no choice to make, which the game never sees.
    """

    def __init__(self, game: Any, registry: AgentRegistry) -> None:
        self._game, self._registry = game, registry
        self._pending_rewards: dict[Any, float] = {}  # of the live agents
        self._have_moved: set[Any] = set()
        self._have_left: set[Any] = set()
        self._last_entries: Entries = []  # of agents whose only turn is that one

    def begin(self, returned: Any) -> Entries:
        self._have_moved, self._have_left, self._last_entries = set(), set(), []
        self._pending_rewards = {a: float(self._accumulated().get(a, 0)) for a in self._game.agents}
        return self._next_turn(self._finished())

    def step(self, chosen: dict[Any, Any]) -> Entries:
        game, entries = self._game, self._last_entries
        self._last_entries = []
        if not entries:
            self._play(*chosen.items())
        finished = self._finished()
        for agent in [agent for agent in self._pending_rewards if agent in finished]:
            seen, reward = deepcopy(game.observe(agent)), self._pending_rewards.pop(agent)
            info = numbers_in(game.infos.get(agent))
            ending = self._registry.entry(agent, seen, info, reward, *finished[agent])
            self._have_left.add(agent)
            if agent in self._have_moved:
                entries.append(ending)
            else:
                entries.append(self._registry.without_choice(agent, seen))
                self._last_entries.append(ending)
        return entries if self._last_entries else entries + self._next_turn(finished)

    def _play(self, move: tuple[Any, Any]) -> None:
        """Some games leave rewards only where `last()` reads them."""
        (mover, action), game = move, self._game
        if mover in (accumulated := self._accumulated()):
            accumulated[mover] = 0  # as the game itself should
        before = dict(accumulated)
        game.step(action)
        rewards = {a: one_number(r, f"reward for {a}") for a, r in game.rewards.items()}
        if not any(rewards.values()):
            rewards = {a: float(r - before.get(a, 0)) for a, r in self._accumulated().items()}
            rewards = {a: r for a, r in rewards.items() if self._accumulated()[a]}
        for agent in dict.fromkeys([*self._pending_rewards, *game.agents]):
            if agent not in self._have_left:
                earned = self._pending_rewards.get(agent, 0.0) + rewards.get(agent, 0.0)
                self._pending_rewards[agent] = earned

    def _accumulated(self) -> dict[Any, Any]:
        return getattr(self._game, "_cumulative_rewards", {})

    def _finished(self) -> dict[Any, tuple[bool, bool]]:
        """Terminated and truncated, by agent. Attributes are slow to read through wrappers."""
        game, finished = self._game, {}
        terminations = getattr(game, "terminations", None) or getattr(game, "dones", {})
        truncations, listed = getattr(game, "truncations", {}), dict.fromkeys(game.agents)
        for agent in (*self._pending_rewards, *listed):
            truncated = bool(truncations.get(agent))
            terminated = bool(terminations.get(agent)) or not (agent in listed or truncated)
            if terminated or truncated:
                finished[agent] = terminated, truncated
        return finished

    def _next_turn(self, finished: Collection[Any]) -> Entries:
        game, listed = self._game, self._game.agents
        for agent in self._have_left.difference(finished).intersection(listed):  # it has come back
            self._have_left.remove(agent)
            self._have_moved.discard(agent)
        if not (playing := [agent for agent in listed if agent not in finished]):
            return []
        for _ in range(len(listed) + 1):
            if (agent := game.agent_selection) in playing:
                reward = 0.0
                if agent in self._have_moved:  # what it earned before is paid with its first move
                    reward, self._pending_rewards[agent] = self._pending_rewards[agent], 0.0
                self._have_moved.add(agent)
                return [
                    self._registry.entry(agent, game.observe(agent), game.infos.get(agent), reward)
                ]
            game.step(None)
        raise TiltyardError(f"'{agent}' has finished, and step(None) does not pass its turn on.")
