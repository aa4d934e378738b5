"""A model for a Python environment that needs no code of ours around it."""

import json
import math
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from gymnasium import spaces

from envs_api.adapters.action_parts import ActionPart, ActionParts
from envs_api.adapters.folding import Folded
from envs_api.adapters.layers import MASK
from envs_api.adapters.sensors import Path, Sensor, branches
from envs_api.adapters.spaces import SpaceAdapter
from envs_api.errors import TiltyardError
from trainers.export.contract import GAME_KEY, SELF_CONTAINED_KEY
from trainers.export.graph import Graph, Value
from trainers.export.policy import emit_policy
from trainers.export.traced import TracedEncoders
from trainers.export.wrappers import MOST_CHOICES, cannot_hold, emit_normalization, emit_sending
from trainers.networks.actor import Actor

VERSION = 2
_OUR_NAMES = "action", "sampled_action", "recurrent_in", "recurrent_out"


def input_name(sensor: Sensor) -> str:
    name = sensor.spec.name
    return f"observation.{name}" if name.split(".")[0] in _OUR_NAMES else name


def output_name(kind: str, path: Path) -> str:
    return ".".join(map(str, (kind, *path)))


def export_self_contained(
    actor: Actor, adapter: SpaceAdapter, folded: Folded, record: dict[str, Any]
) -> onnx.ModelProto:
    """Inputs and outputs are batches of the spaces' own members, inside the `folded` wrappers."""
    if difference := adapter.spec.difference_from(actor.spec):
        raise TiltyardError(f"The environment has {difference} as the policy has.")
    graph, choices, traced = Graph(prefix="tiltyard/"), actor.spec.actions.choices, TracedEncoders()
    observations = {
        index: _emit_observation(graph, sensor, folded)
        for index, sensor in enumerate(adapter.sensors)
        if index not in actor.body.encoder.unseen
    }
    masks, sent = None, adapter.action_parts
    if folded.actions:
        if sent.parts[0].path or (record["mask"] and folded.action_space() != adapter.action_space):
            raise cannot_hold(folded.actions)
        sent = _sent(adapter, folded)
    if choices:
        given = graph.input(MASK, [choices], np.int8) if record["mask"] else None
        masks = graph.cast(given) if given else graph.constant(np.ones((1, choices)))
    emit_policy(actor, graph, observations, masks, traced)
    found = graph.take_outputs(but="recurrent_out")
    for name, kind in (("action", "deterministic_"), ("sampled_action", "")):
        for part in adapter.action_parts.parts:
            source = found[f"{kind}{'continuous' if part.is_continuous else 'discrete'}_actions"]
            _emit_action(graph, part, folded, name, source)
    model = traced.fill(graph.model())
    listed = (name for wrapper in record["env_settings"].get("wrappers", ()) for name in wrapper)
    metadata = {
        "version": VERSION,
        "units": "the environment's own",
        "observation_space": str(adapter.observation_space),
        "action_space": str(folded.action_space() if folded.actions else adapter.action_space),
        "wrappers": [name for name in listed if name not in folded.listed_names],
        "folded": folded.names,
    }
    record = record | {
        "spec": replace(adapter.spec, actions=sent.spec).to_json(),
        "actions": [part.describe() for part in sent.parts],
        "folded": folded.names,
    }
    record.pop("statistics", None)
    for key, value in ((SELF_CONTAINED_KEY, metadata), (GAME_KEY, record)):
        model.metadata_props.add(key=key, value=json.dumps(value))
    onnx.checker.check_model(model, full_check=True)
    return model


def _sent(adapter: SpaceAdapter, folded: Folded) -> ActionParts:
    """The actions that the game itself receives, over all that the policy can reach."""
    (part,), inner = adapter.action_parts.parts, folded.action_space()
    is_tabled = isinstance(part.space, spaces.Discrete) and part.space.n <= MOST_CHOICES
    if isinstance(inner, spaces.Dict | spaces.Tuple) or not (part.is_continuous or is_tabled):
        raise cannot_hold(folded.actions)
    if not isinstance(inner, spaces.Box):
        return ActionParts([((), inner)])
    if is_tabled:
        ends = part.space.start + np.arange(part.space.n)
    else:
        ends = np.reshape(part.describe()["range"], (2, *part.space.shape)).astype(part.space.dtype)
    reached = np.array([np.ravel(folded.send(end)) for end in ends], np.float64)
    low = np.where(inner.bounded_below, inner.low, np.inf).ravel()
    high = np.where(inner.bounded_above, inner.high, -np.inf).ravel()
    span = [np.minimum(low, reached.min(axis=0)), np.maximum(high, reached.max(axis=0))]
    return ActionParts([((), inner)], [{"path": (), "range": span}])


def _emit_observation(graph: Graph, sensor: Sensor, folded: Folded) -> Value:
    shape, spec = sensor.space.shape, sensor.spec
    value = graph.cast(graph.input(input_name(sensor), shape, sensor.space.dtype))
    if folded.observations:
        value = emit_normalization(graph, folded, value)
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


def _emit_action(graph: Graph, part: ActionPart, folded: Folded, kind: str, source: Value) -> None:
    path, space, columns, _, origin, unit = part
    value = graph.slice(graph.cast(source), columns.start, columns.stop)
    value = graph.op("Add", graph.op("Mul", value, graph.constant(unit)), graph.constant(origin))
    value = graph.reshape(value, -1, *space.shape)
    if folded.actions:
        value = emit_sending(graph, folded, space, (origin, unit), value)
        space = folded.action_space()
    if space.dtype.kind != "f":
        value = graph.op("Floor", graph.op("Add", value, 0.5))
    value = graph.reshape(value, -1, *space.shape)
    value = graph.cast(value, onnx.helper.np_dtype_to_tensor_dtype(space.dtype))
    graph.output(output_name(kind, path), value, space.shape, dtype=space.dtype)
