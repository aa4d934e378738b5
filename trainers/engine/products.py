"""Matrix products by oneDNN, where that is faster. It is chosen by shape, never by timing, so that
runs are reproducible.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from trainers.engine.dispatch import DispatchMode
from trainers.engine.processor import this_processor

_LARGE_PRODUCT, _NARROWEST = 2**22, 8  # multiplications, and rows or columns, from which it pays
_PRODUCTS = torch.ops.aten.mm.default, torch.ops.aten.addmm.default


def _product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(left, right.T, bias, "none", [], "")
    return result


@cache
def uses_onednn() -> bool:
    """Its operator is private, so it is tried first."""
    try:
        ones = torch.ones(2, 2)
        return this_processor().prefers_onednn and _product(ones, ones).equal(2 * ones)
    except (AttributeError, RuntimeError):
        return False


def faster_product(
    op: Any, args: Sequence[Any], kwargs: dict[str, Any] | None
) -> Callable[[], Tensor] | None:
    """A call that gives what this operator would, if there is a faster one."""
    if op not in _PRODUCTS or kwargs or not uses_onednn():
        return None
    *bias, left, right = args
    (rows, depth), columns = left.shape, right.shape[1]
    is_large = rows * depth * columns >= _LARGE_PRODUCT and min(rows, columns) >= _NARROWEST
    is_dense = right.is_contiguous() or right.T.is_contiguous()
    has_plain_bias = all(each.shape == (columns,) and each.is_contiguous() for each in bias)
    if not (is_large and is_dense and has_plain_bias and left.dtype == torch.float32):
        return None
    return partial(_product, left, right, *bias)


class FasterProducts(DispatchMode):
    """For a step on the CPU that is too large for a tape, and so loses little by this detour."""

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        product = faster_product(op, args, kwargs)
        return product() if product else op(*args, **kwargs or {})
