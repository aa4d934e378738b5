"""Transforms and categorical encodings for values of unknown scale."""

import torch
from torch import Tensor
from torch.nn import functional

_ROUNDING = 1e-4  # relative; outputs that are trained alike drift apart by less in float32


def symlog(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()


def symexp(values: Tensor) -> Tensor:
    return values.sign() * values.abs().expm1()


def soft_asymmetric(reward: Tensor) -> Tensor:
    squashed = 5 * (reward / 5).tanh()
    return torch.where(reward < 0, 0.3 * squashed, squashed)


def two_hot(values: Tensor, bins: Tensor) -> Tensor:
    """[rows] -> [rows, bins]: weights on the two nearest bins, whose mean is the value."""
    passed = ((values.unsqueeze(1) - bins[:-1]) / (bins[1:] - bins[:-1])).clamp(0, 1)
    return functional.pad(passed, (1, 0), value=1) - functional.pad(passed, (0, 1))


def project(probabilities: Tensor, values: Tensor, v_max: float) -> Tensor:
    """C51's projection (Bellemare et al., 2017): split each value's probability between the two
    nearest atoms, which lie evenly from -v_max to v_max along the last axis.
    """
    last = values.shape[-1] - 1
    places = ((values + v_max) * (last / (2 * v_max))).nan_to_num().clamp(0, last)
    below = places.floor().clamp(max=last - 1)
    upper, index = probabilities * (places - below), below.long()
    shared = torch.zeros_like(upper).scatter_add_(-1, index, probabilities - upper)
    return shared.scatter_add_(-1, index + 1, upper)


def expected_bin(probabilities: Tensor, bins: Tensor) -> Tensor:
    """For an odd number of bins mirrored about 0. Pairs that agree to within rounding cancel
    exactly. The far bins would magnify that rounding, and a policy with no reward would follow it.
    """
    half = len(bins) // 2
    above, below = probabilities[:, half + 1 :], probabilities[:, :half].flip(1)
    difference = above - below
    return torch.where(difference.abs() > _ROUNDING * below, difference, 0) @ bins[half + 1 :]
