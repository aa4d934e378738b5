"""Running means and deviations of rewards and returns."""

import torch
from torch import Tensor, nn


class Moments(nn.Module):
    """`size` means and variances: exact for the first 1 / `rate` values, then moving averages."""

    count: Tensor
    mean: Tensor
    square: Tensor

    def __init__(self, size: int, rate: float = 0.0) -> None:
        super().__init__()
        self._rate = rate
        self.register_buffer("count", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(size, dtype=torch.float64))
        self.register_buffer("square", torch.ones(size, dtype=torch.float64))

    @property
    def std(self) -> Tensor:
        return (self.square - self.mean.square()).clamp(min=1e-8).sqrt().float()

    def update(self, values: Tensor, weights: Tensor) -> None:
        """Both broadcast to [rows, size]. A weight is 1 where the value counts, and otherwise 0."""
        values, weights = torch.broadcast_tensors(values.to(self.mean), weights.to(self.mean))
        added = weights.sum(dim=0)
        self.count += added
        share = torch.maximum(added / self.count.clamp(min=1), 1 - (1 - self._rate) ** added)
        for average, terms in ((self.mean, values), (self.square, values.square())):
            average.lerp_((terms * weights).sum(dim=0) / added.clamp(min=1), share)
