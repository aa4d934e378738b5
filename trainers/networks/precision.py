"""Encoders and dense layers in bfloat16. Heads and losses stay in full precision, since a
probability ratio cannot spare the bits.
"""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn


def precision(module: nn.Module, inputs: Tensor) -> AbstractContextManager[object]:
    """For a module that has a `mixed_precision` attribute."""
    if not module.mixed_precision:
        return nullcontext()
    return torch.autocast(inputs.device.type, torch.bfloat16, cache_enabled=False)


def set_mixed_precision(network: nn.Module, *, on: bool) -> None:
    for module in network.modules():
        if "mixed_precision" in vars(module):
            vars(module)["mixed_precision"] = on
