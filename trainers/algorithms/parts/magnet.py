"""A pull towards a slowly moving copy of the policy (magnetic mirror descent, Sokota et al., 2023).

Rivals who each follow their gradient circle an equilibrium of mixed strategies. The pull damps
that. Unlike an entropy bonus it vanishes once the policy rests, so it leaves no blunders behind.
"""

import copy

import torch
from torch import Tensor, nn

from trainers.engine.context import Context
from trainers.engine.step import Tensors
from trainers.maths.distributions import ActionDistribution
from trainers.maths.losses import masked_mean
from trainers.networks.actor import Actor
from trainers.settings.behavior import SelfPlaySettings


class Magnet(nn.Module):
    is_set: Tensor

    def __init__(self, settings: SelfPlaySettings, actor: Actor) -> None:
        super().__init__()
        self._settings, self.actor = settings, copy.deepcopy(actor).requires_grad_(False)
        self.register_buffer("is_set", torch.zeros(()))

    @torch.no_grad()
    def follow(self, actor: Actor, steps: int) -> None:
        """Before an update on this many steps. The first may follow restored weights."""
        share = 1 - self.is_set * max(1 - steps / self._settings.magnet_steps, 0)
        for own, live in zip(self.actor.parameters(), actor.parameters(), strict=True):
            own.lerp_(live, share)
        for kept, current in zip(self.actor.buffers(), actor.buffers(), strict=True):
            kept.copy_(current)
        self.is_set.fill_(1)

    def loss(self, policy: ActionDistribution, batch: Tensors) -> Tensor:
        with torch.no_grad():
            magnet = self.actor.policy(batch)
        return self._settings.magnet * masked_mean(policy.divergence(magnet), batch.loss_mask())


def magnet_for(context: Context, actor: Actor) -> Magnet | None:
    settings = context.settings.self_play
    return Magnet(settings, actor) if settings and settings.magnet else None
