"""The vector environments of EnvPool, SuperSuit and Stable-Baselines3, behind Gymnasium's API."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from envs_api.adapters.layers import MASK
from envs_api.adapters.legacy_api import Resetter, modern_space, step_results

OWN_REWARD = "own_reward"  # in an info, where the reward has been normalised


def is_foreign_vector(game: Any) -> bool:
    if isinstance(game, VectorEnv):
        return getattr(game, "single_observation_space", None) is None
    return hasattr(game, "step_async") or all(hasattr(game, n) for n in ("send", "recv", "__len__"))


class ForeignVector(VectorEnv[Any, Any, Any]):
    """They give one agent's spaces as their own, and most give a list of infos."""

    def __init__(self, venv: Any) -> None:
        self.venv, self.num_envs = venv, getattr(venv, "num_envs", None) or len(venv)
        self._reset = Resetter(venv)
        for role in ("observation_space", "action_space"):
            given = getattr(venv, f"single_{role}", None)
            space = modern_space(getattr(venv, role) if given is None else given, role)
            setattr(self, f"single_{role}", space)
            setattr(self, role, batch_space(space, self.num_envs))
        mode = AutoresetMode.NEXT_STEP if hasattr(venv, "recv") else AutoresetMode.SAME_STEP
        self.metadata = {"autoreset_mode": mode}
        self._has_mask_method = False
        with suppress(AttributeError):
            self._has_mask_method = venv.has_attr("action_masks")

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        # SuperSuit's for Stable-Baselines3 takes a seed, but only the vector inside it can use one.
        if seed is not None and type(self.venv).__name__ == "SB3VecEnvWrapper":
            returned = self.venv.venv.reset(seed=seed)
        else:
            returned = self._reset(seed, options)
        if isinstance(returned, tuple) and isinstance(returned[-1], Mapping | list):
            return returned[0], self._columns(returned[1])
        return returned, self._columns(getattr(self.venv, "reset_infos", ()))

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, *flags, given = step_results(self.venv.step(actions))
        infos, ends = self._columns(given), np.any(flags, axis=0)
        if len(flags) == 1:
            truncated = ends & np.array(infos.get("TimeLimit.truncated", False), bool)
            flags = [ends & ~truncated, truncated]
        for agent, info in enumerate(getattr(self.venv, "reset_infos", ())):
            if ends[agent] and MASK in infos and not self._has_mask_method:
                infos[MASK][agent], infos[f"_{MASK}"][agent] = info.get(MASK), MASK in info
        if hasattr(self.venv, "get_original_reward"):
            infos[OWN_REWARD] = self.venv.get_original_reward()
        return observations, rewards, flags[0], flags[1], infos

    def close_extras(self, **_: Any) -> None:
        getattr(self.venv, "close", bool)()

    def _columns(self, infos: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        columns: dict[str, Any] = dict(infos) if isinstance(infos, Mapping) else {}
        for agent, info in enumerate([] if isinstance(infos, Mapping) else infos):
            for key, value in info.items():
                columns.setdefault(key, [None] * self.num_envs)[agent] = value
                columns.setdefault(f"_{key}", [False] * self.num_envs)[agent] = True
        if self._has_mask_method:
            masks = self.venv.env_method("action_masks")
            columns |= {MASK: list(masks), f"_{MASK}": [True] * self.num_envs}
        return columns
