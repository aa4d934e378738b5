"""Training and playing from Python."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from envs_api.adapters.spaces import Entry, SpaceAdapter
from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec, ImageLayout, ObservationSpec
from envs_api.steps import Actions, Array, Steps, as_values
from trainers.experiments.policies import OnnxPolicy, trained_policy
from trainers.export.contract import implied_spec
from trainers.rollout import policy as runtime_policy
from trainers.rollout.policy import Agents
from trainers.runtime.session import run_session
from trainers.settings.loading import load_settings

Config = str | PathLike[str] | Mapping[str, Any]


@dataclass(frozen=True)
class TrainingResult:
    folder: Path
    models: dict[str, Path]  # by behavior, as are the rest
    steps: dict[str, int]
    rewards: dict[str, float | None]  # the mean of the last 100 episodes


def train(
    *configs: Config,
    run_id: str | None = None,
    env: str | PathLike[str] | None = None,
    env_args: Sequence[str] | None = None,
    num_envs: int | None = None,
    seed: int | None = None,
    results_dir: str | PathLike[str] | None = None,
    resume: bool | None = None,
    force: bool | None = None,
    auto: bool = False,
    minutes: float | None = None,
    demos: str | PathLike[str] | None = None,
) -> TrainingResult:
    """As `learn` does. Each config is a YAML file or a mapping, and overrides those before it."""
    sections: dict[str, dict[str, Any]] = {
        "env_settings": {"env_path": env, "env_args": env_args, "num_envs": num_envs, "seed": seed},
        "checkpoint_settings": {
            "run_id": run_id,
            "results_dir": results_dir,
            "resume": resume,
            "force": force,
        },
    }
    flags = {name: {k: v for k, v in s.items() if v is not None} for name, s in sections.items()}
    sources = [config if isinstance(config, Mapping) else Path(config) for config in configs]
    shown = None if demos is None else fspath(demos)
    run = run_session(load_settings(sources, flags=flags, auto=auto, minutes=minutes, demos=shown))
    if run.interrupted:  # it is saved, and a loop over runs should not go on to the next
        raise KeyboardInterrupt
    folder, learners = run.settings.checkpoint_settings.folder, run.learners
    return TrainingResult(
        folder,
        {name: folder / f"{name}.onnx" for name in learners},
        {name: learner.step for name, learner in learners.items()},
        {name: learner.recent_reward for name, learner in learners.items()},
    )


class Policy:
    """Made by `load_policy`. It keeps the memory of each row from one call to the next."""

    def __init__(self, policy: runtime_policy.Policy, spec: BehaviorSpec) -> None:
        self.spec, self._policy, self._agents = spec, policy, Agents("The policy")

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

    def for_env(self, env: Any, *, image_layout: str = "auto") -> Callable[..., Any]:
        """`action = function(observation, info)` in the spaces of a Gymnasium environment."""
        adapter = SpaceAdapter(env.observation_space, env.action_space, ImageLayout(image_layout))
        if difference := adapter.spec.difference_from(self.spec):
            raise TiltyardError(f"The environment has {difference} as the policy has.")

        def act(observation: Any, info: dict[str, Any] | None = None, reward: float = 0.0) -> Any:
            steps = adapter.steps([Entry(0, observation, info or {}, reward)])
            return adapter.actions(self._decide(steps))[0]

        return act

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
    source: str | PathLike[str], behavior: str | None = None, *, deterministic: bool = True
) -> Policy:
    """From a run's folder, a checkpoint or an .onnx file, whether ours or ML-Agents'."""
    if (path := Path(source)).suffix.lower() == ".onnx":
        model = OnnxPolicy(path, deterministic=deterministic)
        return Policy(model, implied_spec(model.model))
    policy = trained_policy(path, behavior, None, deterministic=deterministic)
    return Policy(policy, policy.actor.spec)
