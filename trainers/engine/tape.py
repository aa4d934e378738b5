"""Record the operators that a function runs, once, and replay them without the framework.

For a small network, a gradient step spends most of its time in Python, autograd and allocation
rather than in arithmetic. A tape is the CPU's counterpart of a CUDA graph: it holds the forward
pass, the backward pass and the optimiser as a flat list of kernels on fixed tensors. Views cost
nothing on replay, and constant or unused results are never computed again.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from trainers.engine.kernels import Kernel, Operator, bind

MAX_BYTES = 2**26  # a step with more intermediates than this is bound by arithmetic anyway

_UNREPEATABLE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class _Call(NamedTuple):
    op: Operator
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: Sequence[Any]
    reads: set[int]  # storages, by address
    writes: set[int]

    @property
    def is_random(self) -> bool:
        return torch.Tag.nondeterministic_seeded in self.op.tags


class Tape:
    def __init__(self, calls: Sequence[_Call]) -> None:
        self._kernels = [bind(call.op, call.args, call.kwargs, call.results) for call in calls]
        self._is_random = [call.is_random for call in calls]

    def replay(self) -> None:
        _run(self._kernels)

    def replay_with_same_noise(self) -> None:
        _run([k for k, random in zip(self._kernels, self._is_random, strict=True) if not random])


def _run(kernels: Sequence[Kernel]) -> None:
    # No tensor here needs a gradient, but some kernels keep what their backward pass reads only
    # while gradients are enabled.
    with torch.enable_grad(), np.errstate(all="ignore"):
        for kernel in kernels:
            kernel()


class Recorder(TorchDispatchMode):
    """Runs operators as usual while it is entered, and notes each one."""

    def __init__(self, *, for_tape: bool = True) -> None:
        """One that is not `for_tape` never gives up, so its `undo` always works."""
        super().__init__()  # type: ignore[no-untyped-call]
        self.obstacle: str | None = None  # why there can be no tape
        self._calls: list[_Call] = []
        self._created: dict[int, Tensor] = {}  # held, so that no address is used twice
        self._bytes = 0
        self._overwritten: list[tuple[Tensor, Tensor]] = []
        self._for_tape = for_tape

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator imports torch's compiler, which takes seconds

    def __torch_dispatch__(
        self, op: Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.aten.lift_fresh.default:  # a literal, which each call must get anew
            op = torch.ops.aten.clone.default
        if not self.obstacle and _UNREPEATABLE.intersection(op.tags):
            self._give_up(f"{op} makes the computation depend on the data")
        if (self.obstacle and self._for_tape) or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        # Aliases keep today's shapes and strides, whatever is later done to the originals.
        frozen_args, frozen_kwargs = _detached(args), {k: _detached(v) for k, v in kwargs.items()}
        written = list(_written(op, frozen_args, frozen_kwargs))
        self._overwritten += [(t, t.clone()) for t in written if _address(t) not in self._created]
        result = op(*args, **kwargs)
        results = _detached(result if isinstance(result, tuple | list) else [result])
        reads = {
            _address(tensor) for tensor in _tensors([frozen_args, list(frozen_kwargs.values())])
        }
        new = {_address(t): t for t in _tensors(results) if _address(t) not in reads and t.numel()}
        if new or written:  # anything else is a view
            writes = {*new, *map(_address, written)}
            if "empty" not in op.overloadpacket.__name__:  # those only allocate
                self._calls.append(_Call(op, frozen_args, frozen_kwargs, results, reads, writes))
            self._created |= new
            self._bytes += sum(tensor.nbytes for tensor in new.values())
            if self._bytes > MAX_BYTES and self._for_tape:
                self._give_up("it is too large to gain from a tape")
        return result

    def _give_up(self, obstacle: str) -> None:
        self.obstacle = obstacle
        if self._for_tape:
            self._calls, self._created, self._overwritten = [], {}, []

    def undo(self) -> None:
        """Put back every tensor that existed beforehand."""
        for tensor, before in reversed(self._overwritten):
            tensor.copy_(before)

    def tape(self, outputs: Sequence[Tensor]) -> Tape:
        """The calls needed to refresh `outputs` and to repeat every lasting effect."""
        return Tape(self._without_constants(self._without_unused(outputs)))

    def _without_unused(self, outputs: Sequence[Tensor]) -> list[_Call]:
        needed, kept = set(map(_address, outputs)), []
        for call in reversed(self._calls):
            if call.is_random or call.writes & needed or call.writes - self._created.keys():
                kept.append(call)
                needed |= call.reads
        return kept[::-1]

    def _without_constants(self, calls: list[_Call]) -> list[_Call]:
        mutated = {address for call in calls for address in call.writes & call.reads}
        constant: set[int] = set()
        kept = []
        for call in calls:
            shape_only = call.op.overloadpacket.__name__ in ("ones_like", "zeros_like", "new_zeros")
            if (shape_only or call.reads <= constant) and not (
                call.is_random or call.writes & mutated
            ):
                constant |= call.writes
            else:
                kept.append(call)
        return kept


def _address(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _detached(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_detached(item) for item in value]
    return value.detach() if isinstance(value, Tensor) else value


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _tensors(item)


def _written(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    for position, argument in enumerate(op._schema.arguments if op._schema.is_mutable else ()):
        if argument.alias_info and argument.alias_info.is_write:
            yield from _tensors(
                args[position] if position < len(args) else kwargs.get(argument.name)
            )
