"""A simulator's tensors as arrays, and back. Torch is used only if the simulator has loaded it."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from envs_api.steps import Array


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def as_array(value: Any) -> Array:
    """It may share the value's memory."""
    if not is_tensor(value):
        return np.asarray(value)
    is_numpys = value.itemsize > 2 or not value.is_floating_point()  # bfloat16 is not
    return np.asarray((value if is_numpys else value.float()).numpy(force=True))


def device_of(batch: Any) -> Any:
    """That of the first tensor in it, or None."""
    if isinstance(batch, Mapping | tuple):
        parts = batch.values() if isinstance(batch, Mapping) else batch
        return next((found for found in map(device_of, parts) if found is not None), None)
    return batch.device if is_tensor(batch) else None


def sender_to(device: Any) -> Callable[[Array], Any]:
    """Arrays go as they are if there is no device."""
    if device is None:
        return lambda values: values
    return lambda values: sys.modules["torch"].as_tensor(values, device=device)
