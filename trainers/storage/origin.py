"""Where a model came from, as its metadata says."""

import json
import math
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

import onnx

from envs_api.errors import TiltyardError
from envs_api.parameters import Distribution, Sampler
from trainers.experience.scores import Score
from trainers.storage.checkpoints import Checkpoint

KEY, VERSION = "tiltyard.origin", 1


def stamp(
    model: onnx.ModelProto, checkpoint: Checkpoint, parameters: Mapping[str, Sampler], **more: Any
) -> onnx.ModelProto:
    """A best or an earlier checkpoint has its own score. The newest has that of the time."""
    state = checkpoint.state
    origin: dict[str, Any] = {
        "version": VERSION,
        "tiltyard": version("tiltyard"),
        "run": state.get("run_id"),
    }
    origin |= {key: state.get(key) for key in ("behavior", "trainer_type", "step")}
    if "snapshots" in state:  # whose rewards are against ever stronger opponents
        origin["score"] = {"elo": state["elo"]}
    elif stored := state.get("score") or state.get("evaluator", {}).get("newest"):
        score = Score(*stored)
        error = score.error if math.isfinite(score.error) else None
        origin["score"] = {"mean": score.mean, "standard_error": error}
        origin["score"] |= {"episodes": score.episodes, "step": score.step}
    if parameters:
        origin["parameters"] = {
            n: [s.distribution.value, *s.arguments] for n, s in parameters.items()
        }
    model.producer_version = origin["tiltyard"]
    origin.setdefault("score", None)
    model.metadata_props.add(key=KEY, value=json.dumps(origin | more))
    return model


def origin_of(model: onnx.ModelProto, source: object) -> dict[str, Any]:
    """Of a model that does not say, only what made it."""
    stated = next((fact.value for fact in model.metadata_props if fact.key == KEY), None)
    if stated is None:
        return {"producer": f"{model.producer_name} {model.producer_version}".strip() or None}
    try:
        origin = dict(json.loads(stated))
        is_newer = origin.pop("version") > VERSION
    except (KeyError, TypeError, ValueError) as error:
        raise _damaged(source) from error
    if is_newer:
        raise TiltyardError(f"{source} is from a newer Tiltyard. Upgrade Tiltyard.")
    return origin


def parameters_in(model: onnx.ModelProto, source: object) -> dict[str, Sampler]:
    """The environment parameters that its run had reached."""
    try:
        return {
            name: Sampler(Distribution(kind), tuple(map(float, values)), is_required=False)
            for name, (kind, *values) in origin_of(model, source).get("parameters", {}).items()
        }
    except (AttributeError, TypeError, ValueError) as error:
        raise _damaged(source) from error


def _damaged(source: object) -> TiltyardError:
    return TiltyardError(f"The metadata of {source} is damaged. Export it again.")
