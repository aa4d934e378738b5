"""Autoregressive branches: each is chosen knowing the choices before it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from envs_api.specs import ActionSpec
from trainers.maths.distributions import FORBIDDEN_LOGIT, one_hot
from trainers.networks.layers import dense

#: Given a branch's number and log-probabilities, its choices [rows, 1]: sampled, or those stored.
Pick = Callable[[int, Tensor], Tensor]

_EMBEDDING = 16


class AutoregressiveHead(nn.Module):
    def __init__(self, features: int, actions: ActionSpec) -> None:
        super().__init__()
        self._actions, followed = actions, actions.branches[:-1]
        self.heads = nn.ModuleList(dense(features, size, 0.1) for size in actions.branches)
        self.embeddings = nn.ModuleList(dense(size, _EMBEDDING, std=1) for size in followed)
        self.mixers = nn.ModuleList(
            nn.Sequential(
                dense(features + _EMBEDDING, features), nn.ReLU(), dense(features, features)
            )
            for _ in followed
        )

    def forward(self, features: Tensor, mask: Tensor, pick: Pick) -> list[Tensor]:
        """Each branch's log-probabilities."""
        branches = []
        for number, part in enumerate(self._actions.branch_slices):
            logits = torch.where(mask[:, part], self.heads[number](features), FORBIDDEN_LOGIT)
            branches.append(logits.log_softmax(dim=1))
            choice = pick(number, branches[-1])
            if number < len(self.mixers):
                embedded = self.embeddings[number](*one_hot(choice, [logits.shape[1]]))
                change = self.mixers[number](torch.cat([features, embedded], 1))
                features = (features + change).relu()
        return branches
