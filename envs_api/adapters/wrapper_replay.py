"""Giving a stored policy its wrappers, in an environment that the caller has made or steps."""

from collections.abc import Sequence
from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorActionWrapper, VectorObservationWrapper

from envs_api.adapters.factory import wrap
from envs_api.adapters.layers import (
    attributes,
    changing_layers,
    layers,
    sub_environments,
    whole_stack,
)
from envs_api.adapters.legacy_api import Env
from envs_api.adapters.options import Trained, Wrapper
from envs_api.errors import TiltyardError

_TRANSFORMS = (
    *(gymnasium.ActionWrapper, gymnasium.ObservationWrapper),
    *(VectorActionWrapper, VectorObservationWrapper),
)
_SAME_RANGE = "RescaleAction", "ClipAction"  # from -1 to 1 reaches the same bounds without them


def missing_wrappers(game: Any, wanted: Sequence[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
    """A `TimeLimit` counts only if we put it there, since `gymnasium.make` adds its own."""
    present = {vars(layer).get("tiltyard_wrapper") for layer in layers(game)}
    present |= {type(layer).__name__ for layer in layers(game)} - {"TimeLimit"}
    return tuple(w for w in wanted for name in w if not {name, name.rpartition(":")[2]} & present)


def inner_wrappers(game: Any) -> list[str]:
    """The classes that change observations or actions, and that the run does not list."""
    stack = [
        *changing_layers(game, whole=True),
        *changing_layers(next(iter(sub_environments(game)), None)),
    ]
    own = (layer for layer in stack if "tiltyard_wrapper" not in attributes(layer))
    return sorted(type(layer).__name__ for layer in own if isinstance(layer, _TRANSFORMS))


def fitted(trained: Trained, game: Any) -> Trained:
    """Refuses a game that lacks what the user's own code wrapped it in for training."""
    present = {
        type(layer).__name__
        for each in (game, *sub_environments(game)[:1])
        for layer in whole_stack(each)
    }
    if trained.inner_wrappers is None or trained.is_folded:
        return trained
    lacking = set(trained.inner_wrappers) - present
    if trained.is_frozen and (needed := sorted(lacking - set(_SAME_RANGE))):
        raise TiltyardError(
            f"The policy was trained within {', '.join(needed)}, which the game's own code applied "
            "and this one lacks. Make the game as training did."
        )
    is_same = not lacking and set(inner_wrappers(game)) & set(_SAME_RANGE) <= {
        *trained.inner_wrappers
    }
    return trained if is_same else trained.without_ranges()


class _ActionSentError(Exception):
    pass


class _StubEnv(Env):
    """Returns the pending transition, once. With none, it stops its wrappers at the action."""

    def __init__(self, game: Any) -> None:
        self.observation_space, self.action_space = game.observation_space, game.action_space
        self.spec, self.pending = getattr(game, "spec", None), list[tuple[Any, float, Any]]()
        self.received: Any = None
        self.stands_in_for = game

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.step(None)[::4]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.received = action
        if not self.pending:
            raise _ActionSentError
        observation, reward, info = self.pending.pop()
        return observation, reward, False, False, info


class WrapperReplay:
    """Passes each observation out through the wrappers, and each action back in.

    Wrappers do both in one `step`, between which the caller must have its turn. So an action goes
    through a copy of them, and the real ones take their step once its outcome is known.
    """

    def __init__(self, game: Any, wrappers: Sequence[Wrapper]) -> None:
        self._stub = _StubEnv(game)
        self._action = self._sent = None
        self.outer: Any = self._stub
        try:
            for wrapper in wrappers:
                self.outer = wrap(self.outer, wrapper)
        except (AttributeError, TiltyardError) as error:  # it needs more than the spaces
            raise _cannot_replay() from error

    def observe(
        self, observation: Any, reward: float, info: Any, *, first: bool
    ) -> tuple[Any, Any]:
        self._stub.pending[:] = [(observation, reward, info)]
        try:
            if first or self._action is None:
                return self.outer.reset()  # type: ignore[no-any-return]
            seen = self.outer.step(self._action)[::4]
        except _ActionSentError:
            raise _cannot_replay() from None
        if not data_equivalence(self._stub.received, self._sent):
            raise _cannot_replay()
        return seen

    def answer(self, action: Any) -> Any:
        self._action = self._sent = action
        if self.outer is self._stub:
            return action
        _ = self._stub.np_random  # so that the copy draws what the original will
        spaces = (
            getattr(layer, f"{role}_space")
            for layer in (*layers(self.outer), self._stub)
            for role in ("observation", "action")
        )
        try:
            trial = deepcopy(
                self.outer,
                {id(each): each for each in (*spaces, self._stub.spec, self._stub.stands_in_for)},
            )
        except TypeError as error:
            raise _cannot_replay() from error
        with suppress(_ActionSentError):
            trial.step(deepcopy(action))
        self._sent = trial.unwrapped.received
        return deepcopy(self._sent)


def _cannot_replay() -> TiltyardError:
    return TiltyardError(
        "The run's wrappers must step the game themselves. Play in `env = policy.wrap(env)`, and "
        "give that to for_env."
    )
