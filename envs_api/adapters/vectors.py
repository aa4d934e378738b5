"""A Gymnasium `VectorEnv` as copies, in any autoreset mode."""

from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, utils

from envs_api.adapters.copies import Restarts
from envs_api.adapters.legacy_api import Env, numbers_in, step_results
from envs_api.adapters.spaces import MASK, Entry
from envs_api.errors import TiltyardError


def _info_of(infos: Any, agent: int) -> Any:
    """One sub-environment's info. The mask `_key` says which of them set `key`."""
    if not isinstance(infos, Mapping):
        is_column = isinstance(infos, np.ndarray | list | tuple) and len(infos) > agent
        return infos[agent] if is_column else None
    return {
        key: _info_of(column, agent)
        for key, column in infos.items()
        if not str(key).startswith("_") and (f"_{key}" not in infos or infos[f"_{key}"][agent])
    }


class InVector:
    def __init__(self, vector: VectorEnv[Any, Any, Any]) -> None:
        self._vector, self.first = vector, Env()
        self.first.observation_space = vector.single_observation_space
        self.first.action_space = vector.single_action_space
        # The metadata is often a class's own dictionary, which another vector may have changed.
        mode = getattr(vector.unwrapped, "autoreset_mode", None)
        self._mode = AutoresetMode(mode or vector.metadata.get("autoreset_mode", "NextStep"))
        self._latest: list[Entry] = []
        self._actions = dict.fromkeys(range(len(self)), vector.single_action_space.sample())
        self._ended: set[int] = set()
        self._has_masks = False
        with suppress(AttributeError, gymnasium.error.Error):
            self._has_masks = all(vector.unwrapped.call("has_wrapper_attr", "action_masks"))  # type: ignore[attr-defined]

    def __len__(self) -> int:
        return self._vector.num_envs

    def step(self, actions: Mapping[int, Any]) -> list[Entry]:
        space = self._vector.single_action_space
        self._actions |= actions  # a copy that is about to reset ignores its own
        empty: Any = utils.create_empty_array(space, len(self))
        batch = utils.concatenate(space, list(self._actions.values()), empty)
        observations, *outcomes, infos = step_results(self._vector.step(batch))
        if len(outcomes) != 3 or any(np.size(column) != len(self) for column in outcomes):
            raise TiltyardError(
                f"The vector environment's step() must return {len(self)} each of rewards, "
                "terminations and truncations."
            )
        self._latest, entries = self._entries(observations, infos), []
        for latest, reward, *flags in zip(self._latest, *map(np.ravel, outcomes), strict=True):
            entry = latest._replace(
                reward=float(reward), terminated=bool(flags[0]), truncated=bool(flags[1])
            )
            if any(flags):
                info = numbers_in(_info_of(infos.get("final_info", infos), entry.agent_id))
                entry = entry._replace(observation=self._final(entry, infos), info=info)
            entries.append(entry)
        self._ended = {entry.agent_id for entry in entries if entry.ends}
        return entries

    def reset(self, restarts: Restarts) -> list[Entry]:
        if any(values for _, values in restarts.values()):
            raise TiltyardError(
                "environment_parameters cannot reach a vector environment. Give the function that "
                "makes one environment, and num_envs."
            )
        seed, ended, self._ended = next(iter(restarts.values()))[0], self._ended, set()
        if seed is not None or restarts.keys() != ended:
            self._latest = self._entries(*self._vector.reset(seed=seed))
        elif self._mode is AutoresetMode.NEXT_STEP:
            return []
        elif self._mode is AutoresetMode.DISABLED:
            chosen = np.isin(np.arange(len(self)), list(restarts))
            self._latest = self._entries(*self._vector.reset(options={"reset_mask": chosen}))
        return [self._latest[agent] for agent in restarts]

    def close(self) -> None:
        self._vector.close()

    def _final(self, entry: Entry, infos: Mapping[str, Any]) -> Any:
        if (self._mode is AutoresetMode.SAME_STEP) != ("final_obs" in infos):
            raise TiltyardError(
                f"The vector environment's autoreset_mode is {self._mode.value}, but its info "
                "must hold final_obs under SameStep, and only then. Correct its metadata."
            )
        final = infos["final_obs"][entry.agent_id] if "final_obs" in infos else entry.observation
        return deepcopy(final)

    def _entries(self, observations: Any, infos: Mapping[str, Any]) -> list[Entry]:
        if not isinstance(infos, Mapping):
            raise TiltyardError(
                "The vector environment's info must be one dictionary. Leave out DictInfoToList."
            )
        masks, masked = infos.get(MASK), infos.get(f"_{MASK}", [MASK in infos] * len(self))
        if masks is None and self._has_masks:
            masks, masked = self._vector.unwrapped.call("action_masks"), [True] * len(self)  # type: ignore[attr-defined]
        each = utils.iterate(self._vector.observation_space, observations)
        return [
            Entry(agent, obs, {MASK: masks[agent]} if masks is not None and masked[agent] else {})
            for agent, obs in enumerate(each)
        ]
