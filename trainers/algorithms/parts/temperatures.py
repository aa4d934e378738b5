"""The entropy coefficients of a soft actor-critic."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from envs_api.specs import ActionSpec
from trainers.engine.step import Results


class Temperatures(nn.Module):
    """One for all continuous actions, then one for each branch."""

    targets: Tensor  # the entropies sought
    weights: Tensor  # which average over branches

    def __init__(
        self,
        actions: ActionSpec,
        initial: float,
        continuous_entropy: float,
        branch_entropies: Sequence[float],
    ) -> None:
        super().__init__()
        self._actions, continuous = actions, bool(actions.continuous)
        targets = [float(continuous_entropy)] * continuous + list(branch_entropies)
        weights = [1.0] * continuous + [1 / len(actions.branches) for _ in actions.branches]
        self.logs = nn.Parameter(torch.full((len(targets),), math.log(initial)))
        self.register_buffer("targets", torch.tensor(targets), persistent=False)
        self.register_buffer("weights", torch.tensor(weights), persistent=False)

    def tagged(self, alphas: Tensor) -> Results:
        statistics = (
            {"Policy/Continuous Entropy Coeff": alphas[0]} if self._actions.continuous else {}
        )
        if branches := len(self._actions.branches):
            statistics["Policy/Discrete Entropy Coeff"] = alphas[-branches:].mean()
        return statistics
