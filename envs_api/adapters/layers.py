"""Looking inside a game's wrappers, whether a run lists them or its own code applies them."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv, VectorRewardWrapper, VectorWrapper

MASK = "action_mask"  # the conventional key, in an observation or in `info`

_PLAIN = "LegacyApiAdapter", "OrderEnforcing", "PassiveEnvChecker", "TimeLimit"
_SCORE_IS_INSIDE = "NormalizeReward", "RecordEpisodeStatistics", "Monitor"


def attributes(layer: Any) -> dict[str, Any]:
    """Its own, and not those that it forwards."""
    return getattr(layer, "__dict__", {})


def inside(layer: Any) -> Any:
    """What it wraps, or None."""
    is_gymnasiums = isinstance(layer, gymnasium.Wrapper | VectorWrapper)
    return layer.env if is_gymnasiums else attributes(layer).get("venv")


def layers(game: Any) -> list[Any]:
    """The wrappers, outermost first."""
    return [] if (inner := inside(game)) is None else [game, *layers(inner)]


def whole_stack(game: Any) -> list[Any]:
    """`layers`, and then those of an environment that the innermost only stands in for."""
    original = attributes(innermost(game)).get("stands_in_for")
    return layers(game) + layers(original)


def innermost(game: Any) -> Any:
    return inside(found[-1]) if (found := layers(game)) else game


def sub_environments(game: Any) -> list[Any]:
    """Those of a vector that are in this process."""
    return list(attributes(innermost(game)).get("envs", ())) if isinstance(game, VectorEnv) else []


def changing_layers(game: Any, *, whole: bool = False) -> list[Any]:
    """Gymnasium's kind of wrappers, less those that are known to pass everything on."""
    wrappers = (
        each
        for each in (whole_stack if whole else layers)(game)
        if isinstance(each, gymnasium.Wrapper | VectorWrapper)
    )
    return [each for each in wrappers if type(each).__name__ not in _PLAIN]


def space_of(game: Any, role: str) -> Any:
    """Of one agent. `role` is action or observation."""
    return getattr(game, "single_" * isinstance(game, VectorEnv) + f"{role}_space")


def reachable_actions(game: Any) -> Any:
    """The action space, with the bounds that `ClipAction` hides."""
    space = space_of(game, "action")
    for layer in (*whole_stack(game), *layers(next(iter(sub_environments(game)), None))):
        if type(layer).__name__ == "ClipAction" and space_of(layer, "action") == space:
            space = space_of(layer.env, "action")
    return space


class Tap:
    """Keeps what last went into an environment and came out, under whatever wraps it."""

    def __init__(self, game: Any) -> None:
        self.game, self._step, self._reset = game, game.step, game.reset
        game.step, game.reset = self.step, self.reset
        self.action: Any = None
        self.observation: Any = None
        self.info: Any = None
        self.resets, self._reward = 0, 0.0

    @classmethod
    def on(cls, game: Any) -> "Tap":
        present = getattr(attributes(game).get("step"), "__self__", None)
        return present if isinstance(present, cls) else cls(game)

    def step(self, action: Any) -> Any:
        self.action = copy.copy(action)
        self.observation, reward, *_, self.info = returned = self._step(action)
        self._reward = self._reward + reward
        return returned

    def reset(self, *arguments: Any, **keywords: Any) -> Any:
        self.observation, self.info = returned = self._reset(*arguments, **keywords)
        self.resets, self._reward = self.resets + 1, 0.0
        return returned

    def take_reward(self) -> Any:
        reward, self._reward = self._reward, 0.0
        return reward

    @property
    def observes_mask(self) -> bool:
        space = space_of(self.game, "observation")
        return isinstance(space, spaces.Dict) and MASK in space.spaces

    @property
    def mask(self) -> Any:
        holders = (each for each in (self.observation, self.info) if isinstance(each, Mapping))
        return next((each[MASK] for each in holders if MASK in each), None)


class Insight:
    """What a game's wrappers may hide: its mask, its own reward, and whether it really restarts.

    A reward that is clipped or rescaled is not the game's own. Any other wrapper may well define
    the task, and so counts as part of the game, unless `RecordEpisodeStatistics` is inside it.
    """

    def __init__(self, game: Any) -> None:
        self._actions, changing = reachable_actions(game), changing_layers(game)
        self.taps = [Tap.on(layer.env) for layer in changing]
        scored = [tap for layer, tap in zip(changing, self.taps, strict=True) if _rescales(layer)]
        self._scored = scored[-1] if scored else None

    @property
    def resets(self) -> int | None:
        return self.taps[-1].resets if self.taps else None

    @property
    def rescales_reward(self) -> bool:
        return self._scored is not None

    def own_reward(self, given: Any) -> Any:
        """Of the step that has just given this one."""
        return self._scored.take_reward() if self._scored else given

    def masks(self) -> Iterator[tuple[Any, bool]]:
        """Those inside, outermost first, and whether each is for the actions that are sent.

        One with more axes than the innermost has been stacked along with the observation.
        """
        found = [(mask, tap) for tap in self.taps if (mask := tap.mask) is not None]
        for mask, tap in found:
            if getattr(mask, "ndim", 0) <= max(getattr(found[-1][0], "ndim", 0), 1):
                yield mask, reachable_actions(tap.game) == self._actions


def _rescales(layer: Any) -> bool:
    if type(layer).__name__ in _SCORE_IS_INSIDE:
        return True
    if isinstance(layer, gymnasium.RewardWrapper | VectorRewardWrapper):
        with suppress(Exception):  # it needs more than a reward, and so is no mere rescaling
            trial: Any = copy.copy(layer)
            if isinstance(layer, VectorRewardWrapper):
                low, high = (trial.rewards(np.full(layer.num_envs, r))[0] for r in (-1.0, 1.0))
                return bool(low < high)
            return bool(trial.reward(-1.0) < trial.reward(1.0))
    return False
