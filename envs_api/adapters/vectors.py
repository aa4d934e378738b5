"""A Gymnasium `VectorEnv` as copies, in any autoreset mode."""

import math
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, utils

from envs_api.adapters.autoreset import NextStepCheck
from envs_api.adapters.copies import Restarts, hidden_mask
from envs_api.adapters.foreign_vectors import OWN_REWARD, ForeignVector
from envs_api.adapters.layers import MASK, Insight
from envs_api.adapters.legacy_api import numbers_in, step_results
from envs_api.adapters.spaces import Entry
from envs_api.errors import TiltyardError

_FINAL_OBSERVATION = "final_obs", "final_observation", "terminal_observation"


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
        self._vector = self.first = vector
        self.games, self._insight = [vector], Insight(vector)
        # The metadata is often a class's own dictionary, which another vector may have changed.
        mode = getattr(vector.unwrapped, "autoreset_mode", None)
        self._mode = AutoresetMode(mode or vector.metadata.get("autoreset_mode", "NextStep"))
        is_certain = mode or isinstance(vector.unwrapped, ForeignVector)
        self._check = None if is_certain else NextStepCheck(vector.single_observation_space)
        self._scores, self._has_episode_info = np.zeros(len(self)), False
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
        own_rewards = np.ravel(infos.get(OWN_REWARD, self._insight.own_reward(outcomes[0])))
        self._scores += own_rewards
        for latest, reward, *flags in zip(self._latest, *map(np.ravel, outcomes), strict=True):
            entry = latest._replace(
                reward=float(reward), terminated=bool(flags[0]), truncated=bool(flags[1])
            )
            if any(flags):
                info = numbers_in(_info_of(infos.get("final_info", infos), entry.agent_id))
                entry = entry._replace(
                    observation=self._final(entry, infos),
                    info=info,
                    score=self._score(entry.agent_id, info, OWN_REWARD in infos),
                )
            entries.append(entry)
        if self._check and self._mode is AutoresetMode.NEXT_STEP:
            self._check.watch(entries, own_rewards)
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
            self._scores[:] = 0
            if self._check:
                self._check.restart(self._latest)
        elif self._mode is AutoresetMode.NEXT_STEP:
            return []
        elif self._mode is AutoresetMode.DISABLED:
            chosen = np.isin(np.arange(len(self)), list(restarts))
            self._latest = self._entries(*self._vector.reset(options={"reset_mask": chosen}))
        return [self._latest[agent] for agent in restarts]

    def close(self) -> None:
        self._vector.close()

    def _final(self, entry: Entry, infos: Mapping[str, Any]) -> Any:
        """One that is given apart shows that the copy has been reset, whatever was stated."""
        finals = (_info_of(infos.get(key), entry.agent_id) for key in _FINAL_OBSERVATION)
        if (final := next((each for each in finals if each is not None), None)) is not None:
            self._mode = AutoresetMode.SAME_STEP
        elif self._mode is AutoresetMode.SAME_STEP:
            raise TiltyardError(
                "The vector environment's autoreset_mode is SameStep, but its info does not hold "
                "each last observation as final_obs. Add that, or correct its metadata."
            )
        return deepcopy(entry.observation if final is None else final)

    def _score(self, agent: int, info: Mapping[str, float], is_normalized: bool) -> float | None:
        """`RecordEpisodeStatistics` is all that can be seen of wrappers in other processes."""
        score, self._scores[agent] = float(self._scores[agent]), 0
        if self._insight.rescales_reward:
            return score
        self._has_episode_info |= "episode/r" in info
        if self._has_episode_info:
            return info.get("episode/r", math.nan)
        return score if is_normalized else None

    def _entries(self, observations: Any, infos: Mapping[str, Any]) -> list[Entry]:
        if not isinstance(infos, Mapping):
            raise TiltyardError(
                "The vector environment's info must be one dictionary. Leave out DictInfoToList."
            )
        masks, masked = infos.get(MASK), infos.get(f"_{MASK}", [MASK in infos] * len(self))
        if masks is None and self._has_masks:
            masks, masked = self._vector.unwrapped.call("action_masks"), [True] * len(self)  # type: ignore[attr-defined]
        is_observed = isinstance(observations, Mapping) and MASK in observations
        if masks is None and not is_observed:
            masks, masked = hidden_mask(self._insight), [True] * len(self)
        each = utils.iterate(self._vector.observation_space, observations)
        return [
            Entry(agent, obs, {MASK: masks[agent]} if masks is not None and masked[agent] else {})
            for agent, obs in enumerate(each)
        ]
