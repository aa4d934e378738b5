"""The leaves of a space as plain data, for a game record."""

from typing import Any

import numpy as np
from gymnasium import spaces

_MOST_BOUNDS = 256  # of one Box, beyond which only the widest are kept
_LARGEST = 1e38  # JSON has no infinity


def describe_leaf(leaf: Any) -> dict[str, Any]:
    common = {"shape": list(leaf.shape), "dtype": leaf.dtype.name}
    if isinstance(leaf, spaces.Box):
        low, high = (np.float64(bound).clip(-_LARGEST, _LARGEST) for bound in (leaf.low, leaf.high))
        if low.size > _MOST_BOUNDS:
            low, high = low.min(), high.max()
        return common | {"kind": "Box", "low": low.tolist(), "high": high.tolist()}
    if isinstance(leaf, spaces.MultiBinary):
        return common | {"kind": "MultiBinary"}
    kind, sizes = (
        ("Discrete", leaf.n) if isinstance(leaf, spaces.Discrete) else ("MultiDiscrete", leaf.nvec)
    )
    return common | {"kind": kind, "sizes": sizes.tolist(), "start": leaf.start.tolist()}


def leaf_from(data: Any) -> Any:
    shape, dtype = tuple(data["shape"]), np.dtype(data["dtype"])
    match data["kind"]:
        case "Box":
            low, high = (np.broadcast_to(data[key], shape).astype(dtype) for key in ("low", "high"))
            return spaces.Box(low, high, shape, dtype.type)
        case "MultiBinary":
            return spaces.MultiBinary(shape)
        case "Discrete":
            return spaces.Discrete(data["sizes"], start=data["start"])
    return spaces.MultiDiscrete(data["sizes"], dtype.type, start=data["start"])
