"""An actor as the model that Unity loads."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from envs_api.errors import TiltyardError
from envs_api.steps import Array
from trainers.experience import previous
from trainers.export.checking import check_encoders, check_policy, trial_observations
from trainers.export.contract import (
    GAME_KEY,
    MODEL_VERSION,
    PREVIOUS_INPUT,
    SPEC_KEY,
    contract_problems,
)
from trainers.export.graph import Graph, Value
from trainers.export.heads import Outputs, continuous_actions, discrete_actions
from trainers.export.layers import emit, emit_entities, emit_hyper_dense, emit_memory
from trainers.export.rssm import emit_advance, emit_latent
from trainers.export.traced import TracedEncoders
from trainers.networks.actor import Actor
from trainers.networks.rssm import DreamerActor

_MAX_BYTES = 2**31 - 2**24  # what one protobuf message can hold, less a margin


def export_policy(
    actor: Actor, record: Mapping[str, Any] | None = None, seen: Sequence[Array] = ()
) -> onnx.ModelProto:
    """Build the model, and check it against ONNX's rules, Unity's, and what the actor does on the
    observations that it has `seen`. `record` is of its game.
    """
    if (size := sum(parameter.nbytes for parameter in actor.parameters())) > _MAX_BYTES:
        raise TiltyardError(
            f"The policy is {size / 2**30:.1f} GiB, and an .onnx file for Unity holds 2. "
            "Lower hidden_units or the size of its images."
        )
    graph, spec, trials = Graph(), actor.spec, trial_observations(actor, seen)
    check_encoders(actor, trials)
    observations = {i: graph.input(f"obs_{i}", s.shape) for i, s in enumerate(spec.observations)}
    for index, sensor in enumerate(spec.observations):
        if sensor.for_barracuda:  # which writes it flat into a tensor whose axes are swapped
            swapped = graph.op("Transpose", observations[index], perm=[0, 2, 1])
            observations[index] = graph.reshape(swapped, -1, *sensor.shape)
    masks = graph.input("action_masks", [spec.actions.choices]) if spec.actions.branches else None
    graph.constant_output("version_number", [MODEL_VERSION])
    graph.constant_output("memory_size", [actor.memory_size])
    emit_policy(actor, graph, observations, masks)
    model = graph.model()
    if record:
        model.metadata_props.add(key=GAME_KEY, value=json.dumps({**record, "spec": spec.to_json()}))
    elif any(s.takes_pixels != s.is_image or s.for_barracuda for s in spec.observations):
        model.metadata_props.add(key=SPEC_KEY, value=json.dumps(spec.to_json()))
    onnx.checker.check_model(model, full_check=True)
    if problems := contract_problems(model, spec, for_unity=not actor.senses.reads_previous):
        raise TiltyardError(f"Unity would refuse the exported model: {'; '.join(problems)}.")
    if not actor.temperature:  # with one, no output repeats
        check_policy(model, actor, trials)
    return model


def emit_policy(
    actor: Actor,
    graph: Graph,
    observations: Mapping[int, Value],
    masks: Value | None,
    traced: TracedEncoders | None = None,
) -> None:
    """Adds the outputs that Unity reads, and the memory's input."""
    features, size = _encode(actor, graph, observations, traced), actor.memory_size
    if not size:
        _emit_actions(actor, graph, features, masks)
    else:
        step = _step_dreamer if isinstance(actor, DreamerActor) else _step_lstm
        after = step(actor, graph, features, masks, graph.input("recurrent_in", [1, size]))
        graph.output("recurrent_out", after, [1, size])


def _encode(
    actor: Actor, graph: Graph, observations: Mapping[int, Value], traced: TracedEncoders | None
) -> Value:
    body, encoder = actor.body, actor.body.encoder
    # An empty sensor is not read, and unused nodes break onnxruntime before 1.27.
    normalized = {
        i: emit(actor.senses.normalizers[i], graph, observations[i])
        for i in sorted([*encoder.fixed, *encoder.variable])
    }
    encoded = {
        i: traced.emit(encoder.encoders[i], actor.spec.observations[i].shape, graph, normalized[i])
        if traced and i in encoder.custom
        else emit(encoder.encoders[i], graph, normalized[i])
        for i in encoder.fixed
    }
    parts = [graph.concat(list(encoded.values()))] if encoded else []
    if encoder.entities is not None:
        sensors = [(normalized[i], actor.spec.observations[i].shape) for i in encoder.variable]
        parts.append(emit_entities(encoder.entities, graph, sensors, parts[0] if parts else None))
    features = emit(body.dense, graph, graph.concat(parts))
    if body.hyper is None:
        return features
    goal = graph.concat([encoded[i] for i in encoder.goals])
    return emit(body.activation, graph, emit_hyper_dense(body.hyper, graph, features, goal))


def _step_lstm(
    actor: Actor, graph: Graph, features: Value, masks: Value | None, memory: Value
) -> Value:
    assert actor.body.memory is not None
    if read := actor.body.previous:
        column = graph.input(PREVIOUS_INPUT, [previous.width(actor.spec.actions)])
        features = graph.concat([features, graph.slice(column, read.start, read.stop)])
    features, memory = emit_memory(actor.body.memory, graph, features, memory)
    _emit_actions(actor, graph, features, masks)
    return memory


def _step_dreamer(
    actor: Actor, graph: Graph, encoded: Value, masks: Value | None, memory: Value
) -> Value:
    assert isinstance(actor, DreamerActor)
    memory = graph.reshape(memory, -1, actor.memory_size)
    code = emit_latent(actor.dynamics, graph, memory, encoded)
    features = emit(actor.trunk, graph, graph.concat([memory, code]))
    continuous, branches = _emit_actions(actor, graph, features, masks)
    sizes = zip(branches, actor.spec.actions.branches, strict=True)
    action = [continuous.deterministic] if continuous else []
    action += (graph.one_hot(branch.deterministic, np.arange(size)[None]) for branch, size in sizes)
    memory = emit_advance(actor.dynamics, graph, memory, code, graph.concat(action))
    return graph.reshape(memory, -1, 1, actor.memory_size)


def _emit_actions(
    actor: Actor, graph: Graph, features: Value, masks: Value | None
) -> tuple[Outputs | None, list[Outputs]]:
    actions, continuous, branches = actor.spec.actions, None, []
    if actions.continuous:
        continuous, size = continuous_actions(actor, graph, features), [actions.continuous]
        sampled = continuous.sampled
        if sampled == continuous.deterministic:  # Unity's importers need two values for two outputs
            sampled = graph.op("Clip", sampled, min=-1.0, max=1.0)
        graph.output("continuous_actions", sampled, size)
        graph.constant_output("continuous_action_output_shape", size)
        graph.output("deterministic_continuous_actions", continuous.deterministic, size)
    if masks:
        branches, size = discrete_actions(actor, graph, features, masks), [len(actions.branches)]
        sampled, deterministic = map(graph.concat, zip(*branches, strict=True))
        if all(branch.sampled == branch.deterministic for branch in branches):
            sampled = graph.cast(graph.cast(sampled), onnx.TensorProto.INT64)
        graph.output("discrete_actions", sampled, size, dtype=np.int64)
        graph.constant_output("discrete_action_output_shape", [actions.branches])
        graph.output("deterministic_discrete_actions", deterministic, size, dtype=np.int64)
    return continuous, branches
