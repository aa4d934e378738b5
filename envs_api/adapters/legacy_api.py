"""Old Gym and duck-typed environments behind the current Gymnasium API."""

import inspect
import reprlib
import warnings
from collections.abc import Mapping, Sized
from contextlib import suppress
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from envs_api.adapters.layers import MASK
from envs_api.errors import TiltyardError

Env = gymnasium.Env[Any, Any]

_PLAIN_RESULTS = float, bool, bool, dict  # after the observation. They need no checking


def numbers_in(info: Any, depth: int = 2) -> dict[str, float]:
    """The scalars in an episode's last info, such as `is_success`, by their paths."""
    numbers = {}
    for key, value in info.items() if depth and isinstance(info, Mapping) else ():
        if isinstance(value, int | float | np.generic | np.ndarray):
            if np.size(value) == 1 and np.asarray(value).dtype.kind in "biuf" and key != MASK:
                numbers[str(key)] = float(np.asarray(value).item())
        else:
            numbers |= {f"{key}/{k}": v for k, v in numbers_in(value, depth - 1).items()}
    return numbers


def render_modes_of(game: Any) -> list[str]:
    return list((getattr(game, "metadata", None) or {}).get("render_modes") or ())


def rendered(game: Any, *, in_any_mode: bool) -> Any:
    """What its `render()` gives, or None."""
    if not (hasattr(game, "render") and (in_any_mode or getattr(game, "render_mode", None))):
        return None
    with warnings.catch_warnings(action="ignore"), suppress(NotImplementedError):
        return game.render()
    return None


def modern_space(space: Any, role: str) -> spaces.Space[Any]:
    """The Gymnasium equivalent of a space. Old Gym's and mjlab's are recognised by class name."""
    if isinstance(space, spaces.Space):
        return space
    match type(space).__name__:
        case "Box":
            return spaces.Box(space.low, space.high, space.shape, space.dtype)
        case "Discrete":
            return spaces.Discrete(space.n, start=getattr(space, "start", 0))
        case "MultiDiscrete":
            return spaces.MultiDiscrete(space.nvec)
        case "MultiBinary":
            return spaces.MultiBinary(space.n)
        case "Tuple":
            return spaces.Tuple(modern_space(part, role) for part in space.spaces)
        case "Dict":
            return spaces.Dict([(key, modern_space(s, role)) for key, s in space.spaces.items()])
    raise TiltyardError(
        f"The environment's {role} is {reprlib.repr(space)}, and must be one of gymnasium.spaces."
    )


def one_number(value: Any, what: str) -> float:
    if type(value) in (float, bool, int):
        return float(value)
    if (array := np.asarray(value, object)).size != 1 or not isinstance(
        number := array.item(), int | float | np.number | np.bool_
    ):
        raise TiltyardError(f"The environment's {what} is {reprlib.repr(value)}, not one number.")
    return float(number)


def _reset_takes(game: Any, name: str) -> bool:
    """An old wrapper takes **kwargs, so the wrapped environment's signature decides."""
    taken = inspect.signature(game.reset).parameters
    if name in taken or not any(each.kind is each.VAR_KEYWORD for each in taken.values()):
        return name in taken
    inner = getattr(game, "__dict__", {}).get("env")
    return not hasattr(inner, "reset") or _reset_takes(inner, name)


class Resetter:
    """Calls a game's `reset` with whichever of a seed and options it takes. The old API has
    `seed()` instead.
    """

    def __init__(self, game: Any) -> None:
        self._game = game

    @cached_property
    def _taken(self) -> list[str]:
        """Finding them takes longer than many a reset does."""
        return [name for name in ("seed", "options") if _reset_takes(self._game, name)]

    def __call__(self, seed: int | None, options: Any) -> Any:
        game, given = self._game, {"seed": seed, "options": options}
        if "seed" not in self._taken and seed is not None and callable(getattr(game, "seed", None)):
            game.seed(seed)
        if options and "options" not in self._taken:
            raise TiltyardError(
                f"The environment has no attributes {list(options)}, and its reset() takes no "
                "options, so those environment_parameters cannot reach it. Add one or the other."
            )
        return game.reset(**{name: given[name] for name in self._taken})


def step_results(returned: Any) -> tuple[Any, ...]:
    if not isinstance(returned, tuple | list) or len(returned) not in (4, 5):
        raise TiltyardError(
            f"The environment's step() returned {reprlib.repr(returned)}. It must return the "
            "observation, reward, terminated, truncated and info."
        )
    return tuple(returned)


class LegacyApiAdapter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """It goes innermost, since other wrappers rely on the API. `game` need not be an `Env`."""

    def __init__(self, game: Any) -> None:
        if missing := [name for name in ("reset", "step") if not hasattr(game, name)]:
            raise TiltyardError(
                f"{reprlib.repr(game)} is not an environment: it has no {missing[0]}()."
            )
        super().__init__(game if isinstance(game, gymnasium.Env) else _DuckTypedEnv(game))
        self._game, self._reset = game, Resetter(game)
        for role in ("observation_space", "action_space"):
            setattr(self, role, modern_space(getattr(game, role, None), role))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        returned = self._reset(seed, options)
        if returned is None:
            raise TiltyardError("The environment's reset() must return an observation and info.")
        has_info = (
            isinstance(returned, tuple | list)
            and len(returned) == 2
            and isinstance(returned[1], Mapping | None)
            and not (
                isinstance(self.observation_space, spaces.Tuple)
                and self.observation_space.contains(returned)
            )
        )
        return (returned[0], returned[1] or {}) if has_info else (returned, {})

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        returned = self._game.step(action)
        if type(returned) is tuple and tuple(map(type, returned[1:])) == _PLAIN_RESULTS:
            return returned[0], returned[1], returned[2], returned[3], dict(returned[4])
        observation, reward, *flags, info = step_results(returned)
        if not isinstance(info, Mapping | None):
            raise TiltyardError(
                f"The environment's step() ends with {reprlib.repr(info)}. It must return the "
                "observation, reward, terminated, truncated and info, which is a dictionary."
            )
        info = dict(info or {})
        if isinstance(reward, Mapping) or (
            isinstance(reward, Sized) and np.size(np.asarray(reward, object)) > 1
        ):
            raise TiltyardError(
                f"The environment's reward is {reprlib.repr(reward)}, not one number. A game with "
                "several agents needs PettingZoo's API, and --env pettingzoo:MODULE. For several "
                "objectives, add a wrapper that sums them."
            )
        ended = [bool(one_number(flag, "terminated or truncated")) for flag in flags]
        if len(ended) == 1:  # the old API's `done`
            truncated = ended[0] and bool(info.get("TimeLimit.truncated"))
            ended = [ended[0] and not truncated, truncated]
        return observation, one_number(reward, "reward"), ended[0], ended[1], info

    def render(self) -> Any:
        taken = inspect.signature(self._game.render).parameters
        return self._game.render(mode=self.render_mode) if "mode" in taken else self._game.render()


class _DuckTypedEnv(Env):
    """Gives `Env`'s defaults to a class that does not derive from it."""

    def __init__(self, game: Any) -> None:
        self._game, self.render_mode = game, getattr(game, "render_mode", None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_game"), name)

    @property
    def spec(self) -> Any:  # type: ignore[override]
        return getattr(self.unwrapped, "spec", None)

    @property
    def unwrapped(self) -> Any:
        return getattr(self._game, "unwrapped", self._game)

    def close(self) -> None:
        getattr(self._game, "close", bool)()
