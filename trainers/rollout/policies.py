"""Things that can play: trained runs, ONNX models, scripted experts and Python functions."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import onnx

from envs_api.errors import TiltyardError
from envs_api.importing import import_named
from envs_api.scenes import SCENES
from envs_api.specs import BehaviorSpec, split_name
from envs_api.steps import Actions, Array, Steps, as_values
from trainers.engine.step import Compute
from trainers.experience import keys
from trainers.export.checking import as_barracuda_feeds
from trainers.export.contract import (
    MODEL_VERSION,
    PREVIOUS_INPUT,
    SELF_CONTAINED_KEY,
    constant_outputs,
    contract_problems,
    implied_spec,
)
from trainers.networks.actor import NEXT_MEMORY
from trainers.rollout.model_session import ModelSession
from trainers.rollout.policy import ActorPolicy, FunctionPolicy, Policy, PolicyMaker, RandomPolicy
from trainers.rollout.saved_actors import find_run, read_model, stored_actor
from trainers.storage.game_record import GameRecord

if TYPE_CHECKING:
    from trainers.rollout.self_contained_policy import SelfContainedPolicy


class OnnxPolicy:
    """Runs a model of version 3, ours or ML-Agents', as Unity would."""

    def __init__(
        self,
        path: Path,
        model: onnx.ModelProto | None = None,
        *,
        deterministic: bool,
        seed: int = 0,
    ) -> None:
        self.model = model = model or read_model(path)
        self.spec = implied_spec(self.model)
        constants = constant_outputs(self.model)
        if (version := constants.get("version_number", ["unknown"])[0]) != MODEL_VERSION:
            raise TiltyardError(
                f"{path} is an ML-Agents model of version {version}, and only version "
                f"{MODEL_VERSION} can be run. Export it again from ML-Agents 0.26 or later."
            )
        self._path, self.memory_size = path, sum(constants.get("memory_size", []))
        present = {output.name for output in self.model.graph.output}
        prefix = "deterministic_" if deterministic else ""
        kinds = {keys.CONTINUOUS: "continuous_actions", keys.DISCRETE: "discrete_actions"}
        self._outputs: dict[str, str] = {
            k: prefix + name for k, name in kinds.items() if name in present
        }
        if missing := set(self._outputs.values()) - present:
            raise TiltyardError(
                f"{path} has no {missing.pop()} output, and can only sample. Leave out "
                "--deterministic, or from Python pass deterministic=False."
            )
        if self.memory_size:
            self._outputs[NEXT_MEMORY] = "recurrent_out"
        self._session = ModelSession(model, path, seed)
        sensors = enumerate(self.spec.observations)
        self._swapped = [f"obs_{index}" for index, sensor in sensors if sensor.for_barracuda]
        self.reads_previous = PREVIOUS_INPUT in self._session.inputs

    def reseed(self, seed: int) -> None:
        self._session.reseed(seed)

    def fitted_to(self, behavior: str, spec: BehaviorSpec) -> "OnnxPolicy":
        if problems := contract_problems(self.model, spec, for_unity=False):
            raise TiltyardError(
                f"{self._path} does not fit '{split_name(behavior)[0]}': {'; '.join(problems)}."
            )
        if difference := self.spec.difference_from(spec):
            raise TiltyardError(
                f"{self._path} has {difference} as '{split_name(behavior)[0]}' has."
            )
        return self

    def __call__(
        self, steps: Steps, memory: Array, previous: Array | None = None
    ) -> Mapping[str, Array]:
        known: dict[str, Array | None] = {
            f"obs_{index}": as_values(values) for index, values in enumerate(steps.observations)
        }
        for name in self._swapped:
            known[name] = as_barracuda_feeds(np.asarray(known[name]))
        known |= {
            "action_masks": steps.action_mask.astype(np.float32),
            "recurrent_in": memory[:, None],
            PREVIOUS_INPUT: previous,
        }
        results = self._session.run(list(self._outputs.values()), known)
        columns = {
            k: r.reshape(len(steps), -1) for k, r in zip(self._outputs, results, strict=True)
        }
        if keys.DISCRETE in columns:
            columns[keys.DISCRETE] = columns[keys.DISCRETE].astype(np.int64)
        return columns


def model_policy(
    path: Path, *, deterministic: bool, seed: int = 0
) -> "OnnxPolicy | SelfContainedPolicy":
    model = read_model(path)
    GameRecord.of_model(model, path)  # so that one that is damaged, or too new, is named as such
    if not any(fact.key == SELF_CONTAINED_KEY for fact in model.metadata_props):
        return OnnxPolicy(path, model, deterministic=deterministic, seed=seed)

    from trainers.rollout.self_contained_policy import (
        SelfContainedPolicy,
    )  # Gymnasium is slow to import

    return SelfContainedPolicy(model, path, deterministic=deterministic, seed=seed)


def trained_policy(
    run: Path,
    behavior: str | None,
    spec: BehaviorSpec | None,
    *,
    deterministic: bool,
    imports: Collection[Any] = (),
) -> ActorPolicy:
    actor = stored_actor(run, behavior and split_name(behavior)[0], spec, imports)
    return ActorPolicy(actor, Compute(), deterministic=deterministic)


def expert_policy(behavior: str, spec: BehaviorSpec) -> Policy:
    for scene in SCENES.values():
        if scene.behavior == split_name(behavior)[0] and not spec.difference_from(scene.spec):
            return FunctionPolicy(scene().expert)
    raise TiltyardError(
        f"Only built-in scenes have a scripted expert, and '{behavior}' is not one."
    )


def callable_policy(name: str) -> Policy:
    """`module:function`, called with one agent's list of observations, and with its `action_mask`
    if it has a parameter of that name.

    It returns the continuous actions, from -1 to 1, followed by a choice for each branch.
    """
    function: Callable[..., Any] = import_named(name)
    takes_mask = "action_mask" in inspect.signature(function).parameters

    def choose(steps: Steps) -> Actions:
        spec = steps.spec.actions
        actions = Actions.zeros(spec, len(steps))
        for row in range(len(steps)):
            mask = {"action_mask": steps.action_mask[row]} if takes_mask else {}
            answer = function([sensor[row] for sensor in steps.observations], **mask)
            values = np.ravel(answer)
            fits = values.dtype.kind in "biuf" and len(values) == spec.continuous + len(
                spec.branches
            )
            choices = values[spec.continuous :]
            if not fits or not all(
                c in range(n) for c, n in zip(choices, spec.branches, strict=True)
            ):
                raise TiltyardError(f"{name} returned {answer!r}, but the agent has {spec}.")
            actions.continuous[row], actions.discrete[row] = (
                values[: spec.continuous].clip(-1, 1),
                choices,
            )
        return actions

    return FunctionPolicy(choose)


def policy_maker(
    source: str, results: Path, *, deterministic: bool, seed: int, imports: Collection[Any] = ()
) -> PolicyMaker:
    """`expert`, `random`, an .onnx file, a run's id, folder or checkpoint, or `module:function`."""
    if source == "expert":
        return expert_policy
    if source == "random" and not find_run(source, results):
        random = RandomPolicy(seed)
        return lambda behavior, spec: random
    if source.lower().endswith(".onnx"):
        return model_policy(Path(source), deterministic=deterministic, seed=seed).fitted_to
    if run := find_run(source, results):
        return cache(partial(trained_policy, run, deterministic=deterministic, imports=imports))
    if ":" in source:
        policy = callable_policy(source)
        return lambda behavior, spec: policy
    raise TiltyardError(
        f"There is no run '{source}' here or in {results}. Name a run, an .onnx file, "
        "module:function, expert or random."
    )
