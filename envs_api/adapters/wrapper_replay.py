"""Applying a run's wrappers to an environment that the caller steps."""

from collections.abc import Sequence
from typing import Any

import gymnasium

from envs_api.adapters.factory import wrap
from envs_api.adapters.legacy_api import Env
from envs_api.adapters.options import Wrapper
from envs_api.errors import TiltyardError


def layers(game: Any) -> list[Any]:
    """The wrappers, outermost first."""
    return [game, *layers(game.env)] if isinstance(game, gymnasium.Wrapper) else []


def missing_wrappers(game: Any, wanted: Sequence[Wrapper]) -> list[Wrapper]:
    """A `TimeLimit` counts only if we put it there, since `gymnasium.make` adds its own."""
    present = {vars(layer).get("tiltyard_wrapper") for layer in layers(game)}
    present |= {type(layer).__name__ for layer in layers(game)} - {"TimeLimit"}
    return [w for w in wanted if not {w.name, w.name.rpartition(":")[2]} & present]


class _StubEnv(Env):
    """Returns the pending transition, once."""

    def __init__(self, game: Any) -> None:
        self.observation_space, self.action_space = game.observation_space, game.action_space
        self.spec, self.pending = getattr(game, "spec", None), list[tuple[Any, float, Any]]()

    def reset(self, **_: Any) -> tuple[Any, dict[str, Any]]:
        return self.step(None)[::4]

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.pending:
            raise _cannot_replay()
        observation, reward, info = self.pending.pop()
        return observation, reward, False, False, info


class WrapperReplay:
    """Passes each observation out through the wrappers, and each action back in."""

    def __init__(self, game: Any, wrappers: Sequence[Wrapper]) -> None:
        self._stub, self._action = _StubEnv(game), None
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
        if first or self._action is None:
            return self.outer.reset()  # type: ignore[no-any-return]
        return self.outer.step(self._action)[::4]

    def answer(self, action: Any) -> Any:
        self._action = action
        for layer in layers(self.outer):
            if isinstance(layer, gymnasium.ActionWrapper):
                action = layer.action(action)
        return action


def _cannot_replay() -> TiltyardError:
    return TiltyardError(
        "The run's wrappers must step the game themselves. Play in `env = policy.wrap(env)`, and "
        "give that to for_env."
    )
