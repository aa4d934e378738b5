"""Batched simulators in the manner of Isaac Lab, mjlab and rsl_rl, behind Gymnasium's API."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space

from envs_api.adapters.arrays import as_array
from envs_api.adapters.legacy_api import Resetter, modern_space, step_results
from envs_api.errors import TiltyardError


def is_simulator(game: Any) -> bool:
    """Whether it steps many agents at once, without being a `VectorEnv`."""
    if isinstance(game, VectorEnv) or not isinstance(count := _find(game, "num_envs"), int):
        return False
    single = _find(game, "single_observation_space")
    is_batched = single is not None and single != getattr(game, "observation_space", single)
    return count > 1 or is_batched or _is_rsl(game)


def _find(game: Any, name: str) -> Any:
    return getattr(game, name, getattr(getattr(game, "unwrapped", None), name, None))


def _is_rsl(game: Any) -> bool:
    return hasattr(game, "get_observations") and hasattr(game, "num_actions")


class Simulator(VectorEnv[Any, Any, Any]):
    """Where it declares no space for one agent, its first observations show it."""

    def __init__(self, game: Any) -> None:
        self.game, self.num_envs = game, _find(game, "num_envs")
        self._reset = Resetter(game)
        stated = (_find(game, "metadata") or {}).get("autoreset_mode")
        self.metadata = {"autoreset_mode": stated} if stated else {}
        self.render_mode = _find(game, "render_mode")
        observations, actions = (
            _find(game, f"single_{r}_space") for r in ("observation", "action")
        )
        if _is_rsl(game):
            observations, actions = None, _unbounded((game.num_actions,))
        if actions is None:
            raise TiltyardError(
                "The environment has num_envs, and so is taken for a batched simulator. Give it a "
                "single_action_space, which is that of one agent."
            )
        self.single_action_space = modern_space(actions, "single_action_space")
        self.single_observation_space = (
            _space_of(self.reset()[0])
            if observations is None
            else modern_space(observations, "single_observation_space")
        )
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """rsl_rl's interface has no reset, so without one the open episodes go on."""
        game = self.game
        returned: Any = self._reset(seed, options) if hasattr(game, "reset") else None
        returned = game.get_observations() if _is_rsl(game) else returned
        has_info = isinstance(returned, tuple) and isinstance(returned[-1], Mapping)
        observations, info = returned if has_info else (returned, {})
        return _with_critics(observations, info), info

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, *flags, info = step_results(self.game.step(actions))
        if len(flags) == 1:
            ends = as_array(flags[0]).astype(bool).ravel()
            truncated = ends & as_array(info.get("time_outs", False)).astype(bool).ravel()
            flags = [ends & ~truncated, truncated]
        return _with_critics(observations, info), rewards, flags[0], flags[1], info

    def render(self) -> Any:
        return self.game.render()

    def close_extras(self, **_: Any) -> None:
        getattr(self.game, "close", bool)()


def _with_critics(observations: Any, info: Mapping[str, Any]) -> Any:
    """Before version 3, rsl_rl had the critic's observations in its extras."""
    others = info.get("observations")
    if isinstance(observations, Mapping) or not (
        isinstance(others, Mapping) and "critic" in others
    ):
        return observations
    return {"policy": observations, "critic": others["critic"]}


def _space_of(batch: Any) -> spaces.Space[Any]:
    if isinstance(batch, Mapping):
        return spaces.Dict([(key, _space_of(part)) for key, part in batch.items()])
    values = as_array(batch)
    is_picture = values.dtype == np.uint8
    return (
        spaces.Box(0, 255, values.shape[1:], np.uint8)
        if is_picture
        else _unbounded(values.shape[1:])
    )


def _unbounded(shape: tuple[int, ...]) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, shape, np.float32)
