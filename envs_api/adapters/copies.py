"""Copies of a Gymnasium environment that step together."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, Protocol

from envs_api.adapters.layers import MASK, Insight
from envs_api.adapters.legacy_api import Env, numbers_in
from envs_api.adapters.parameters import ParameterSetter
from envs_api.adapters.spaces import Entry
from envs_api.errors import TiltyardError

IGNORED = "ignored_parameters"  # in the info of a reset
#: For each copy that is to reset: its seed, if it needs one, and its parameters' values.
Restarts = Mapping[int, tuple[int | None, dict[str, float]]]


class Copies(Protocol):
    """A call that raises `NotReadyError` is to be made again, with the same arguments."""

    first: Any  # one to read the spaces and the wrappers from

    @property
    def games(self) -> Sequence[Any]:
        """Those that are in this process."""

    def __len__(self) -> int: ...

    def step(self, actions: Mapping[int, Any]) -> list[Entry]:
        """An entry for every copy, in order, given the actions of those that have asked."""

    def reset(self, restarts: Restarts) -> list[Entry]:
        """An entry for each of them."""

    def close(self) -> None: ...


def hidden_mask(insight: Insight) -> Any:
    """One that the game gives inside its wrappers, or None."""
    for mask, fits in insight.masks():
        if not fits:
            raise TiltyardError(
                f"A wrapper changes the game's actions, and hides its {MASK}. Have it put the mask "
                f"of its own actions in info['{MASK}']."
            )
        return mask
    return None


def masks_of(game: Env) -> Callable[[Any, Mapping[str, Any]], dict[str, Any]]:
    """From an observation and an info, to an info with just the mask: its own, that of
    MaskablePPO's method, or one that a wrapper hides.
    """
    method, insight = getattr(game, "action_masks", None), Insight(game)
    with suppress(AttributeError):
        method = game.get_wrapper_attr("action_masks")

    def mask_in(observation: Any, info: Mapping[str, Any]) -> dict[str, Any]:
        if MASK in info:
            return {MASK: info[MASK]}
        if callable(method):
            return {MASK: method()}
        if not insight.taps:
            return {}
        if isinstance(observation, Mapping) and MASK in observation:  # though perhaps stacked
            mask = next((m for m, fits in insight.masks() if fits), None)
        else:
            mask = hidden_mask(insight)
        return {} if mask is None else {MASK: mask}

    return mask_in


class Copy:
    """The same code steps an environment in this process and in a worker."""

    def __init__(self, game: Env, agent: int) -> None:
        self.game, self._agent, self._mask_in = game, agent, masks_of(game)
        self._insight, self._parameters = Insight(game), ParameterSetter(game)
        self._score = 0.0
        self.tells_all = False  # of each step's info, and not only of the last

    def step(self, action: Any) -> Entry:
        observation, reward, terminated, truncated, info = self.game.step(action)
        self._score += float(self._insight.own_reward(reward))
        if terminated or truncated:  # some environments write every observation into one array
            ending = float(reward), bool(terminated), bool(truncated)
            score = self._score if self._insight.taps else None
            return Entry(self._agent, deepcopy(observation), numbers_in(info), *ending, score)
        known = self._mask_in(observation, info) | (numbers_in(info) if self.tells_all else {})
        return Entry(self._agent, observation, known, float(reward))

    def reset(self, restart: tuple[int | None, dict[str, float]]) -> Entry:
        (seed, values), resets = restart, self._insight.resets
        observation, info = self._parameters.reset(
            values, lambda options: self.game.reset(seed=seed, options=options)
        )
        goes_on = bool(resets) and resets == self._insight.resets
        self._score *= goes_on
        info = self._mask_in(observation, info) | {IGNORED: self._parameters.ignored}
        return Entry(self._agent, observation, info, score=math.nan if goes_on else None)

    def close(self) -> None:
        self.game.close()


class InProcess:
    def __init__(self, games: Sequence[Env]) -> None:
        self.first, self.games = games[0], games
        self.each = [Copy(game, agent) for agent, game in enumerate(games)]

    def __len__(self) -> int:
        return len(self.each)

    def step(self, actions: Mapping[int, Any]) -> list[Entry]:
        return [copy.step(actions[agent]) for agent, copy in enumerate(self.each)]

    def reset(self, restarts: Restarts) -> list[Entry]:
        return [self.each[agent].reset(restart) for agent, restart in restarts.items()]

    def close(self) -> None:
        for copy in self.each:
            copy.close()
