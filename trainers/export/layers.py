"""Each layer's forward pass in the operators that all of Unity's runtimes support."""

import math
from collections.abc import Sequence
from functools import singledispatch

import torch
from torch import Tensor, nn

from envs_api.errors import TiltyardError
from trainers.export.graph import Graph, Value
from trainers.networks.attention import (
    EMPTY_ROW_BELOW,
    ENTITY_WIDTH,
    HEADS,
    PADDING_SCORE,
    EntityEncoder,
    SelfAttention,
)
from trainers.networks.batch_norm import NormedStack
from trainers.networks.images import Residual
from trainers.networks.keypoints import KeypointEncoder, SpatialSoftmax
from trainers.networks.layers import Flatten, HyperDense, Standardize
from trainers.networks.memory import Memory
from trainers.networks.preprocessing import ImageNormalizer, Normalizer, Symlog


class NotExportableError(TiltyardError):
    pass


def emit(layer: nn.Module, graph: Graph, value: Value) -> Value:
    """Add a layer of one input to the graph, and return its output."""
    layer = layer.folded() if isinstance(layer, NormedStack) else layer
    # A subclass with a forward pass of its own would come out as its parent.
    owner = next(kind for kind in type(layer).__mro__ if "forward" in vars(kind))
    return _emit.dispatch(owner if owner in _emit.registry else object)(layer, graph, value)


@singledispatch
def _emit(layer: nn.Module, graph: Graph, value: Value) -> Value:
    raise NotExportableError(
        f"This layer cannot be exported for Unity: {type(layer).__name__}. An encoder can be if it "
        "is a Sequential of Conv2d, pooling, Flatten, Linear and plain activations. "
        "`tiltyard export --self-contained` takes others."
    )


@_emit.register
def _identity(layer: nn.Identity, graph: Graph, value: Value) -> Value:
    return value


@_emit.register
def _sequence(layers: nn.Sequential, graph: Graph, value: Value) -> Value:
    for layer in layers:
        value = emit(layer, graph, value)
    return value


@_emit.register
def _dense(layer: nn.Linear, graph: Graph, value: Value) -> Value:
    return _product(graph, value, layer.weight, layer.bias)


