"""The usual figures of an on-policy update."""

import torch
from torch import Tensor

from trainers.engine.step import Results
from trainers.maths.losses import masked_mean, masked_variance

APPROXIMATE_KL, CLIP_FRACTION = "Policy/Approximate KL", "Policy/Clip Fraction"
EXPLAINED_VARIANCE = "Policy/Explained Variance"


@torch.no_grad()
def policy_change(log_ratios: Tensor, epsilon: Tensor, mask: Tensor | None) -> Results:
    """Means over the ratios ρ that are clipped: of ρ - 1 - log ρ, and of lying beyond 1 ± ε."""
    log_ratios = log_ratios.clamp(-20, 20)
    change = log_ratios.exp() - 1
    return {
        APPROXIMATE_KL: masked_mean(change - log_ratios, mask),
        CLIP_FRACTION: masked_mean((change.abs() > epsilon).float(), mask),
    }


def explained_variance(values: Tensor, returns: Tensor, mask: Tensor) -> Results:
    """Of all signals together. Returns that do not vary are wholly explained."""
    unexplained = masked_variance((returns - values).sum(dim=1), mask)
    whole = masked_variance(returns.sum(dim=1), mask)
    return {EXPLAINED_VARIANCE: 1 - unexplained / (whole + 1e-12)}
