"""Writing an opset-9 ONNX graph one operator at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

OPSET, IR_VERSION = 9, 4

Value = str  # the name of a tensor in the graph
Operand = Value | Tensor | float


def _batch_of(name: str, shape: Sequence[int], dtype: DTypeLike) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


class Graph:
    def __init__(self, prefix: str = "") -> None:
        """`prefix` keeps the names of its own values apart from any that a user chose."""
        self._prefix = prefix
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, shape: Sequence[int], dtype: DTypeLike = np.float32) -> Value:
        """With the batch axis in front of `shape`."""
        self._inputs.append(_batch_of(name, shape, dtype))
        return name

    def output(
        self, name: str, value: Value, shape: Sequence[int], *, dtype: DTypeLike = np.float32
    ) -> None:
        self._nodes.append(helper.make_node("Identity", [value], [name]))
        self._outputs.append(_batch_of(name, shape, dtype))

    def take_outputs(self, but: str) -> dict[str, Value]:
        """Remove every output except `but`, and return their values for further nodes."""
        names = {output.name for output in self._outputs} - {but}
        self._outputs = [output for output in self._outputs if output.name == but]
        taken = {node.output[0]: node.input[0] for node in self._nodes if node.output[0] in names}
        self._nodes = [node for node in self._nodes if node.output[0] not in names]
        used = {value for node in self._nodes for value in node.input}
        self._constants = [c for c in self._constants if c.name in used]
        self._prefix += "then/"  # since names are numbered by how many there are
        return taken

    def constant_output(self, name: str, values: Any) -> None:
        """An initializer behind an Identity: the one form that every Unity runtime can read."""
        array = np.asarray(values, np.float32)
        self._nodes.append(
            helper.make_node("Identity", [self.constant(array, f"{name}.1")], [name])
        )
        self._outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, array.shape))

    def constant(self, values: Any, name: str | None = None, dtype: type = np.float32) -> Value:
        values = values.detach().cpu().numpy() if isinstance(values, Tensor) else values
        name = name or f"{self._prefix}constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def op(self, kind: str, *operands: Operand, **attributes: Any) -> Value:
        return self.op_with_outputs(kind, 1, *operands, **attributes)[0]

    def op_with_outputs(
        self, kind: str, count: int, *operands: Operand, **attributes: Any
    ) -> list[Value]:
        inputs = [o if isinstance(o, str) else self.constant(o) for o in operands]
        name = f"{self._prefix}{kind}_{len(self._nodes)}"
        outputs = [f"{name}_{index}" for index in range(count)]
        self._nodes.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        return outputs

    def concat(self, values: Sequence[Value], axis: int = 1) -> Value:
        return values[0] if len(values) == 1 else self.op("Concat", *values, axis=axis)

    def reshape(self, value: Value, *shape: int) -> Value:
        return self.op("Reshape", value, self.constant(shape, dtype=np.int64))

    def slice(self, value: Value, start: int, stop: int, axis: int = 1) -> Value:
        return self.op("Slice", value, starts=[start], ends=[stop], axes=[axis])

    def cast(self, value: Value, to: int = TensorProto.FLOAT) -> Value:
        return self.op("Cast", value, to=to)

    def one_minus(self, value: Value) -> Value:
        return self.op("Add", self.op("Mul", value, -1.0), 1.0)

    def masked(self, values: Value, keep: Value, otherwise: float) -> Value:
        """`values` where `keep` is 1, and `otherwise` where it is 0."""
        dropped = self.one_minus(keep)
        return self.op("Add", self.op("Mul", values, keep), self.op("Mul", dropped, otherwise))

    def one_hot(self, choice: Value, positions: Any) -> Value:
        """1 where an integer equals `positions`, against which it is broadcast, and otherwise 0."""
        gap = self.op("Sub", self.cast(choice), self.constant(positions))
        return self.cast(self.op("Less", self.op("Mul", gap, gap), 0.5))

    def model(self) -> onnx.ModelProto:
        graph = helper.make_graph(
            self._nodes, "policy", self._inputs, self._outputs, self._constants
        )
        return helper.make_model(
            graph,
            producer_name="tiltyard",
            ir_version=IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
