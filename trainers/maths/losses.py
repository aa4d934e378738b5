"""Loss terms that several algorithms share."""

import math

import torch
from torch import Tensor
from torch.nn import functional

_LOG_RATIO_LIMIT = math.log(20)


def masked_mean(values: Tensor, mask: Tensor | None) -> Tensor:
    """The mean over the real rows of [rows, ...]. A mask of None means that all are real."""
    if mask is None:
        return values.mean()
    by_row = values.flatten(1).mean(dim=1) if values.dim() > 1 else values
    return (by_row * mask).sum() / mask.sum().clamp(min=1)


def masked_variance(values: Tensor, mask: Tensor) -> Tensor:
    return masked_mean((values - masked_mean(values, mask)).square(), mask)


def standardized(values: Tensor, mask: Tensor, least_spread: float = 0) -> Tensor:
    centred = values - masked_mean(values, mask)
    std = masked_mean(centred.square(), mask).sqrt()
    return centred / (std.clamp(min=least_spread) + 1e-10)


def clipped_surrogate(log_ratio: Tensor, advantage: Tensor, epsilon: Tensor) -> Tensor:
    """PPO's objective min(ρA, clip(ρ, 1 - ε, 1 + ε)A), for each element of `log_ratio`.

    The minimum is the clipped term exactly where that has no gradient, so the objective is written
    as a choice between the two. This has a far shorter backward pass than `min` and `clamp` do.
    """
    unclipped = log_ratio.exp() * advantage
    ceiling = advantage + epsilon * advantage.abs()
    return torch.where(unclipped < ceiling, unclipped, ceiling)


def evenly_clipped_surrogate(log_ratio: Tensor, advantage: Tensor, epsilon: Tensor) -> Tensor:
    """APPO's objective, which clips to [1 / (1 + ε), 1 + ε] and clamps stale ratios."""
    unclipped = log_ratio.clamp(-_LOG_RATIO_LIMIT, _LOG_RATIO_LIMIT).exp() * advantage
    ceiling = torch.where(advantage > 0, advantage * (1 + epsilon), advantage / (1 + epsilon))
    return torch.where(unclipped < ceiling, unclipped, ceiling)


def binary_cross_entropy(logits: Tensor, target: Tensor | float) -> Tensor:
    """For each element. torch's own takes no plain number as the target."""
    return functional.softplus(logits) - target * logits


def clipped_squared_error(
    value: Tensor, old: Tensor, target: Tensor, epsilon: Tensor | float
) -> Tensor:
    """The larger of the squared errors of `value`, and of `value` clipped to within ε of `old`."""
    clipped = old + (value - old).clamp(-epsilon, epsilon)  # type: ignore[arg-type]
    return torch.maximum((target - value).square(), (target - clipped).square())
