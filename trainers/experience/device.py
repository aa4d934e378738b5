"""Tensors on the learner's device, of which the CPU is merely one."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from envs_api.steps import Array

CPU = torch.device("cpu")


def upload(values: Array | Tensor, device: torch.device) -> Tensor:
    """Free on the CPU. To a GPU it goes through pinned memory, so that the host need not wait."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    if tensor.device.type == device.type:
        return tensor
    if device.type == "mps":  # which has no doubles, and may read the host's memory too late
        return (tensor.float() if tensor.dtype == torch.float64 else tensor).to(device)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def cheapest_view(tensor: Tensor) -> Any:
    """Its memory as an array where it can be one, since NumPy's calls cost less than torch's."""
    return tensor.numpy() if tensor.is_cpu else tensor


def write_rows(view: Any, start: int, values: Array) -> None:
    """Into a `cheapest_view`."""
    is_array = isinstance(view, np.ndarray)
    view[start : start + len(values)] = values if is_array else upload(values, view.device)


def wait_for(device: torch.device) -> None:
    """Until it has done the work that it was given."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()


def zeros(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """On the CPU they are NumPy's, which take no memory until they are written."""
    if device.type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.zeros(shape, torch.empty(0, dtype=dtype).numpy().dtype))


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def fits_on(device: torch.device, size: int) -> bool:
    """Whether `size` bytes fit, leaving half of a GPU's free memory for the networks."""
    return device.type != "cuda" or size < torch.cuda.mem_get_info(device)[0] / 2
