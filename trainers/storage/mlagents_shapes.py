"""Inferring network settings and a behavior spec from an ML-Agents checkpoint.

Its run may have been killed, overwritten or shared in part. So the weights decide, and the models
beside them supply only what weights cannot show, such as an image's size.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from trainers.export.contract import implied_spec
from trainers.settings.network import (
    Deviation,
    EncoderName,
    GoalConditioning,
    MemorySettings,
    NetworkSettings,
    VisualEncoder,
)
from trainers.storage.checkpoints import Checkpoint

_ENCODERS = {  # by the first layer's filters and kernel
    (16, 8): VisualEncoder.SIMPLE,
    (32, 8): VisualEncoder.NATURE_CNN,
    (35, 3): VisualEncoder.MATCH3,
    (16, 3): VisualEncoder.RESNET,
}


def _shapes(checkpoint: Checkpoint, pattern: str) -> list[tuple[int, ...]]:
    """The shapes of the actor's tensors that match, in the order of the pattern's number."""
    actor = checkpoint.part("algorithm.actor")
    found = [(m, t) for name, t in actor.items() if (m := re.fullmatch(pattern, name))]
    return [tuple(t.shape) for m, t in sorted(found, key=lambda f: [*map(int, f[0].groups())])]


def implied_network(checkpoint: Checkpoint) -> NetworkSettings:
    generated = _shapes(checkpoint, r"body\.hyper\.bias")
    layers = _shapes(checkpoint, r"body\.dense\.(\d+)\.weight") + generated
    images = _shapes(checkpoint, r"body\.encoder\.encoders\.(\d+)\.0\.weight")
    encoder = _ENCODERS.get((images[0][0], images[0][-1])) if images else None
    states = _shapes(checkpoint, r"body\.memory\.lstm\.weight_hh_l0")
    varies = _shapes(checkpoint, r"log_std\.weight")
    return NetworkSettings(
        normalize=bool(_shapes(checkpoint, r"senses\..*")),
        hidden_units=tuple(layer[0] for layer in layers) or 1,
        vis_encode_type=EncoderName(encoder or VisualEncoder.FULLY_CONNECTED),
        memory=MemorySettings(memory_size=2 * states[0][1]) if states else None,
        goal_conditioning_type=GoalConditioning.HYPER if generated else GoalConditioning.NONE,
        action_std=Deviation.STATE_DEPENDENT if varies else Deviation.FREE,
    )


def possible_specs(checkpoint: Checkpoint) -> Iterator[BehaviorSpec]:
    """Most likely first. Each has the checkpoint's actions, but may not fit its weights."""
    assert checkpoint.path
    continuous = sum(shape[0] for shape in _shapes(checkpoint, r"mean\.bias"))
    actions = ActionSpec(continuous, tuple(checkpoint.state["branches"]))
    for path in _models_beside(checkpoint.path.resolve(), checkpoint.state["step"]):
        with suppress(OSError, DecodeError, ValueError):
            spec = implied_spec(onnx.load_model_from_string(path.read_bytes()))
            if spec.actions == actions and spec.observations:
                yield spec
    if vectors := _shapes(checkpoint, r"senses\.normalizers\.(\d+)\.mean"):
        yield BehaviorSpec(tuple(map(ObservationSpec, vectors)), actions)


def _models_beside(checkpoint: Path, step: int) -> list[Path]:
    folder, name = checkpoint.parent, checkpoint.parent.name
    own = [checkpoint.with_suffix(".onnx"), folder / f"{name}-{step}.onnx"]
    others = filter(Path.is_file, [folder.parent / f"{name}.onnx", *folder.glob("*.onnx")])
    return own + sorted(others, key=lambda path: -path.stat().st_mtime)
