"""Encoders that `torch.onnx.export` writes, inside a model of ours. Unity cannot load those."""

import io
import warnings

import onnx
import torch
from onnx import compose, helper, version_converter
from torch import nn

from trainers.export.graph import Graph, Value
from trainers.export.layers import NotExportableError

_OPSET, _IR_VERSION = 17, 8


class TracedEncoders:
    """Each is first a gap in the graph, which is filled once that has the newer operators."""

    def __init__(self) -> None:
        self._gaps: dict[Value, tuple[Value, Value, onnx.GraphProto]] = {}  # by a marker's output

    def emit(self, encoder: nn.Module, shape: tuple[int, ...], graph: Graph, value: Value) -> Value:
        example, file = torch.zeros(2, *shape), io.BytesIO()
        try:
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(
                    *(encoder, (example,), file),  # type: ignore[arg-type]
                    input_names=["x"],
                    output_names=["y"],
                    dynamic_axes={"x": [0], "y": [0]},
                    opset_version=_OPSET,
                    dynamo=False,
                )
        except RuntimeError as error:
            raise NotExportableError(f"torch.onnx.export fails on its encoder: {error}") from error
        name = f"tiltyard/encoder_{len(self._gaps)}/"
        traced = compose.add_prefix_graph(onnx.load_model_from_string(file.getvalue()).graph, name)
        self._gaps[graph.op("Identity", value)] = value, name, traced
        return graph.input(f"{name}y", encoder(example).shape[1:])

    def fill(self, model: onnx.ModelProto) -> onnx.ModelProto:
        if not self._gaps:
            return model
        model = version_converter.convert_version(model, _OPSET)
        graph, nodes, model.ir_version = model.graph, [], _IR_VERSION
        for node in graph.node:
            if node.output[0] not in self._gaps:
                nodes.append(node)
                continue
            value, name, traced = self._gaps[node.output[0]]
            nodes += [helper.make_node("Identity", [value], [f"{name}x"]), *traced.node]
            graph.initializer.extend(traced.initializer)
            graph.input.remove(next(each for each in graph.input if each.name == f"{name}y"))
        filled = helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer)
        graph.CopyFrom(filled)
        return model
