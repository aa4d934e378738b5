"""Copies of a Gymnasium environment that step together."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any, Protocol

from envs_api.adapters.legacy_api import Env, numbers_in
from envs_api.adapters.options import apply_parameters
from envs_api.adapters.spaces import MASK, Entry

#: For each copy that is to reset: its seed, if it needs one, and its parameters' values.
Restarts = Mapping[int, tuple[int | None, dict[str, float]]]


class Copies(Protocol):
    """A call that raises `NotReadyError` is to be made again, with the same arguments."""

    first: Env  # one to read the spaces from

    def __len__(self) -> int: ...

    def step(self, actions: Mapping[int, Any]) -> list[Entry]:
        """An entry for every copy, in order, given the actions of those that have asked."""

    def reset(self, restarts: Restarts) -> list[Entry]:
        """A copy that is left out begins with the next step."""

    def close(self) -> None: ...


def masks_of(game: Env) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    """From an info to one with just the mask: its own, or else that of MaskablePPO's method."""
    method = getattr(game, "action_masks", None)
    with suppress(AttributeError):
        method = game.get_wrapper_attr("action_masks")

    def mask_in(info: Mapping[str, Any]) -> dict[str, Any]:
        if MASK in info:
            return {MASK: info[MASK]}
        return {MASK: method()} if callable(method) else {}

    return mask_in


class Copy:
    """The same code steps an environment in this process and in a worker."""

    def __init__(self, game: Env, agent: int) -> None:
        self.game, self._agent, self._mask_in = game, agent, masks_of(game)

    def step(self, action: Any) -> Entry:
        observation, reward, terminated, truncated, info = self.game.step(action)
        if terminated or truncated:  # some environments write every observation into one array
            ending = float(reward), bool(terminated), bool(truncated)
            return Entry(self._agent, deepcopy(observation), numbers_in(info), *ending)
        return Entry(self._agent, observation, self._mask_in(info), float(reward))

    def reset(self, restart: tuple[int | None, dict[str, float]]) -> Entry:
        seed, values = restart
        observation, info = self.game.reset(seed=seed, options=apply_parameters(self.game, values))
        return Entry(self._agent, observation, self._mask_in(info))

    def close(self) -> None:
        self.game.close()


class InProcess:
    def __init__(self, games: Sequence[Env]) -> None:
        self.first = games[0]
        self._copies = [Copy(game, agent) for agent, game in enumerate(games)]

    def __len__(self) -> int:
        return len(self._copies)

    def step(self, actions: Mapping[int, Any]) -> list[Entry]:
        return [copy.step(actions[agent]) for agent, copy in enumerate(self._copies)]

    def reset(self, restarts: Restarts) -> list[Entry]:
        return [self._copies[agent].reset(restart) for agent, restart in restarts.items()]

    def close(self) -> None:
        for copy in self._copies:
            copy.close()
