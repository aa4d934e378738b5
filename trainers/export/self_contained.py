"""A model for a Gymnasium environment that needs no code of ours around it."""

import json
import math
from collections.abc import Sequence

import numpy as np
import onnx

from envs_api.adapters.sensors import Sensor, branches
from envs_api.adapters.spaces import MASK, SpaceAdapter
from envs_api.errors import TiltyardError
from trainers.export.contract import SELF_CONTAINED_KEY
from trainers.export.graph import Graph, Value
from trainers.export.policy import emit_policy
from trainers.networks.actor import Actor

VERSION = 1
_OUR_NAMES = "action", "sampled_action", "recurrent_in", "recurrent_out"


def export_self_contained(
    actor: Actor, adapter: SpaceAdapter, wrappers: Sequence[str]
) -> onnx.ModelProto:
    """Inputs and outputs are batches of the spaces' own members, as the wrappers give them."""
    if difference := adapter.spec.difference_from(actor.spec):
        raise TiltyardError(f"The environment has {difference} as the policy has.")
    graph, choices = Graph(prefix="tiltyard/"), actor.spec.actions.choices
    observations = [_emit_observation(graph, sensor) for sensor in adapter.sensors]
    masks = None
    if choices:
        given = graph.input(MASK, [choices], np.int8) if adapter.is_masked else None
        masks = graph.cast(given) if given else graph.constant(np.ones((1, choices)))
    emit_policy(actor, graph, observations, masks)
    found = graph.take_outputs(but="recurrent_out")
    for name, kind in (("action", "deterministic_"), ("sampled_action", "")):
        actions = (found.get(f"{kind}{part}_actions", "") for part in ("continuous", "discrete"))
        _emit_action(graph, adapter, name, *actions)
    model = graph.model()
    metadata = {
        "version": VERSION,
        "units": "the environment's own",
        "observation_space": str(adapter.observation_space),
        "action_space": str(adapter.action_space),
        "wrappers": list(wrappers),
    }
    model.metadata_props.add(key=SELF_CONTAINED_KEY, value=json.dumps(metadata))
    onnx.checker.check_model(model, full_check=True)
    return model


def _emit_observation(graph: Graph, sensor: Sensor) -> Value:
    shape, spec = sensor.space.shape, sensor.spec
    name = f"observation.{spec.name}" if spec.name.split(".")[0] in _OUR_NAMES else spec.name
    value = graph.cast(graph.input(name, shape, sensor.space.dtype))
    if sensor.is_one_hot:
        value, parts = graph.reshape(value, -1, math.prod(shape)), []
        for column, (size, first) in enumerate(zip(*branches(sensor.space), strict=True)):
            choice = graph.slice(value, column, column + 1)
            parts.append(graph.one_hot(choice, first + np.arange(size)[None]))
        return graph.concat(parts)
    if sensor.channels_last:
        *outer, height, width, channels = range(len(shape) + 1)
        value = graph.op("Transpose", value, perm=[*outer, channels, height, width])
    value = graph.reshape(value, -1, *spec.shape)
    return graph.op("Div", value, 255.0) if spec.dtype == "uint8" else value


def _emit_action(
    graph: Graph, adapter: SpaceAdapter, name: str, continuous: Value, discrete: Value
) -> None:
    for path, space, columns, is_continuous, origin, unit in adapter.action_parts:
        source = continuous if is_continuous else graph.cast(discrete)
        value = graph.op(
            "Mul", graph.slice(source, columns.start, columns.stop), graph.constant(unit)
        )
        value = graph.op("Add", value, graph.constant(origin))
        if space.dtype.kind != "f":
            value = graph.op("Floor", graph.op("Add", value, 0.5))
        value = graph.reshape(value, -1, *space.shape)
        value = graph.cast(value, onnx.helper.np_dtype_to_tensor_dtype(space.dtype))
        graph.output(".".join(map(str, (name, *path))), value, space.shape, dtype=space.dtype)
