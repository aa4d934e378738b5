"""Recording the operators that a function runs."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from trainers.engine.dispatch import DispatchMode
from trainers.engine.kernels import Operator
from trainers.engine.recording import PHASE, NotRecordableError, TooLargeError

_UNREPEATABLE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_BATCH_NORMS = "native_batch_norm", "cudnn_batch_norm", "miopen_batch_norm"


class Call(NamedTuple):
    op: Operator
    args: Sequence[Any]
    kwargs: dict[str, Any]
    results: Sequence[Any]
    reads: set[int]  # storages, by address
    writes: set[int]
    noise: list[Tensor]  # what it drew, if it is random


class _Undoable(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        #: Tensors that existed beforehand, each with a copy from before it was first written.
        self.overwritten: dict[object, tuple[Tensor, Tensor]] = {}

    def __torch_dispatch__(
        self, op: Operator, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if PHASE.get() == "fetching" or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        if _UNREPEATABLE.intersection(op.tags):
            raise NotRecordableError(f"{op} makes the computation depend on the data")
        return self._run(op, args, kwargs)

    def _run(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError

    def undo(self) -> None:
        """Put back every tensor that existed beforehand."""
        for tensor, before in reversed(self.overwritten.values()):
            tensor.copy_(before)

    def _back_up(self, written: Iterable[Tensor], created: Container[int]) -> None:
        for tensor in written:
            view = tensor.data_ptr(), tensor.shape, tensor.stride()
            if address(tensor) not in created and view not in self.overwritten:
                self.overwritten[view] = tensor.detach(), tensor.detach().clone()


class DryRun(_Undoable):
    """Runs operators as usual while it is entered, and holds on to none of their results."""

    def __init__(self) -> None:
        super().__init__()
        self._created: set[int] = set()

    def _run(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self._back_up(_written(op, _detached(args), kwargs), self._created)
        result = op(*args, **kwargs)
        operands = set(map(address, tensors_in(_detached([args, list(kwargs.values())]))))
        self._created |= set(map(address, tensors_in(_detached([result])))) - operands
        return result


class Recorder(_Undoable):
    """Runs operators as usual while it is entered, and records each one."""

    def __init__(self, max_bytes: float) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.created: dict[int, Tensor] = {}  # held, so that no address is used twice
        #: Each operator with its constants. A replay is right only if these are the same each time.
        self.program: list[str] = []
        self._bytes_left = max_bytes

    def _run(self, op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        # Aliases keep today's shapes and strides, whatever is later done to the originals.
        frozen_args, frozen_kwargs = _detached(args), {k: _detached(v) for k, v in kwargs.items()}
        operands = [frozen_args, list(frozen_kwargs.values())]
        if op is torch.ops.aten.lift_fresh.default:  # a literal, which each call must get anew
            op = torch.ops.aten.clone.default
            self.program.append(str(args[0].tolist()))
        else:
            self.program.append(f"{op}{self._constants(operands)}")
        written = list(_written(op, frozen_args, frozen_kwargs))
        self._back_up(written, self.created)
        result = op(*args, **kwargs)
        results = _detached(result if isinstance(result, tuple | list) else [result])
        reads = set(map(address, tensors_in(operands)))
        new = {address(t): t for t in tensors_in(results) if address(t) not in reads and t.numel()}
        if (new or written) and "empty" not in op.overloadpacket.__name__:  # not views or space
            is_random = torch.Tag.nondeterministic_seeded in op.tags
            noise = [tensor.clone() for tensor in tensors_in(results) if is_random]
            writes = {*new, *map(address, written)}
            self.calls.append(Call(op, frozen_args, frozen_kwargs, results, reads, writes, noise))
        self.created |= new
        self._bytes_left -= sum(tensor.nbytes for tensor in new.values())
        if self._bytes_left < 0:
            raise TooLargeError("it is too large to gain from a tape")
        return result

    def _constants(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return "made" if address(value) in self.created else value.data_ptr()
        return list(map(self._constants, value)) if isinstance(value, list) else value


def address(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _detached(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_detached(item) for item in value]
    return value.detach() if isinstance(value, Tensor) else value


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from tensors_in(item)


def _written(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Tensor]:
    if op.overloadpacket.__name__ in _BATCH_NORMS and args[5]:  # their schemas do not say so
        yield from tensors_in(args[3:5])
    for position, argument in enumerate(op._schema.arguments if op._schema.is_mutable else ()):
        if argument.alias_info and argument.alias_info.is_write:
            yield from tensors_in(
                args[position] if position < len(args) else kwargs.get(argument.name)
            )
