"""The cheapest way to repeat one torch operator on tensors that never move.

On a few hundred numbers an operator's cost is nearly all dispatch, and NumPy's is a third of
torch's. Both write into the same memory, so each operator can go to whichever is faster.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.engine.products import faster_product

Kernel = Callable[[], object]
Operator = Any  # a torch OpOverload

_NUMPY_LIMIT = 2**14  # elements; beyond this torch's vectorised and threaded loops win
#: Multiplications. Beyond these NumPy's BLAS may start threads of its own, beside torch's.
_SMALL_PRODUCT, _SMALL_REDUCTION = 2**18, 2**13
_NUMPY_TYPES = (torch.float32, torch.int64, torch.bool)
#: oneDNN has fast gradients for 3 channels or many. Grey or stacked frames want another layout.
_FEW_CHANNELS = (1, 2, 4)
_UFUNCS: dict[str, Any] = {
    "abs": np.abs,
    "add": np.add,
    "bitwise_not": np.invert,
    "bitwise_or": np.bitwise_or,
    "div": np.divide,
    "eq": np.equal,
    "exp": np.exp,
    "ge": np.greater_equal,
    "gt": np.greater,
    "le": np.less_equal,
    "log": np.log,
    "logical_and": np.logical_and,
    "lt": np.less,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "mul": np.multiply,
    "ne": np.not_equal,
    "neg": np.negative,
    "reciprocal": np.reciprocal,
    "remainder": np.remainder,
    "sqrt": np.sqrt,
    "sub": np.subtract,
    "tanh": np.tanh,
}
#: These have `torch.<name>(..., out=)` bindings, which skip the registry's argument parsing.
_DIRECT = {
    *("addmm", "mm", "bmm", "add", "sub", "mul", "div", "exp", "sigmoid", "gather", "argmax"),
    *("sum", "mean", "dot", "_softmax", "_log_softmax", "_log_softmax_backward_data"),
    "index_select",
}


def bind(
    op: Operator, args: Sequence[Any], kwargs: dict[str, Any], results: Sequence[Any]
) -> Kernel:
    """A call that computes `op` again from these arguments into these results."""
    name = op.overloadpacket.__name__
    if product := faster_product(op, args, kwargs):
        return partial(_compute_and_copy, product, results)
    if len(results) == 1 and (kernel := _numpy_kernel(name, args, kwargs, results[0])):
        return kernel
    if op._schema.is_mutable:
        return partial(op._op, *args, **kwargs)
    if name == "relu":
        return partial(torch.clamp_min, args[0], 0, out=results[0])
    if name == "randn_like":
        return partial(results[0].normal_)
    if name == "convolution_backward" and args[2].dim() == 4 and args[2].shape[1] in _FEW_CHANNELS:
        return partial(_compute_and_copy, partial(_with_channels_last, op, args), results)
    if name == "_to_copy":
        return partial(results[0].copy_, args[0])
    if name in ("sum", "mean") and len(args) == 1:  # the binding has `out` only beside `dim`
        args = [args[0], list(range(args[0].dim()))]
    if name in _DIRECT:
        return partial(getattr(torch, name), *args, **kwargs, out=results[0])
    if all(isinstance(result, Tensor) for result in results) and (variant := _out_variant(op)):
        names = [argument.name for argument in variant._schema.arguments if argument.is_out]
        if len(names) == len(results):
            return partial(variant._op, *args, **kwargs, **dict(zip(names, results, strict=True)))
    return partial(_compute_and_copy, partial(op._op, *args, **kwargs), results)


def _with_channels_last(op: Operator, args: Sequence[Any]) -> Any:
    tensors = (tensor.contiguous(memory_format=torch.channels_last) for tensor in args[:3])
    return op._op(*tensors, *args[3:])


def run(kernels: Iterable[Kernel]) -> None:
    # No tensor here needs a gradient, but some kernels keep what their backward pass reads only
    # while gradients are enabled.
    with torch.enable_grad(), np.errstate(all="ignore"):
        for kernel in kernels:
            kernel()


def _compute_and_copy(compute: Callable[[], Any], results: Sequence[Any]) -> None:
    computed = compute()
    for result, value in zip(
        results, [computed] if isinstance(computed, Tensor) else computed, strict=True
    ):
        if result is not None:
            result.copy_(value)


def _out_variant(op: Operator) -> Operator | None:
    def inputs(overload: Operator) -> list[tuple[str, str]]:
        return [(a.name, str(a.type)) for a in overload._schema.arguments if not a.is_out]

    for overload in (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads()):
        writes = any(argument.is_out for argument in overload._schema.arguments)
        if writes and torch.Tag.generated not in overload.tags and inputs(overload) == inputs(op):
            return overload
    return None


def _numpy_kernel(
    name: str, args: Sequence[Any], kwargs: dict[str, Any], result: Any
) -> Kernel | None:
    if not isinstance(result, Tensor) or result.dtype not in _NUMPY_TYPES:
        return None
    if name == "cat" and all(part.dtype == result.dtype and part.numel() for part in args[0]):
        parts, axis = [part.numpy() for part in args[0]], args[1] if len(args) > 1 else 0
        return partial(np.concatenate, parts, axis, result.numpy())
    if name == "index_select" and result.numel() <= _NUMPY_LIMIT and _is_table(args[0], args[2]):
        return partial(args[0].numpy().take, args[2].numpy(), args[1], result.numpy())
    if name in ("mm", "addmm") and not kwargs and _is_small_product(args[-2], result):
        *bias, left, right, out = (tensor.numpy() for tensor in (*args, result))
        product = partial(np.dot, left, right, out)
        return _both(product, partial(np.add, out, *bias, out)) if bias else product
    tensors = [argument for argument in args if isinstance(argument, Tensor)]
    if not tensors or any(t.dtype not in _NUMPY_TYPES or t.numel() > _NUMPY_LIMIT for t in tensors):
        return None
    out, source = result.numpy(), tensors[-1].numpy()
    if name in ("clone", "_to_copy", "copy_"):
        return partial(np.copyto, out, source, "unsafe")
    if name == "argmax" and len(args) == 3 and args[1] is not None:
        return partial(source.argmax, args[1], out, keepdims=args[2])
    # NumPy and torch promote mixed types differently, so those stay with torch.
    operands = tensors[1:] if name == "where" else tensors
    same_type = all(tensor.dtype == tensors[-1].dtype for tensor in operands)
    if kwargs or not same_type or result.dtype not in (tensors[-1].dtype, torch.bool):
        return None
    if source.dtype != np.float32 and any(isinstance(argument, float) for argument in args):
        return None
    if name in ("sum", "mean"):
        return _reduction(name, source, args[1] if len(args) > 1 else None, out)
    arrays = [a.numpy() if isinstance(a, Tensor) else _scalar(a, source) for a in args]
    if (ufunc := _UFUNCS.get(name.removesuffix("_"))) and len(arrays) == ufunc.nin:
        return partial(ufunc, *arrays, out=out)
    if name == "dot":
        return partial(np.dot, arrays[0], arrays[1], out)
    if name == "rsub" and len(arrays) == 2:
        return partial(np.subtract, arrays[1], arrays[0], out=out)
    if name == "pow" and isinstance(args[1], int | float) and args[1] in (1, 2):
        return partial(np.square if args[1] == 2 else np.positive, source, out=out)
    if name == "where":
        return lambda: np.copyto(out, np.where(*arrays))
    if name == "clamp" and arrays[1] is not None:
        floor = partial(np.maximum, arrays[0], arrays[1], out=out)
        unbounded = len(arrays) < 3 or arrays[2] is None
        return floor if unbounded else _both(floor, partial(np.minimum, out, arrays[2], out=out))
    return None


def _is_small_product(left: Tensor, result: Tensor) -> bool:
    """Of two matrices: for a vector, BLAS starts its threads sooner."""
    is_small = result.numel() * left.shape[1] <= _SMALL_PRODUCT
    return is_small and min(*result.shape, left.shape[1]) > 1 and result.is_contiguous()


def _is_table(source: Tensor, index: Tensor) -> bool:
    """NumPy's `take` would copy the whole of a source that is not contiguous."""
    return source.is_contiguous() and source.dim() >= index.dim() == 1


def _scalar(value: Any, like: Array) -> Any:
    return np.array(value, like.dtype) if isinstance(value, int | float) else value


def _reduction(name: str, source: Array, axes: Sequence[int] | None, out: Array) -> Kernel | None:
    """Over the first axes or the last, as a product with a vector: one call, and a cheap one."""
    is_dense = source.flags.c_contiguous and out.flags.c_contiguous and source.ndim
    if source.dtype != np.float32 or not 0 < source.size <= _SMALL_REDUCTION or not is_dense:
        return None
    reduced = sorted(axis % source.ndim for axis in axes or range(source.ndim))
    count = source.size // out.size
    weights = np.full(count, 1 if name == "sum" else 1 / count, np.float32)
    if reduced[-1] == len(reduced) - 1:
        return partial(np.dot, weights, source.reshape(count, -1), out.reshape(-1))
    if reduced[0] == source.ndim - len(reduced):
        return partial(np.dot, source.reshape(-1, count), weights, out.reshape(-1))
    return None


def _both(first: Kernel, second: Kernel) -> Kernel:
    return lambda: (first(), second())
