"""Making a self-contained model, in its game."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from envs_api.adapters import finding
from envs_api.adapters.folding import Folded, folded_layers
from envs_api.adapters.from_gymnasium import GymnasiumEnvironment
from envs_api.adapters.from_pettingzoo import PettingZooEnvironment
from envs_api.adapters.layers import Tap
from envs_api.adapters.running_statistics import is_vec_normalize
from envs_api.adapters.vectors import VectorEnvironment
from envs_api.errors import TiltyardError
from envs_api.opening import is_python
from envs_api.pool import LocalPool
from envs_api.steps import Actions, Steps
from trainers.engine.step import Compute
from trainers.experience import keys
from trainers.experience.previous import width
from trainers.experiments.playtester import Venue
from trainers.experiments.stored_games import open_as_recorded
from trainers.export.checking import require_agreement
from trainers.export.self_contained import export_self_contained
from trainers.networks.actor import Actor
from trainers.rollout.playing import play
from trainers.rollout.policy import ActorPolicy, RandomPolicy
from trainers.rollout.recorded_game import named_modules, recorded_settings
from trainers.rollout.saved_actors import behavior_in, game_records, run_around, stored_actor
from trainers.rollout.self_contained_policy import SelfContainedPolicy
from trainers.settings.run import EnvSettings
from trainers.storage.game_record import GameRecord

log = logging.getLogger(__name__)

_TRIAL_STEPS = 48


def self_contained_model(
    source: Path, venue: Venue, temperature: float | None = None
) -> onnx.ModelProto:
    """Of a checkpoint. It is checked against the policy, on some steps of random play."""
    launch, imports = venue.launch, venue.imports
    actor = stored_actor(source, None, imports=named_modules(launch.path, imports))
    records = game_records(source) or [GameRecord(behavior_in(source), actor.spec)]
    recorded = recorded_settings(records, run_around(source))
    if not is_python(path := launch.path or recorded.env_path):
        raise TiltyardError(
            "A self-contained model needs a Gymnasium or PettingZoo game. Name it with --env."
        )
    with open_as_recorded(source, launch, venue.game, imports, venue.env_object) as pool:
        assert isinstance(pool, LocalPool)
        environment, folded = pool.environments[0], Folded([], [], [])
        if isinstance(environment, GymnasiumEnvironment | VectorEnvironment):
            folded = folded_layers(
                environment.game, is_registered=finding.is_registered(path or "")
            )
        name = records[0].behavior if isinstance(environment, PettingZooEnvironment) else None
        steps, raw = _try_game(pool, name, folded)
        found = pool.describe(records[0].behavior)
        if isinstance(environment, GymnasiumEnvironment | VectorEnvironment):
            adapter = environment.adapter
        else:
            adapter = _shared_adapter(environment, records[0].behavior)
        found["mask"] = found["mask"] or records[0].found.get("mask")
        settings = recorded if is_python(recorded.env_path) else EnvSettings(env_path=path)
        record = replace(records[0], settings=settings, found=found)
        model = export_self_contained(actor, adapter, folded, record.to_json())
        _check(model, actor, adapter, folded, steps, raw)
        if temperature:
            actor.temperature = temperature
            model = export_self_contained(actor, adapter, folded, record.to_json())
    if folded.names:
        log.info("The model holds %s, so play it without.", " and ".join(folded.names))
    return model


def _shared_adapter(environment: Any, behavior: str) -> Any:
    if environment.registry.has_own_bounds(behavior):
        raise TiltyardError(
            f"The agents of '{behavior}' have different action bounds, which one self-contained "
            "model cannot hold. Give them the same, or use `load_policy`."
        )
    return environment.registry.adapter(behavior)


def _try_game(pool: LocalPool, behavior: str | None, folded: Folded) -> tuple[Steps, list[Any]]:
    """One agent's steps, and what the normaliser was given at each."""
    policy = RandomPolicy(0)
    unnormalized = _input_of(folded.observations[-1]) if folded.observations else None
    others = [layer for layer in folded.candidates if layer not in folded.actions]
    around = [(layer, Tap.on(layer), Tap.on(layer.env)) for layer in others]
    records = (r for r in play(pool, lambda *_: policy, behavior) if not r.steps.endings)
    steps, raw = [], []
    for record in islice((r for r in records if behavior or not r.agent.id), _TRIAL_STEPS):
        steps.append(record.steps)
        raw += [np.array(unnormalized())] if unnormalized else []
        for layer, outer, inner in around if not record.first else ():
            if not _are_equal(outer.action, inner.action):
                raise TiltyardError(
                    f"A self-contained model cannot hold the wrapper {type(layer).__name__}, which "
                    "changes actions in its step(). Make it an ActionWrapper, or use `for_env`."
                )
    return Steps.concatenate(steps), raw


def _input_of(normalizer: Any) -> Callable[[], Any]:
    """The first agent's latest."""
    if is_vec_normalize(normalizer):
        return lambda: normalizer.get_original_obs()[0]
    tap = Tap.on(normalizer.env)
    return lambda: tap.observation[0] if isinstance(normalizer, VectorEnv) else tap.observation


def _are_equal(first: Any, second: Any) -> bool:
    """Of two actions, whatever their number types."""
    if isinstance(first, Mapping | tuple) or isinstance(second, Mapping):
        return data_equivalence(first, second)
    return np.size(first) == np.size(second) and np.allclose(np.ravel(first), np.ravel(second))


def _check(
    model: onnx.ModelProto, actor: Actor, adapter: Any, folded: Folded, steps: Steps, raw: list[Any]
) -> None:
    rows, shipped = len(steps), SelfContainedPolicy(model, "The model", deterministic=True)
    memory = np.zeros((rows, actor.memory_size), np.float32)
    last = np.zeros((rows, width(actor.spec.actions)), np.float32)
    acted = ActorPolicy(actor, Compute(), deterministic=True)(steps, memory, last)
    taken = Actions.zeros(actor.spec.actions, rows)
    taken = Actions(
        acted.get(keys.CONTINUOUS, taken.continuous), acted.get(keys.DISCRETE, taken.discrete)
    )
    sent = [folded.send(member) for member in adapter.actions(taken)]
    wanted = shipped.actions.normalized(shipped.actions.flattened(sent))
    if raw:
        steps = replace(steps, observations=[adapter.sensors[0].column(raw)])
    got = shipped(steps, memory, last)
    require_agreement(got, {keys.CONTINUOUS: wanted.continuous, keys.DISCRETE: wanted.discrete})
