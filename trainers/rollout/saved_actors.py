"""Actors as runs have stored them, ours or ML-Agents'."""

import logging
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from envs_api.errors import TiltyardError, did_you_mean
from envs_api.specs import BehaviorSpec
from trainers.algorithms import ALGORITHMS
from trainers.algorithms.parts.restoring import restore_actor
from trainers.networks.actor import Actor
from trainers.settings.network import NetworkSettings
from trainers.settings.own_encoders import require_named
from trainers.settings.structure import Structurer
from trainers.storage.checkpoints import Checkpoint
from trainers.storage.game_record import GameRecord
from trainers.storage.layout import CONFIGURATION, EARLIER
from trainers.storage.mlagents_shapes import implied_network, possible_specs
from trainers.storage.restoring import require_branches, stored_weights
from trainers.storage.starting import (
    Start,
    checkpoint_of,
    load_checkpoint,
    stored_behaviors,
)

log = logging.getLogger(__name__)


def find_run(source: str | Path, results: Path) -> Path | None:
    """A run by its id, or any path that exists."""
    return next((path for path in (results / source, Path(source)) if path.exists()), None)


def run_around(source: Path) -> Path | None:
    source = source.resolve()
    places = (source, *source.parents[: 2 + (source.parent.name == EARLIER)])
    return next((place for place in places if (place / CONFIGURATION).is_file()), None)


def game_records(source: Path) -> list[GameRecord]:
    """Of a model or a checkpoint, or of each behavior of a run."""
    if source.suffix.lower() == ".onnx":
        return [GameRecord.of_model(read_model(source), source)]
    places = [source / name for name in stored_behaviors(source)] or [source]
    return list(filter(None, (GameRecord.of_checkpoint(load_checkpoint(each)) for each in places)))


def read_model(path: Path) -> onnx.ModelProto:
    try:
        return onnx.load_model_from_string(path.read_bytes())
    except DecodeError as error:
        raise TiltyardError(f"{path} is not an ONNX model.") from error


def checkpoint_in(source: Path, behavior: str | None) -> Path:
    """Within a run's folder, that of the behavior or of the only one. Of a model, its own."""
    if source.suffix.lower() == ".onnx":
        return checkpoint_of(source)
    if not (names := stored_behaviors(source)):
        return source
    if behavior is None and len(names) > 1:
        raise TiltyardError(f"{source} has the behaviors {', '.join(names)}. Name one.")
    if behavior is not None and behavior not in names:
        raise TiltyardError(
            f"{source} has no behavior '{behavior}'. {did_you_mean(behavior, names)}"
        )
    return source / (behavior or names[0])


def behavior_in(source: Path) -> str:
    """Of a checkpoint, or a behavior's folder. ML-Agents' checkpoints do not say."""
    folder = source if source.is_dir() else source.resolve().parent
    return str(load_checkpoint(source).state.get("behavior") or folder.name)


def stored_actor(
    source: Path,
    behavior: str | None,
    spec: BehaviorSpec | None = None,
    imports: Collection[Any] = (),
) -> Actor:
    """From a run's folder or one checkpoint. `spec` is the agent's, if there is a game."""
    checkpoint = load_checkpoint(checkpoint_in(source, behavior))
    state, path = checkpoint.state, checkpoint.path
    assert path
    if "spec" not in state:
        return _mlagents_actor(checkpoint, spec)
    stored = BehaviorSpec.from_json(state["spec"])
    if spec and (difference := stored.difference_from(spec)):
        raise TiltyardError(f"{path} was trained with {difference} as the agent has.")
    if state["trainer_type"] not in ALGORITHMS:
        raise TiltyardError(f"{path} needs the plug-in '{state['trainer_type']}'. Install it.")
    network = Structurer().structure(state["network_settings"], NetworkSettings)
    require_named(network.own_encoders, imports)
    return _restored(checkpoint, stored, network)


def _mlagents_actor(checkpoint: Checkpoint, spec: BehaviorSpec | None) -> Actor:
    network = implied_network(checkpoint)
    if spec:
        return _restored(checkpoint, spec, network)
    for candidate in possible_specs(checkpoint):
        with suppress(TiltyardError):
            return _restored(checkpoint, candidate, network)
    raise TiltyardError(
        f"{checkpoint.path} does not say what the agent observes, nor does a model beside it fit "
        "its weights. Add --env."
    )


def _restored(checkpoint: Checkpoint, spec: BehaviorSpec, network: NetworkSettings) -> Actor:
    require_branches(checkpoint, spec)
    actor = ALGORITHMS[checkpoint.state["trainer_type"]].make_actor(spec, network)
    restore_actor(actor, stored_weights(Start(checkpoint, resuming=True)))
    return actor
