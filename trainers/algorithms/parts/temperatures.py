"""The entropy coefficients of a soft actor-critic."""

import math

import torch
from torch import Tensor, nn

from envs_api.specs import ActionSpec
from trainers.engine.step import Results


class Temperatures(nn.Module):
    """One for all continuous actions, then one for each branch."""

    def __init__(self, actions: ActionSpec, initial: float) -> None:
        super().__init__()
        self._actions, count = actions, bool(actions.continuous) + len(actions.branches)
        self.logs = nn.Parameter(torch.full((count,), math.log(initial)))

    def tagged(self, alphas: Tensor) -> Results:
        statistics = (
            {"Policy/Continuous Entropy Coeff": alphas[0]} if self._actions.continuous else {}
        )
        if branches := len(self._actions.branches):
            statistics["Policy/Discrete Entropy Coeff"] = alphas[-branches:].mean()
        return statistics
