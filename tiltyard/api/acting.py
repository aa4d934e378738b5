"""A trained policy in a user's own loop."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.typing import ArrayLike

from envs_api.adapters.copies import masks_of
from envs_api.adapters.factory import wrap
from envs_api.adapters.finding import is_registered
from envs_api.adapters.folding import bypass_folded
from envs_api.adapters.from_gymnasium import adapter_of
from envs_api.adapters.layers import MASK, Insight
from envs_api.adapters.options import Trained, Wrapper
from envs_api.adapters.running_statistics import RunningStatistics
from envs_api.adapters.spaces import Entry
from envs_api.adapters.wrapper_replay import WrapperReplay, fitted, missing_wrappers
from envs_api.errors import TiltyardError
from envs_api.importing import only_named
from envs_api.opening import is_python
from envs_api.specs import BehaviorSpec, ImageLayout, ObservationSpec
from envs_api.steps import Actions, Array, Steps, as_values
from trainers.rollout import policy as runtime_policy
from trainers.rollout.games import python_options
from trainers.rollout.policies import model_policy, trained_policy
from trainers.rollout.policy import Agents
from trainers.rollout.recorded_game import harmless_wrappers, recorded_settings
from trainers.rollout.saved_actors import checkpoint_in, game_records, run_around
from trainers.settings.run import EnvSettings
from trainers.storage.game_record import GameRecord, trained_on


class Policy:
    """Made by `load_policy`. It keeps the memory of each row from one call to the next."""

    def __init__(
        self,
        policy: runtime_policy.Policy,
        spec: BehaviorSpec,
        source: Path | None = None,
        imports: Collection[str] = (),
    ) -> None:
        self.spec, self._policy, self._agents = spec, policy, Agents("The policy")
        self._source, self._imports, self._resets = source, imports, 0

    def act(
        self,
        observations: Sequence[ArrayLike],
        action_mask: ArrayLike | None = None,
        reward: ArrayLike | None = None,
    ) -> Actions:
        """`observations` has an [agents, ...] array for each sensor. Bytes may be scaled to 0-1."""
        sensors = [np.asarray(values) for values in observations]
        wanted = [sensor.shape for sensor in self.spec.observations]
        if [s.shape[1:] for s in sensors] != wanted or len({len(s) for s in sensors}) > 1:
            raise TiltyardError(
                f"The policy takes a list of arrays with the shapes {wanted}, each with an axis of "
                f"agents in front, but was given {[s.shape for s in sensors]}."
            )
        values = list(map(_values, sensors, self.spec.observations))
        floats = replace(self.spec, observations=tuple(map(ObservationSpec, wanted)))
        ids, mask = (
            np.arange(len(sensors[0])),
            None if action_mask is None else np.array(action_mask),
        )
        return self._decide(Steps.of(floats, ids, values, action_mask=mask, reward=reward))

    def reset(self, rows: Sequence[int] | None = None) -> None:
        """Forget these agents' episodes, or those of all."""
        for row in [None] if rows is None else rows:
            self._agents.slots.release(row)
        self._resets += rows is None or 0 in rows

    def wrap(self, env: Any) -> Any:
        """A Gymnasium environment within the wrappers that the run had, and that it lacks."""
        for wrapper in self._missing_wrappers(env):
            env = wrap(env, wrapper)
        self._trained_in(env)
        return env

    def for_env(self, env: Any, *, image_layout: str = "auto") -> Callable[..., Any]:
        """`action = function(observation, info)` in the spaces of a Gymnasium environment."""
        recorded, replay = self._recorded, WrapperReplay(env, self._missing_wrappers(env))
        layout = recorded.image_layout if image_layout == "auto" else ImageLayout(image_layout)
        options = python_options(recorded).for_spaces(layout)
        adapter = adapter_of(
            "", replay.outer, options._replace(trained=self._trained_in(replay.outer))
        )
        outer_masks, inner_masks, resets = masks_of(replay.outer), masks_of(env), self._resets
        hidden = [tap for tap in Insight(env).taps if tap.observes_mask]
        if difference := adapter.spec.difference_from(self.spec):
            raise TiltyardError(f"The environment has {difference} as the policy has.")

        def act(observation: Any, info: dict[str, Any] | None = None, reward: float = 0.0) -> Any:
            nonlocal resets
            first, resets = resets != self._resets, self._resets
            info = {**(info or {}), **inner_masks(observation, info or {})}
            if hidden and info.get(MASK) is None and not isinstance(observation, Mapping):
                raise TiltyardError(f"A wrapper hides the {MASK}. Call for_env before env.reset().")
            observation, info = replay.observe(observation, reward, info, first=first)
            steps = adapter.steps([Entry(0, observation, outer_masks(observation, info), reward)])
            return replay.answer(adapter.actions(self._decide(steps))[0])

        return act

    @cached_property
    def _records(self) -> list[GameRecord]:
        return game_records(self._source) if self._source else []

    @cached_property
    def _recorded(self) -> EnvSettings:
        recorded = recorded_settings(self._records, self._source and run_around(self._source))
        return recorded if is_python(recorded.env_path) else EnvSettings()

    def _missing_wrappers(self, env: Any) -> Sequence[Wrapper]:
        missing = missing_wrappers(env, self._recorded.wrappers)
        with only_named(self._imports):  # which imports their modules
            harmless = harmless_wrappers(missing, self._imports)
        return python_options(attrs.evolve(self._recorded, wrappers=harmless)).wrappers

    def _trained_in(self, env: Any) -> Trained:
        """Also gives its normalisers their statistics, or bypasses what the model holds."""
        trained = fitted(trained_on(self._records, is_frozen=True), env)
        if trained.is_folded:
            bypass_folded(env, is_registered=is_registered(self._recorded.env_path or ""))
        RunningStatistics([env]).restore(trained)
        return trained

    def _decide(self, steps: Steps) -> Actions:
        if not len(steps):
            return Actions.zeros(self.spec.actions, 0)
        # Each row counts as a game of its own, so that it can be reset alone.
        return self._agents.decide(self._policy, steps.agent_id, steps).actions


def _values(given: Array, sensor: ObservationSpec) -> Array:
    if sensor.dtype == "uint8" and given.dtype.kind in "iu":  # bytes, if in a wider type
        return given / np.float32(255)
    if sensor.dtype == "uint8" and given.max(initial=0) > 1.001:
        raise TiltyardError(
            f"The sensor '{sensor.name}' takes bytes, or floats from 0 to 1, but was given floats "
            f"up to {given.max():g}. Pass the game's own uint8 array."
        )
    return as_values(given) if sensor.takes_pixels else given


def load_policy(
    source: str | PathLike[str],
    behavior: str | None = None,
    *,
    deterministic: bool = True,
    imports: Collection[str] = (),
) -> Policy:
    """From a run's folder, a checkpoint or an .onnx file, whether ours or ML-Agents'."""
    if (path := Path(source)).suffix.lower() == ".onnx":
        model = model_policy(path, deterministic=deterministic)
        return Policy(model, model.spec, path, imports)
    policy = trained_policy(path, behavior, None, deterministic=deterministic, imports=imports)
    return Policy(policy, policy.actor.spec, checkpoint_in(path, behavior), imports)
