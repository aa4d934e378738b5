"""Copies of a Gymnasium environment as the agents of one behavior."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from envs_api.adapters.copies import IGNORED, Copies, InProcess, Restarts
from envs_api.adapters.layers import reachable_actions, space_of
from envs_api.adapters.legacy_api import numbers_in, render_modes_of, rendered
from envs_api.adapters.options import SpaceOptions
from envs_api.adapters.parameters import require_effect
from envs_api.adapters.running_statistics import RunningStatistics
from envs_api.adapters.spaces import Entry, SpaceAdapter, adapter_for
from envs_api.environment import Environment, Outcome, RestartedError
from envs_api.specs import full_name
from envs_api.steps import Actions, Steps


def behavior_name(env_id: str) -> str:
    """The id without its module or namespace, which could not be part of a file name."""
    return env_id.rpartition(":")[2].rpartition("/")[2]


def adapter_of(behavior: str, game: Any, options: SpaceOptions) -> SpaceAdapter:
    hides = options.trained.hides_clipped_bounds
    actions = space_of(game, "action") if hides else reachable_actions(game)
    return adapter_for(behavior, space_of(game, "observation"), actions, options)


class GymnasiumEnvironment(Environment):
    """Copy `i` is agent `i`, and is seeded with `seed + i`."""

    def __init__(
        self,
        behavior: str,
        copies: Copies,
        seed: int = 0,
        options: SpaceOptions | None = None,
    ) -> None:
        super().__init__()
        self._name, self._copies, self.game = full_name(behavior), copies, copies.first
        options = options or SpaceOptions()
        self.statistics = RunningStatistics(copies.games)
        self.statistics.restore(options.trained)
        self.adapter = adapter_of(behavior, self.game, options)
        self._seed, self.render_modes = seed, render_modes_of(self.game)
        self._unused_seeds: dict[int, int] = {}
        self._reseed()
        self._deciding: list[int] = []
        # Partial results, kept for the retry of a call that raised NotReadyError.
        self._stepped: list[Entry] | None = None
        self._restarts: Restarts = {}

    def reset(self) -> dict[str, Steps]:
        self._stepped = None
        return self._report([], range(len(self._copies)))

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Steps]:
        if self._stepped is None:
            with self.adapting():
                chosen = self.adapter.actions(actions[self._name]) if self._deciding else []
            try:
                self._stepped = self._copies.step(dict(zip(self._deciding, chosen, strict=True)))
            except RestartedError:
                self._reseed()
                raise
        return self._report(
            self._stepped, [entry.agent_id for entry in self._stepped if entry.ends]
        )

    def describe(self, behavior: str) -> dict[str, Any]:
        return self.adapter.describe() | {"statistics": self.statistics.state()}

    def begin_playtest(self, seed: int) -> None:
        super().begin_playtest(seed)
        for copy in self._copies.each if isinstance(self._copies, InProcess) else ():
            copy.tells_all = True

    def picture(self, *, in_any_mode: bool = False) -> Any:
        return rendered(self.game, in_any_mode=in_any_mode)

    def close(self) -> None:
        self._copies.close()

    def _reseed(self) -> None:
        """Each restart gets new seeds, so that it does not repeat the crash."""
        agents, self._restarts = range(len(self._copies)), {}
        self._unused_seeds = {agent: self._seed + agent for agent in agents}
        self._seed += len(agents)

    def _report(self, stepped: list[Entry], resetting: Sequence[int]) -> dict[str, Steps]:
        deciding = [entry for entry in stepped if not entry.ends]
        if resetting:
            deciding = sorted(deciding + self._reset_copies(resetting), key=lambda e: e.agent_id)
            going_on = {entry.agent_id: entry.score for entry in deciding if entry.score}
            stepped = [e._replace(score=going_on.get(e.agent_id, e.score)) for e in stepped]
        self.outcomes += (
            Outcome(name, value, (self._name, entry.agent_id))
            for entry in stepped
            if entry.ends or self.is_playtest
            for name, value in numbers_in(entry.info).items()
        )
        self._stepped, self._deciding = None, [entry.agent_id for entry in deciding]
        with self.adapting():
            return {self._name: self.adapter.records([e for e in stepped if e.ends] + deciding)}

    def _reset_copies(self, agents: Iterable[int]) -> list[Entry]:
        if list(self._restarts) != list(agents):
            seeds = self._unused_seeds
            if self.is_playtest and len(self._copies) == 1:
                seeds[0] = self.seed_next_game()
            self._restarts = {a: (seeds.pop(a, None), self.parameters.draw_all()) for a in agents}
        try:
            entries = self._copies.reset(self._restarts)
        except RestartedError:
            self._reseed()
            raise
        self._restarts = {}
        for entry in entries:
            require_effect(entry.info.get(IGNORED, ()), self.parameters, self.game)
        return entries