def _product(graph: Graph, value: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
    bias = torch.zeros(len(weight)) if bias is None else bias
    return graph.op("Gemm", value, weight, bias, alpha=1.0, beta=1.0, transB=1)


@_emit.register
def _swish(layer: nn.SiLU, graph: Graph, value: Value) -> Value:
    return graph.op("Mul", value, graph.op("Sigmoid", value))


@_emit.register
def _relu(layer: nn.ReLU, graph: Graph, value: Value) -> Value:
    return graph.op("Relu", value)


@_emit.register
def _leaky_relu(layer: nn.LeakyReLU, graph: Graph, value: Value) -> Value:
    return graph.op("LeakyRelu", value, alpha=layer.negative_slope)


@_emit.register
def _tanh(layer: nn.Tanh, graph: Graph, value: Value) -> Value:
    return graph.op("Tanh", value)


@_emit.register
def _elu(layer: nn.ELU, graph: Graph, value: Value) -> Value:
    positive = graph.op("Relu", value)
    negative = graph.op("Sub", graph.op("Exp", graph.op("Sub", value, positive)), 1.0)
    return graph.op(
        "Add", positive, negative if layer.alpha == 1 else graph.op("Mul", negative, layer.alpha)
    )


@_emit.register
def _convolution(layer: nn.Conv2d, graph: Graph, value: Value) -> Value:
    if layer.bias is None or isinstance(layer.padding, str) or layer.padding_mode != "zeros":
        raise NotExportableError(
            "To be exported, a Conv2d needs a bias and a stated padding of zeros."
        )
    geometry = {
        "kernel_shape": layer.kernel_size,
        "strides": layer.stride,
        "pads": layer.padding * 2,
        "dilations": layer.dilation,
    }
    return graph.op("Conv", value, layer.weight, layer.bias, group=layer.groups, **geometry)


@_emit.register
def _max_pool(layer: nn.MaxPool2d, graph: Graph, value: Value) -> Value:
    if layer.ceil_mode or layer.dilation != 1:
        return _emit.dispatch(object)(layer, graph, value)
    kernel, stride, padding = map(_pair, (layer.kernel_size, layer.stride, layer.padding))
    return graph.op("MaxPool", value, kernel_shape=kernel, strides=stride, pads=padding * 2)


@_emit.register
def _average_pool(layer: nn.AvgPool2d, graph: Graph, value: Value) -> Value:
    if layer.ceil_mode or layer.padding or layer.divisor_override:
        return _emit.dispatch(object)(layer, graph, value)
    kernel, stride = map(_pair, (layer.kernel_size, layer.stride))
    return graph.op("AveragePool", value, kernel_shape=kernel, strides=stride, pads=[0] * 4)


def _pair(size: int | tuple[int, ...]) -> list[int]:
    return list(size) if isinstance(size, tuple) else [size] * 2


@_emit.register
def _residual(layer: Residual, graph: Graph, value: Value) -> Value:
    return graph.op("Add", value, emit(layer.layers, graph, value))


@_emit.register
def _spatial_softmax(layer: SpatialSoftmax, graph: Graph, value: Value) -> Value:
    standard = emit(layer.standardize, graph, graph.reshape(value, -1, layer.cells))
    weights = graph.op("Softmax", graph.op("Mul", standard, layer.sharpness), axis=1)
    return graph.reshape(_product(graph, weights, layer.places), -1, layer.size)


@_emit.register
def _keypoints(layer: KeypointEncoder, graph: Graph, value: Value) -> Value:
    maps = emit(layer.first, graph, value)
    rest = graph.op("Mul", emit(layer.map, graph, maps), layer.map_weight)
    return emit(layer.dense, graph, graph.concat([emit(layer.keypoints, graph, maps), rest]))


@_emit.register
def _flatten(layer: Flatten, graph: Graph, value: Value) -> Value:
    return graph.reshape(value, -1, layer.size)


@_emit.register
def _flatten_any(layer: nn.Flatten, graph: Graph, value: Value) -> Value:
    if (layer.start_dim, layer.end_dim) != (1, -1):
        raise NotExportableError(
            "To be exported for Unity, a Flatten must join all axes but the first."
        )
    return graph.reshape(value, 0, -1)


@_emit.register
def _symlog(layer: Symlog, graph: Graph, value: Value) -> Value:
    above, below = (
        graph.op("Log", graph.op("Add", graph.op("Relu", side), 1.0))
        for side in (value, graph.op("Mul", value, -1.0))
    )
    return graph.op("Sub", above, below)


@_emit.register
def _normalizer(layer: Normalizer, graph: Graph, value: Value) -> Value:
    standard = graph.op("Mul", graph.op("Sub", value, layer.shift), layer.scale)
    return graph.op("Clip", standard, min=-layer.limit, max=layer.limit)


@_emit.register
def _image_normalizer(layer: ImageNormalizer, graph: Graph, value: Value) -> Value:
    return graph.op("Mul", graph.op("Sub", value, float(layer.shift)), float(layer.scale))


@_emit.register
def _standardize(layer: Standardize, graph: Graph, value: Value) -> Value:
    centred = graph.op("Sub", value, graph.op("ReduceMean", value, axes=[1]))
    variance = graph.op("ReduceMean", graph.op("Mul", centred, centred), axes=[1])
    return graph.op("Div", centred, graph.op("Sqrt", graph.op("Add", variance, layer.epsilon)))


def emit_hyper_dense(layer: HyperDense, graph: Graph, value: Value, goal: Value) -> Value:
    weights = graph.reshape(emit(layer.generate, graph, goal), -1, layer.inputs, layer.outputs)
    product = graph.op("MatMul", graph.op("Unsqueeze", value, axes=[1]), weights)
    return graph.op("Add", graph.op("Squeeze", product, axes=[1]), layer.bias)


def emit_memory(layer: Memory, graph: Graph, value: Value, memory: Value) -> tuple[Value, Value]:
    """One LSTM step. The memory is [batch, 1, size], coming in and going out."""

    def gates(name: str) -> torch.Tensor:
        input_gate, forget, cell, output = layer.lstm.get_parameter(name).chunk(4)
        return torch.cat([input_gate, output, forget, cell]).unsqueeze(0)  # ONNX's order

    state = graph.op("Transpose", memory, perm=[1, 0, 2])
    outputs, hidden, cell = graph.op_with_outputs(
        "LSTM",
        3,
        graph.op("Transpose", graph.reshape(value, -1, 1, layer.lstm.input_size), perm=[1, 0, 2]),
        gates("weight_ih_l0"),
        gates("weight_hh_l0"),
        torch.cat([gates("bias_ih_l0"), gates("bias_hh_l0")], dim=1),
        "",
        graph.slice(state, 0, layer.width, axis=2),
        graph.slice(state, layer.width, layer.size, axis=2),
        hidden_size=layer.width,
    )
    by_agent = graph.op("Transpose", graph.op("Squeeze", outputs, axes=[1]), perm=[1, 0, 2])
    next_memory = graph.op("Transpose", graph.concat([hidden, cell], axis=2), perm=[1, 0, 2])
    return graph.reshape(by_agent, -1, layer.width), next_memory


def emit_entities(
    layer: EntityEncoder,
    graph: Graph,
    sensors: Sequence[tuple[Value, tuple[int, ...]]],
    own: Value | None,
) -> Value:
    """`sensors` pairs each variable-length input with its shape."""
    own_embedding = None
    if layer.own is not None and own is not None:
        own_embedding = graph.reshape(emit(layer.own, graph, own), -1, 1, ENTITY_WIDTH)
    members, empty = [], []
    for embed, (rows, (count, features)) in zip(layer.embeddings, sensors, strict=True):
        squares = graph.op("ReduceSum", graph.op("Mul", rows, rows), axes=[2], keepdims=0)
        empty.append(graph.cast(graph.op("Less", squares, EMPTY_ROW_BELOW)))
        if own_embedding:
            rows = graph.concat([graph.concat([own_embedding] * count), rows], axis=2)
            features += ENTITY_WIDTH
        embedded = emit(embed, graph, graph.reshape(rows, -1, features))
        members.append(graph.reshape(embedded, -1, count, ENTITY_WIDTH))
    present = graph.one_minus(graph.concat(empty))
    total = sum(shape[0] for _, shape in sensors)
    return _emit_attention(layer.attention, graph, graph.concat(members), present, total)


def _emit_attention(
    layer: SelfAttention, graph: Graph, members: Value, present: Value, count: int
) -> Value:
    width = layer.width
    members = emit(layer.standardize, graph, graph.reshape(members, -1, width))

    def by_head(dense: nn.Linear) -> Value:
        split = graph.reshape(emit(dense, graph, members), -1, count, HEADS, width // HEADS)
        return graph.op("Transpose", split, perm=[0, 2, 1, 3])

    # Scaling between the key's two transposes stops old importers from fusing them wrongly.
    keys = graph.op("Div", by_head(layer.key), math.sqrt(width))
    scores = graph.op(
        "MatMul", by_head(layer.query), graph.op("Transpose", keys, perm=[0, 1, 3, 2])
    )
    scores = graph.masked(scores, graph.reshape(present, -1, 1, 1, count), PADDING_SCORE)
    attended = graph.op("MatMul", graph.op("Softmax", scores, axis=3), by_head(layer.value))
    attended = graph.reshape(graph.op("Transpose", attended, perm=[0, 2, 1, 3]), -1, width)
    mixed = emit(
        layer.standardize, graph, graph.op("Add", emit(layer.output, graph, attended), members)
    )
    real = graph.op(
        "Mul", graph.reshape(mixed, -1, count, width), graph.reshape(present, -1, count, 1)
    )
    number = graph.op("Add", graph.op("ReduceSum", present, axes=[1]), 1e-7)
    return graph.op("Div", graph.op("ReduceSum", real, axes=[1], keepdims=0), number)
