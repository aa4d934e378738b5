"""An actor as the model that Unity loads."""

import onnx
from onnx import TensorProto
from torch import nn

from envs_api.errors import TiltyardError
from trainers.export.contract import MODEL_VERSION, contract_problems
from trainers.export.graph import Graph, Value
from trainers.export.layers import emit, emit_entities, emit_hyper_dense, emit_memory
from trainers.maths.distributions import FORBIDDEN_LOGIT
from trainers.networks.actor import LOG_STD_LIMITS, RAW_RANGE, Actor

_MAX_BYTES = 2**31 - 2**24  # what one protobuf message can hold, less a margin


def export_policy(actor: Actor) -> onnx.ModelProto:
    """Build the model, and check it against ONNX's rules and Unity's."""
    if (size := sum(parameter.nbytes for parameter in actor.parameters())) > _MAX_BYTES:
        raise TiltyardError(
            f"The policy is {size / 2**30:.1f} GiB, and an .onnx file for Unity holds 2. "
            "Lower hidden_units or the size of its images."
        )
    graph, spec = Graph(), actor.spec
    observations = [graph.input(f"obs_{i}", s.shape) for i, s in enumerate(spec.observations)]
    masks = graph.input("action_masks", [spec.actions.choices]) if spec.actions.branches else None
    graph.constant_output("version_number", [MODEL_VERSION])
    graph.constant_output("memory_size", [actor.memory_size])
    features, next_memory = _encode(actor, graph, observations), None
    if actor.body.memory is not None:
        memory = graph.input("recurrent_in", [1, actor.memory_size])
        features, next_memory = emit_memory(actor.body.memory, graph, features, memory)
    if actor.mean is not None:
        _continuous_outputs(actor, graph, features, emit(actor.mean, graph, features))
    if actor.logits is not None and masks:
        logits = graph.masked(emit(actor.logits, graph, features), masks, FORBIDDEN_LOGIT)
        _discrete_outputs(actor, graph, logits)
    if next_memory:
        graph.output("recurrent_out", next_memory, [1, actor.memory_size])
    model = graph.model()
    onnx.checker.check_model(model, full_check=True)
    if problems := contract_problems(model, spec):
        raise TiltyardError(f"Unity would refuse the exported model: {'; '.join(problems)}.")
    return model


def _encode(actor: Actor, graph: Graph, observations: list[Value]) -> Value:
    body, encoder = actor.body, actor.body.encoder
    encoded = {
        i: emit(
            encoder.encoders[i], graph, emit(actor.senses.normalizers[i], graph, observations[i])
        )
        for i in encoder.fixed
    }
    parts = [graph.concat(list(encoded.values()))] if encoded else []
    if encoder.entities is not None:
        sensors = [(observations[i], actor.spec.observations[i].shape) for i in encoder.variable]
        parts.append(emit_entities(encoder.entities, graph, sensors, parts[0] if parts else None))
    features = emit(body.dense, graph, graph.concat(parts))
    if body.hyper is None:
        return features
    goal = graph.concat([encoded[i] for i in encoder.goals])
    return emit(body.activation, graph, emit_hyper_dense(body.hyper, graph, features, goal))


def _continuous_outputs(actor: Actor, graph: Graph, features: Value, mean: Value) -> None:
    def in_game_units(raw: Value) -> Value:
        if actor.squashed:
            return graph.op("Tanh", raw)
        return graph.op("Div", graph.op("Clip", raw, min=-RAW_RANGE, max=RAW_RANGE), RAW_RANGE)

    assert actor.log_std is not None
    if isinstance(actor.log_std, nn.Linear):
        low, high = LOG_STD_LIMITS
        std = graph.op(
            "Exp", graph.op("Clip", emit(actor.log_std, graph, features), min=low, max=high)
        )
    else:
        std = graph.constant(actor.log_std.exp())
    noise = graph.op("Mul", graph.op("RandomNormalLike", mean, dtype=TensorProto.FLOAT), std)
    size = [actor.spec.actions.continuous]
    graph.output("continuous_actions", in_game_units(graph.op("Add", mean, noise)), size)
    graph.constant_output("continuous_action_output_shape", size)
    graph.output("deterministic_continuous_actions", in_game_units(mean), size)


def _discrete_outputs(actor: Actor, graph: Graph, logits: Value) -> None:
    actions, sampled, likeliest = actor.spec.actions, [], []
    for part in actions.branch_slices:
        branch = graph.slice(logits, part.start, part.stop)
        log_probs = graph.op("Log", graph.op("Softmax", branch, axis=1))
        sampled.append(graph.op("Multinomial", log_probs, dtype=TensorProto.INT64, sample_size=1))
        likeliest.append(graph.op("ArgMax", branch, axis=1, keepdims=1))
    size = [len(actions.branches)]
    graph.output("discrete_actions", graph.concat(sampled), size, integer=True)
    graph.constant_output("discrete_action_output_shape", [actions.branches])
    graph.output("deterministic_discrete_actions", graph.concat(likeliest), size, integer=True)
