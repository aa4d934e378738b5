"""One step of Dreamer's recurrent state."""

import numpy as np

from trainers.export.graph import Graph, Value
from trainers.export.layers import emit
from trainers.networks.rssm import CLASSES, Dynamics


def emit_latent(dynamics: Dynamics, graph: Graph, memory: Value, encoded: Value) -> Value:
    """The posterior's mode, one-hot."""
    size = dynamics.code_size
    logits = emit(dynamics.posterior, graph, graph.concat([memory, encoded]))
    classes = graph.op(
        "ArgMax", graph.reshape(logits, -1, CLASSES, size // CLASSES), axis=1, keepdims=1
    )
    return graph.reshape(graph.one_hot(classes, np.arange(CLASSES)[None, :, None]), -1, size)


def emit_advance(
    dynamics: Dynamics, graph: Graph, memory: Value, code: Value, action: Value
) -> Value:
    inputs = [emit(dynamics.of_code, graph, code), emit(dynamics.of_action, graph, action), memory]
    gates, size = emit(dynamics.gates, graph, graph.concat(inputs)), dynamics.size
    reset, candidate, update = (graph.slice(gates, i * size, (i + 1) * size) for i in range(3))
    candidate = graph.op("Tanh", graph.op("Mul", graph.op("Sigmoid", reset), candidate))
    update_gate = graph.op("Sigmoid", graph.op("Sub", update, 1.0))
    return graph.op("Add", memory, graph.op("Mul", update_gate, graph.op("Sub", candidate, memory)))
