"""What `tiltyard export` and `export` do."""

import logging
from pathlib import Path
from typing import Any

import onnx

from envs_api.errors import TiltyardError
from envs_api.files import refuse_to_overwrite, write_atomically
from envs_api.specs import BehaviorSpec
from envs_api.steps import Actions
from trainers.experiments.playtester import Venue
from trainers.experiments.skill import Difficulty, find_setting
from trainers.experiments.stored_games import parameters_of
from trainers.export.policy import export_policy
from trainers.rollout.playing import play
from trainers.rollout.policy import FunctionPolicy
from trainers.rollout.recorded_game import named_modules
from trainers.rollout.saved_actors import behavior_in, checkpoint_in, find_run, stored_actor
from trainers.storage.origin import stamp
from trainers.storage.starting import load_checkpoint

log = logging.getLogger(__name__)


def export(
    source: str | Path,
    out: Path | None,
    venue: Venue,
    behavior: str | None = None,
    difficulty: Difficulty | None = None,
    *,
    self_contained: bool = False,
    unity_package: int | None = None,
) -> onnx.ModelProto:
    if not (found := find_run(source, venue.results)):
        raise TiltyardError(f"There is no '{source}' here or in {venue.results}.")
    found = path = checkpoint_in(found, behavior)
    level = f"-skill-{difficulty.skill:g}" if difficulty else ""
    out = out or Path(f"{path.name if path.is_dir() else path.stem}{level}.onnx")
    refuse_to_overwrite(out)
    temperature, measured = None, dict[str, Any]()
    if difficulty and difficulty.skill < 1:
        path, temperature, measured = find_setting(path, difficulty, venue)
        log.info(
            "Its deterministic outputs sample too, so Deterministic Inference keeps its skill."
        )
    checkpoint = load_checkpoint(path)
    if self_contained:
        from trainers.experiments.self_contained import self_contained_model  # needs Gymnasium

        model = self_contained_model(path, venue, temperature)
    else:
        has_game = venue.launch.path and not (measured and "spec" in checkpoint.state)
        spec = _spec_in_game(found, venue) if has_game else None
        actor = stored_actor(path, None, spec, named_modules(venue.launch.path, venue.imports))
        if unity_package:
            actor.spec = actor.spec.in_package(barracuda=unity_package == 2)
        record, seen = checkpoint.state.get("game_record"), checkpoint.observations
        model = export_policy(actor, record, seen)
        if temperature:  # only now, since that one could be checked against the actor
            actor.temperature = temperature
            model = export_policy(actor, record, seen)
    out.parent.mkdir(parents=True, exist_ok=True)
    stamp(model, checkpoint, parameters_of(found), **measured)
    write_atomically(out, model.SerializeToString())
    log.info("Exported %s", out)
    return model


def _spec_in_game(source: Path, venue: Venue) -> BehaviorSpec:
    behavior = behavior_in(source)
    with venue.open(source) as tester:
        return next(play(tester.pool, lambda *_: FunctionPolicy(Actions.idle), behavior)).steps.spec
