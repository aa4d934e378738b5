"""An .onnx model in onnxruntime, with random choices that a seed repeats."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx

from envs_api.errors import TiltyardError
from envs_api.steps import Array
from trainers.export.checking import open_session

_RANDOM_OPERATORS = "Multinomial", "Random"  # how their names begin
_SEEDS = 2**24  # which a node holds as a float


class ModelSession:
    def __init__(self, model: onnx.ModelProto, source: object, seed: int) -> None:
        self._model, self._source, self._seeds = copy.deepcopy(model), source, []
        for node in self._model.graph.node:
            if node.op_type.startswith(_RANDOM_OPERATORS):
                stated = next((each for each in node.attribute if each.name == "seed"), None)
                self._seeds.append(stated or node.attribute.add(name="seed", type="FLOAT"))
        self._open(seed)
        self.inputs = {each.name: each.shape for each in self._session.get_inputs()}

    def reseed(self, seed: int) -> None:
        if self._seeds:
            self._open(seed)

    def run(self, outputs: list[str], known: Mapping[str, Any]) -> list[Array]:
        if unknown := [name for name in self.inputs if name not in known]:
            raise TiltyardError(
                f"{self._source} has the input '{unknown[0]}', which no agent gives."
            )
        with self._explaining():
            return list(self._session.run(outputs, {name: known[name] for name in self.inputs}))

    def _open(self, seed: int) -> None:
        """onnxruntime's own seeds for two nodes differ by one, which makes their draws alike."""
        random = np.random.default_rng(seed)
        for attribute in self._seeds:
            attribute.f = float(random.integers(1, _SEEDS))
        with self._explaining():
            self._session = open_session(self._model)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # onnxruntime's errors share no other class
            reason = " ".join(str(error).rpartition(" : ")[2].split())
            raise TiltyardError(
                f"onnxruntime cannot run {self._source}: {reason} Export it again from its run, "
                "or upgrade onnxruntime."
            ) from error
