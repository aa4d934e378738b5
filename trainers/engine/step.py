"""Functions of batches, run on a device by the fastest means that gives the same result."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from envs_api.steps import Array
from trainers.engine import cuda_graph
from trainers.engine.tape import Recorder
from trainers.experience import keys
from trainers.experience.batch import Batch, round_up
from trainers.experience.device import CPU, upload
from trainers.experience.keys import Key

log = logging.getLogger(__name__)

Results = dict[str, Tensor]

_MAX_TAPES = 32  # for one function; batches of yet other sizes run eagerly


class Columns(Protocol):
    """A `Batch` or an `AgentBuffer`."""

    def __len__(self) -> int: ...
    def __getitem__(self, key: Key, /) -> Array | Tensor: ...


@dataclass(frozen=True)
class Compute:
    device: torch.device = CPU
    fast_path: bool = True


class Tensors:
    """A batch as a function sees it. Each column moves to the device when it is first read."""

    def __init__(self, columns: Columns, device: torch.device, rows: int | None = None) -> None:
        """With `rows`, each column is a private copy padded to that length, for a tape to keep."""
        self._columns, self._device, self._rows = columns, device, rows
        self.read: dict[Key, Tensor] = {}

    def __getitem__(self, key: Key) -> Tensor:
        if key not in self.read:
            self.read[key] = self._fetch(key)
        return self.read[key]

    def _fetch(self, key: Key) -> Tensor:
        if self._rows is None:
            return upload(self._columns[key], self._device)
        with _disable_current_modes():  # fetching an input is no part of a recording
            tensor = upload(self._columns[key], self._device)
            return torch.cat(
                [tensor, tensor.new_zeros(self._rows - len(self._columns), *tensor.shape[1:])]
            )

    def loss_mask(self) -> Tensor | None:
        """Which rows are real, or None where there can be no padding."""
        padded = isinstance(self._columns, Batch) and self._columns.may_have_padding
        return self[keys.LOSS_MASK] if padded else None

    def ahead(self, steps: int) -> "Tensors":
        """The batch this many steps later in each trajectory, or at its last step if sooner."""
        return _Ahead(self, steps) if steps else self


class _Ahead(Tensors):
    def __init__(self, now: Tensors, steps: int) -> None:
        self._now, self._steps = now, steps

    def __getitem__(self, key: Key) -> Tensor:
        return self._now[keys.ahead(self._steps, key)]


class _Recording:
    def __init__(self, replay: Callable[[], None], inputs: list[Tensors], results: Results) -> None:
        self.replay, self.results = replay, results
        # NumPy copies small arrays faster than torch does.
        self._inputs: list[dict[Key, Any]] = [
            {
                key: tensor.numpy() if tensor.is_cpu else tensor
                for key, tensor in tensors.read.items()
            }
            for tensors in inputs
        ]

    def load(self, batches: Iterable[Columns]) -> bool:
        """Copy in new batches, unless a column's width has changed."""
        for inputs, batch in zip(self._inputs, batches, strict=True):
            for key, fixed in inputs.items():
                values = (
                    upload(batch[key], fixed.device) if isinstance(fixed, Tensor) else batch[key]
                )
                if values.shape[1:] != fixed.shape[1:] or values.dtype != fixed.dtype:
                    return False
                fixed[: len(values)] = values
        return True


class Step:
    """Calls `function(*Tensors)`, replaying a tape or a CUDA graph of it where that is possible.

    The function must do the same operations every time: no branching on values, and any number
    that changes between calls held in a tensor. Its results are valid until the next call.
    With `independent_rows`, batches of similar sizes share a tape, and results may have extra rows.
    """

    def __init__(
        self, function: Callable[..., Results], compute: Compute, *, independent_rows: bool = False
    ) -> None:
        self._function, self._device = function, compute.device
        self._may_record = compute.fast_path and compute.device.type in ("cpu", "cuda")
        self._independent_rows = independent_rows
        self._recordings: dict[tuple[int, ...], _Recording | None] = {}
        self._converted: tuple[Results, dict[str, Array]] = {}, {}

    @property
    def is_taped(self) -> bool:
        return any(self._recordings.values())

    def __call__(self, *batches: Columns) -> Results:
        if self._device.type != "cuda":
            return self._call(batches)
        with cuda_graph.alone_on(self._device):
            return self._call(batches)

    def _call(self, batches: tuple[Columns, ...]) -> Results:
        sizes = tuple(round_up(len(b)) if self._independent_rows else len(b) for b in batches)
        if recording := self._recordings.get(sizes):
            if not recording.load(batches):
                return self._record(sizes, batches)
            recording.replay()
            return recording.results
        if (
            self._may_record
            and sizes not in self._recordings
            and len(self._recordings) < _MAX_TAPES
        ):
            return self._record(sizes, batches)
        return self._function(*(Tensors(batch, self._device) for batch in batches))

    def arrays(self, *batches: Columns) -> dict[str, Array]:
        """The results of a call, on the host."""
        results = self(*batches)
        # A tape's results are the same tensors every time, and the arrays are views of them.
        if results is not self._converted[0] or self._device.type != "cpu":
            self._converted = (
                results,
                {name: value.cpu().numpy() for name, value in results.items()},
            )
        return self._converted[1]

    def _record(self, sizes: tuple[int, ...], batches: tuple[Columns, ...]) -> Results:
        self._recordings[sizes] = None
        inputs = [Tensors(b, self._device, size) for b, size in zip(batches, sizes, strict=True)]
        if self._device.type == "cuda":
            try:
                replay, results = cuda_graph.capture(partial(self._function, *inputs))
            except RuntimeError as error:
                log.warning(
                    "A step runs eagerly, since it is not usable as a CUDA graph: %s", error
                )
            else:
                self._recordings[sizes] = _Recording(replay, inputs, results)
            return self._call(batches)
        with Recorder() as recorder:
            results = self._function(*inputs)
        if recorder.obstacle:
            log.debug("A step runs eagerly: %s.", recorder.obstacle)
            return results
        # Undo the call and replay it. This checks the tape, and makes the first call round exactly
        # as later ones do, so that a resumed run matches one that never stopped.
        results = {name: value.detach() for name, value in results.items()}
        expected = {name: value.clone() for name, value in results.items()}
        recorder.undo()
        try:
            tape = recorder.tape(list(results.values()))
            tape.replay_with_same_noise()
            for name, value in results.items():
                if not torch.allclose(value, expected[name], rtol=1e-2, atol=1e-4, equal_nan=True):
                    raise ValueError(f"'{name}' came out differently")
        except (RuntimeError, TypeError, ValueError) as error:
            log.warning("A step runs without the fast path, whose check failed: %s.", error)
            recorder.undo()
            return self._call(batches)
        self._recordings[sizes] = _Recording(tape.replay, inputs, results)
        return results


@torch.no_grad()
def evaluate(
    function: Callable[[Tensors], Tensor], batches: Iterable[Columns], compute: Compute
) -> Tensor:
    """The function's results for all the batches, end to end, without gradients."""
    return torch.cat([function(Tensors(batch, compute.device)) for batch in batches])
