"""Functions of batches, run on a device by the fastest means that gives the same result."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.engine import cuda_graph
from trainers.engine.recording import NotRecordableError, phase, require_recordable
from trainers.experience import keys
from trainers.experience.batch import Batch, JoinedBatch, round_up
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
        with phase("fetching"):
            tensor = upload(self._columns[key], self._device)
            padding = tensor.new_zeros(self._rows - len(self._columns), *tensor.shape[1:])
            return torch.cat([tensor, padding])

    def loss_mask(self) -> Tensor | None:
        """Which rows are real, or None where there can be no padding."""
        padded = isinstance(self._columns, Batch | JoinedBatch) and self._columns.may_have_padding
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
    def __init__(self, function: Callable[..., Results], inputs: list[Tensors], cuda: bool) -> None:
        def call() -> Results:
            owner = getattr(function, "__self__", function)
            require_recordable(function if hasattr(function, "recordable") else owner)
            return function(*inputs)

        from trainers.engine.tape import Tape  # only now, since it needs torch's private names

        self._tensors = inputs
        self.replay = (
            cuda_graph.capture(call)
            if cuda
            else Tape(call, lambda: [t for batch in inputs for t in batch.read.values()])
        )

    @cached_property
    def _inputs(self) -> list[dict[Key, Any]]:
        """NumPy copies small arrays faster than torch does."""
        reads = (tensors.read for tensors in self._tensors)
        return [{key: t.numpy() if t.is_cpu else t for key, t in read.items()} for read in reads]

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

    A user's function is recorded only if it, or the object whose method it is, has `recordable =
    True`. That promises the same torch operators every time: no NumPy, no branching on values, and
    any number that changes between calls held in a tensor. Results are valid until the next call.
    With `independent_rows`, batches of similar sizes share a tape, and results may have extra rows.
    """

    has_warned = False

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
        with cuda_graph.device_lock(self._device):
            return self._call(batches)

    def _call(self, batches: tuple[Columns, ...]) -> Results:
        sizes = tuple(round_up(len(b)) if self._independent_rows else len(b) for b in batches)
        recording, failure = self._recordings.get(sizes), None
        is_new = sizes not in self._recordings and len(self._recordings) < _MAX_TAPES
        if self._may_record and (recording or is_new):
            loaded = recording and recording.load(batches)
            try:
                if not (recording and loaded):
                    recording = self._record(sizes, batches)
                return recording.replay()
            except NotRecordableError as reason:
                log.debug("A step runs eagerly: %s.", reason)
            except Exception as error:  # torch's internals may have changed in any way
                failure = f"{type(error).__name__}: {error}"
            self._recordings[sizes] = None
        # If the fault was the function's own, it is raised from here.
        results = self._function(*(Tensors(batch, self._device) for batch in batches))
        if failure and not Step.has_warned:
            Step.has_warned = True
            log.warning("A step runs without the fast path, and so more slowly (%s).", failure)
        return results

    def arrays(self, *batches: Columns) -> dict[str, Array]:
        """The results of a call, on the host."""
        results = self(*batches)
        # A tape's results are the same tensors every time, and the arrays are views of them.
        if results is not self._converted[0] or self._device.type != "cpu":
            self._converted = results, {name: t.cpu().numpy() for name, t in results.items()}
        return self._converted[1]

    def _record(self, sizes: tuple[int, ...], batches: tuple[Columns, ...]) -> _Recording:
        inputs = [Tensors(b, self._device, size) for b, size in zip(batches, sizes, strict=True)]
        recording = _Recording(self._function, inputs, self._device.type == "cuda")
        self._recordings[sizes] = recording
        return recording


@torch.no_grad()
def evaluate(
    function: Callable[[Tensors], Tensor], batches: Iterable[Columns], compute: Compute
) -> Tensor:
    """The function's results for all the batches, end to end, without gradients."""
    return torch.cat([function(Tensors(batch, compute.device)) for batch in batches])
