"""Functions of batches, run on a device by the fastest means that gives the same result."""

import logging
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.engine import cuda_graph
from trainers.engine.recording import NotRecordableError, TooLargeError, phase, require_recordable
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.batch import Batch, JoinedBatch, round_up
from trainers.experience.device import CPU, cheapest_view, upload
from trainers.experience.keys import BatchKey, Key

log = logging.getLogger(__name__)

Results = dict[str, Tensor]

_MAX_TAPES = 32  # for one function; batches of yet other sizes run eagerly


#: Rows of an update buffer, or arrays from a game.
Columns = Batch | JoinedBatch | AgentBuffer


@dataclass(frozen=True)
class Compute:
    device: torch.device = CPU
    fast_path: bool = True


class Tensors:
    """A batch as a function sees it. Each column is fetched when it is first read."""

    def __init__(self, columns: Columns, device: torch.device) -> None:
        self.columns, self._device = columns, device
        self.read: dict[Any, Tensor] = {}

    def __getitem__(self, key: BatchKey) -> Tensor:
        if key not in self.read:
            self.read[key] = self._fetch(key)
        return self.read[key]

    def _fetch(self, key: Any) -> Tensor:
        return upload(self.columns[key], self._device)

    def loss_mask(self) -> Tensor | None:
        """Which rows are real, or None where there can be no padding."""
        padded = not isinstance(self.columns, AgentBuffer) and self.columns.may_have_padding
        return self[keys.LOSS_MASK] if padded else None

    def ahead(self, steps: int) -> "Tensors":
        """The batch this many steps later in each trajectory, or at its last step if sooner."""
        return _Ahead(self, steps) if steps else self


class _Ahead(Tensors):
    def __init__(self, now: Tensors, steps: int) -> None:
        self._now, self._steps = now, steps

    def __getitem__(self, key: BatchKey) -> Tensor:
        return self._now[keys.ahead(self._steps, key)]


class _CopiedInput(Tensors):
    """A game's arrays, which are copied into fixed tensors of a round size before each replay."""

    def begin(self) -> Tensors:
        return self

    def _fetch(self, key: Any) -> Tensor:
        with phase("fetching"):
            tensor = super()._fetch(key)
            padding = tensor.new_zeros(round_up(len(tensor)) - len(tensor), *tensor.shape[1:])
            return torch.cat([tensor, padding])

    @cached_property
    def _fixed(self) -> dict[Key, Any]:
        return {key: cheapest_view(tensor) for key, tensor in self.read.items()}

    def load(self, arrays: Any) -> bool:
        """False if a column's width or type has changed."""
        for key, fixed in self._fixed.items():
            values = upload(arrays[key], fixed.device) if isinstance(fixed, Tensor) else arrays[key]
            if values.shape[1:] != fixed.shape[1:] or values.dtype != fixed.dtype:
                return False
            fixed[: len(values)] = values
        return True


class _GatheredInput:
    """A buffer's rows, which the recording itself draws and gathers."""

    def __init__(self, batch: Batch | JoinedBatch, device: torch.device) -> None:
        self._batch, self._device, self._layout = batch, device, batch.layout
        self._given = [tensor.clone() for tensor in batch.given]

    def begin(self) -> Tensors:
        return Tensors(self._batch.again(self._given), self._device)

    def load(self, batch: Any) -> bool:
        """False if the buffer has moved."""
        for fixed, tensor in zip(self._given, batch.given, strict=True):
            fixed.copy_(tensor)
        return bool(batch.layout == self._layout)


class _Recording:
    def __init__(
        self, function: Callable[..., Results], batches: Sequence[Columns], device: torch.device
    ) -> None:
        self._inputs = inputs = [
            _CopiedInput(b, device) if isinstance(b, AgentBuffer) else _GatheredInput(b, device)
            for b in batches
        ]
        latest: list[Tensors] = []

        def call() -> Results:
            owner = getattr(function, "__self__", function)
            require_recordable(function if hasattr(function, "recordable") else owner)
            latest[:] = (each.begin() for each in inputs)
            return function(*latest)

        from trainers.engine.tape import Tape  # only now, since it needs torch's private names

        self.replay = (
            cuda_graph.capture(call)
            if device.type == "cuda"
            else Tape(call, lambda: [t for batch in latest for t in batch.read.values()])
        )

    def load(self, batches: Sequence[Columns]) -> bool:
        """Whether it can be replayed on these."""
        return all(each.load(batch) for each, batch in zip(self._inputs, batches, strict=True))


class Step:
    """Calls `function(*Tensors)`, replaying a tape or a CUDA graph of it where that is possible.

    A user's function is recorded only if it, or the object whose method it is, has `recordable =
    True`. That promises the same torch operators every time: no NumPy, no branching on values, and
    any number that changes between calls held in a tensor. Results are valid until the next call.
    Arrays from a game are padded, so that similar sizes share a tape, and results have extra rows.
    """

    has_warned = False

    def __init__(self, function: Callable[..., Results], compute: Compute) -> None:
        self._function, self._device = function, compute.device
        self._may_record = compute.fast_path and compute.device.type in ("cpu", "cuda")
        self._recordings: dict[Hashable, _Recording | None] = {}
        self._eager_modes: dict[Hashable, AbstractContextManager[object]] = {}
        self._converted: tuple[Results, dict[str, Array]] = {}, {}

    @property
    def is_taped(self) -> bool:
        return any(self._recordings.values())

    def record_anew(self) -> None:
        """Call this when the function's operators are to change."""
        self._recordings.clear()

    def __call__(self, *batches: Columns) -> Results:
        if self._device.type != "cuda":
            return self._call(batches)
        with cuda_graph.device_lock(self._device):
            return self._call(batches)

    def _call(self, batches: tuple[Columns, ...]) -> Results:
        kinds = tuple(round_up(len(b)) if isinstance(b, AgentBuffer) else b.kind for b in batches)
        recording, failure = self._recordings.get(kinds), None
        is_new = kinds not in self._recordings and len(self._recordings) < _MAX_TAPES
        if self._may_record and (recording or (is_new and all(map(self._can_reach, batches)))):
            loaded = recording and recording.load(batches)
            try:
                if not (recording and loaded):
                    recording = _Recording(self._function, batches, self._device)
                    self._recordings[kinds] = recording
                return recording.replay()
            except NotRecordableError as reason:
                log.debug("A step runs eagerly: %s.", reason)
                if isinstance(reason, TooLargeError):
                    from trainers.engine import products  # which needs torch's private names

                    if products.uses_onednn():
                        self._eager_modes[kinds] = products.FasterProducts()
            except Exception as error:  # torch's internals may have changed in any way
                failure = f"{type(error).__name__}: {error}"
            self._recordings[kinds] = None
        # If the fault was the function's own, it is raised from here.
        anew = (b if isinstance(b, AgentBuffer) else b.again(b.given) for b in batches)
        with self._eager_modes.get(kinds, nullcontext()):
            results = self._function(*(Tensors(batch, self._device) for batch in anew))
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

    def _can_reach(self, batch: Columns) -> bool:
        """A CUDA graph cannot read a buffer that has stayed in RAM."""
        return isinstance(batch, AgentBuffer) or batch.is_on(self._device)


@torch.no_grad()
def evaluate(
    function: Callable[[Tensors], Tensor], batches: Iterable[Columns], compute: Compute
) -> Tensor:
    """The function's results for all the batches, end to end, without gradients."""
    return torch.cat([function(Tensors(batch, compute.device)) for batch in batches])
