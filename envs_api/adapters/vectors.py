"""A Gymnasium `VectorEnv` as the agents of one behavior, with no Python for each of them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from math import isnan
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from envs_api.adapters.arrays import as_array, device_of, sender_to
from envs_api.adapters.autoreset import Autoreset
from envs_api.adapters.copies import hidden_mask
from envs_api.adapters.foreign_vectors import OWN_REWARD
from envs_api.adapters.from_gymnasium import adapter_of
from envs_api.adapters.layers import MASK, Insight
from envs_api.adapters.legacy_api import rendered, step_results
from envs_api.adapters.options import SpaceOptions
from envs_api.adapters.running_statistics import RunningStatistics
from envs_api.adapters.vector_infos import (
    FINAL_OBSERVATION,
    is_listed,
    numbers_of,
    outcomes_of,
    set_by,
)
from envs_api.environment import Environment, Outcome
from envs_api.errors import TiltyardError
from envs_api.specs import full_name
from envs_api.steps import Actions, Array, Steps


class VectorEnvironment(Environment):
    """It may give arrays or tensors, and gets its actions as the same."""

    def __init__(
        self,
        behavior: str,
        vector: VectorEnv[Any, Any, Any],
        seed: int = 0,
        options: SpaceOptions | None = None,
    ) -> None:
        super().__init__()
        self._name, self.game, self._copies = full_name(behavior), vector, vector.num_envs
        options = options or SpaceOptions()
        self.statistics, self._insight = RunningStatistics([vector]), Insight(vector)
        self.statistics.restore(options.trained)
        self.adapter = adapter_of(behavior, vector, options)
        self._unused_seed: int | None = seed
        self._actions = Actions.zeros(self.adapter.spec.actions, self._copies)
        self._is_deciding = np.ones(self._copies, bool)
        self._scores, self._has_episode_info = np.zeros(self._copies), False
        self._has_mask_method = False
        with suppress(AttributeError, gymnasium.error.Error):
            self._has_mask_method = all(self._call("has_wrapper_attr", "action_masks"))

    def reset(self) -> dict[str, Steps]:
        if self.parameters.draw_all():
            raise TiltyardError(
                "environment_parameters cannot reach a vector environment. Give the function that "
                "makes one environment, and num_envs."
            )
        observations, infos = self.game.reset(seed=self._unused_seed)
        if self._unused_seed is not None:
            device = device_of(observations)
            self._send = sender_to(device)
            self._autoreset = Autoreset(self.game, gives_tensors=device is not None)
        self._unused_seed, self._scores[:], self._is_deciding[:] = None, 0, True
        self._latest = self._read(observations, infos)
        self._autoreset.restart(self._latest)
        return {self._name: self._latest}

    def step(self, actions: Mapping[str, Actions]) -> dict[str, Steps]:
        with self.adapting():
            if self._is_deciding.any():  # a copy that is about to reset ignores its action
                self._actions[self._is_deciding] = actions[self._name]
            batch = self.adapter.batched_actions(self._actions, self._send)
        observations, *outcomes, infos = step_results(self.game.step(batch))
        with self.adapting():
            return {self._name: self._report(observations, outcomes, infos)}

    def describe(self, behavior: str) -> dict[str, Any]:
        return self.adapter.describe() | {"statistics": self.statistics.state()}

    def picture(self, *, in_any_mode: bool = False) -> Any:
        frame = rendered(self.game, in_any_mode=in_any_mode)
        return frame[0] if isinstance(frame, tuple | list) else frame

    def close(self) -> None:
        self.game.close()

    def _report(self, observations: Any, outcomes: list[Any], infos: Any) -> Steps:
        columns = [as_array(column).ravel() for column in outcomes]
        if len(columns) != 3 or any(len(column) != self._copies for column in columns):
            raise TiltyardError(
                f"The vector environment's step() must return {self._copies} each of rewards, "
                "terminations and truncations."
            )
        terminated, truncated = (flags.astype(bool) for flags in columns[1:])
        before, ends, autoreset = self._latest, terminated | truncated, self._autoreset
        self._latest = latest = self._read(observations, infos)
        latest.reward = columns[0].astype(np.float32)
        stepped = replace(latest, terminated=terminated, truncated=truncated & ~terminated)
        own_rewards = as_array(infos.get(OWN_REWARD, self._insight.own_reward(columns[0]))).ravel()
        self._scores += own_rewards
        if self.is_playtest:
            going_on = np.flatnonzero(self._is_deciding & ~ends)
            self._note(numbers_of(infos, going_on, self._copies), going_on)
        self._is_deciding[:] = True
        endings = self._endings(stepped, before, infos) if ends.any() else None
        autoreset.check(stepped, own_rewards)
        if endings is None:
            return latest
        if autoreset.mode is AutoresetMode.NEXT_STEP:
            self._is_deciding = ~ends
            return Steps.concatenate([endings, latest[~ends]])
        if autoreset.mode is AutoresetMode.DISABLED:
            fresh = self._read(*self.game.reset(options={"reset_mask": self._send(ends.copy())}))
            for column, own in zip(latest.observations, fresh.observations, strict=True):
                column[ends] = own[ends]
            latest.action_mask[ends] = fresh.action_mask[ends]
        return Steps.concatenate([endings, replace(latest, reward=latest.reward * ~ends)])

    def _endings(self, stepped: Steps, before: Steps, infos: Mapping[str, Any]) -> Steps:
        endings = stepped[rows := np.flatnonzero(stepped.ends)]
        given = (key for key in FINAL_OBSERVATION if set_by(infos, key, self._copies)[rows].all())
        if key := next(given, None):  # so the copies have been reset, whatever was stated
            self._autoreset.mode = AutoresetMode.SAME_STEP
            endings.observations = self._final_observations(infos[key], rows)
        elif self._autoreset.mode is AutoresetMode.SAME_STEP:
            if not self._autoreset.is_simulator:
                raise TiltyardError(
                    "The vector environment's autoreset_mode is SameStep, but its info does not "
                    "hold each last observation as final_obs. Add that, or correct its metadata."
                )
            # A time limit then bootstraps from the observation before.
            endings.observations = before[rows].observations
        if self._autoreset.mode is AutoresetMode.SAME_STEP:  # the masks are the next episodes'
            endings.action_mask[:] = True
        self._note(numbers := outcomes_of(infos, rows, self._copies), rows)
        endings.score = self._take_scores(rows, numbers, is_normalized=OWN_REWARD in infos)
        return endings

    def _note(self, numbers: Mapping[str, Array], rows: Array) -> None:
        for name, values in numbers.items():
            pairs = zip(rows.tolist(), values.tolist(), strict=True)
            self.outcomes += (
                Outcome(name, v, (self._name, row)) for row, v in pairs if not isnan(v)
            )

    def _final_observations(self, given: Any, rows: Array) -> list[Array]:
        sensors = self.adapter.sensors
        if is_listed(given):
            return [sensor.column([given[row] for row in rows]) for sensor in sensors]
        columns = [sensor.batch_column(given) for sensor in sensors]
        return [column if len(column) == len(rows) else column[rows] for column in columns]

    def _take_scores(
        self, rows: Array, numbers: Mapping[str, Array], *, is_normalized: bool
    ) -> Array | None:
        """`RecordEpisodeStatistics` is all that can be seen of wrappers in other processes."""
        scores, self._scores[rows] = self._scores[rows], 0
        if self._insight.rescales_reward:
            return np.asarray(scores)
        self._has_episode_info |= "episode/r" in numbers
        if self._has_episode_info:
            return numbers.get("episode/r", np.full(len(rows), np.nan))
        return scores if is_normalized else None

    def _read(self, observations: Any, infos: Any) -> Steps:
        """A row for every copy, with no reward."""
        if not isinstance(infos, Mapping):
            raise TiltyardError(
                "The vector environment's info must be one dictionary. Leave out DictInfoToList."
            )
        masks, masked = None, np.ones(self._copies, bool)
        if infos.get(MASK) is not None:
            masks, masked = infos[MASK], set_by(infos, MASK, self._copies)
        elif self._has_mask_method:
            masks = list(self._call("action_masks"))
        elif not (isinstance(observations, Mapping) and MASK in observations):
            masks = hidden_mask(self._insight)
        return self.adapter.batch(observations, masks, masked)

    def _call(self, *arguments: Any) -> Any:
        return self.game.unwrapped.call(*arguments)  # type: ignore[attr-defined]
