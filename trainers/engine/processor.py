"""Kernels that are faster on one kind of processor. They are chosen by shape, never by
timing, so that runs are reproducible.

On AMD's processors MKL, which torch calls for products and `tanh`, does not run its best code.
"""

import platform
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

_NARROW, _DEEP = 48, 32  # a product's columns, and the terms in each of its sums
_LARGE_PRODUCT = 2**24  # multiplications above which oneDNN is faster
_MANY_VALUES = 2**12


class Processor(NamedTuple):
    is_amd: bool  # and torch has MKL
    has_avx512: bool
    has_bfloat16: bool = False  # as far as Linux tells


@cache
def this_processor() -> Processor:
    cpuinfo = Path("/proc/cpuinfo")
    description = cpuinfo.read_text() if cpuinfo.exists() else platform.processor()
    return Processor(
        "AuthenticAMD" in description and torch.backends.mkl.is_available(),
        torch.backends.cpu.get_cpu_capability() == "AVX512",
        "avx512_bf16" in description,
    )


def better_kernel(name: str, args: Sequence[Any], result: Tensor) -> Callable[[], object] | None:
    """For an operator with no keyword arguments and one float32 result, if there is one."""
    is_amd, has_avx512, _ = this_processor()
    if not is_amd or args[0].dtype != torch.float32:
        return None
    if name == "tanh" and result.numel() >= _MANY_VALUES:
        if has_avx512:
            return partial(np.tanh, args[0].numpy(), result.numpy())
        return _tanh_by_sigmoid(args[0], result)
    if name not in ("mm", "addmm"):
        return None
    *bias, left, right = args
    (rows, depth), columns = left.shape, right.shape[1]
    if not bias and 1 < columns < min(_NARROW, rows) and depth >= _DEEP and right.is_contiguous():
        return _transposed_product(left, right, result)
    is_large = rows * depth * columns >= _LARGE_PRODUCT
    has_plain_layout = left.is_contiguous() and all(b.shape == (columns,) for b in bias)
    if has_avx512 and is_large and has_plain_layout:
        linear = torch.ops.mkldnn._linear_pointwise.default
        product = partial(linear, left, right.T, bias[0] if bias else None, "none", [], "")
        return lambda: result.copy_(product())
    return None


def _tanh_by_sigmoid(values: Tensor, result: Tensor) -> Callable[[], object]:
    source, out = values.numpy(), result.numpy()

    def tanh() -> None:
        np.add(source, source, out)
        result.sigmoid_()
        np.subtract(np.add(out, out, out), 1, out)

    return tanh


def _transposed_product(left: Tensor, right: Tensor, result: Tensor) -> Callable[[], object]:
    """A first layer's gradients are narrow, and take MKL up to ten times as long as if wide."""
    wide = result.new_empty(result.shape[::-1])
    multiply = partial(torch.mm, right.T, left.T, out=wide)
    transpose = partial(np.copyto, result.numpy(), wide.numpy().T)
    return lambda: (multiply(), transpose())
