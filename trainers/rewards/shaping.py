"""Clipping and normalising a signal's reward. Reported episode rewards stay the game's own."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from envs_api.steps import Array
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.device import upload
from trainers.experience.trajectory import Trajectories
from trainers.maths.returns import discounted_sum
from trainers.maths.scales import soft_asymmetric
from trainers.networks.moments import Moments
from trainers.settings.rewards import Clipping, Scaling, SignalSettings

_RATE = 1e-4
# Tables have a fixed size so that a run can resume with other numbers of games and agents. Beyond
# these, some share an entry.
_ENVIRONMENTS, AGENTS = 256, 4096


class Shaping(nn.Module):
    running_sums: Tensor

    def __init__(self, settings: SignalSettings) -> None:
        super().__init__()
        self._clipping, self._scaling = settings.clip, settings.normalize
        self._gamma = settings.gamma
        if self._scaling is Scaling.RETURNS:
            self.moments = Moments(1)
            self.register_buffer("running_sums", torch.zeros(AGENTS))
        elif self._scaling is not Scaling.NONE:
            per_environment = self._scaling is Scaling.PER_ENVIRONMENT
            self.moments = Moments(_ENVIRONMENTS if per_environment else 1, _RATE)

    def forward(self, reward: Tensor, batch: Tensors) -> Tensor:
        reward = self._clipped(reward)
        if self._scaling is Scaling.NONE:
            return reward
        mean, std = self.moments.mean.float(), self.moments.std
        if self._scaling is Scaling.RETURNS:
            return reward / std
        if self._scaling is Scaling.PER_ENVIRONMENT:
            entry = batch[keys.WORKER] % _ENVIRONMENTS
            mean, std = mean.gather(0, entry), std.gather(0, entry)
        # This factor gives returns unit variance, if rewards are independent.
        return (reward - mean) / std * math.sqrt(max(1 - self._gamma**2, 1e-4))

    def observe(self, reward: Tensor, trajectories: Trajectories) -> None:
        """Update the running statistics from the raw rewards of new experience."""
        if self._scaling is Scaling.NONE:
            return
        steps = np.flatnonzero(trajectories.is_new)
        reward = self._clipped(reward[upload(steps, reward.device)])
        if self._scaling is Scaling.RETURNS:
            agents, gammas = trajectories.rows[keys.AGENT][steps], np.full(len(steps), self._gamma)
            # The sums run on across episode boundaries.
            reward = running_sums(self.running_sums, reward, agents, gammas)
        entries = np.arange(len(self.moments.count))
        owners = trajectories.rows[keys.WORKER][steps, None] % len(entries) == entries
        self.moments.update(reward.unsqueeze(1), upload(owners, reward.device))

    def _clipped(self, reward: Tensor) -> Tensor:
        if self._clipping is Clipping.ABS_ONE:
            return reward.clamp(-1, 1)
        return soft_asymmetric(reward) if self._clipping is Clipping.SOFT_ASYMMETRIC else reward


def running_sums(table: Tensor, reward: Tensor, agents: Array, gammas: Array) -> Tensor:
    """At each step, in some order, its reward plus its γ times the agent's sum before.

    `table` carries each agent's latest sum from one call to the next.
    """
    device, order = reward.device, np.argsort(agents % AGENTS, kind="stable")[::-1].copy()
    agents = agents[order] % AGENTS  # each agent's newest step first, since sums run from the back
    oldest = upload(np.append(agents[1:] != agents[:-1], True), device)
    newest = np.flatnonzero(np.diff(agents, prepend=-1))
    decay = upload(gammas[order], device).float()
    terms = reward[upload(order, device)] + oldest * decay * table[upload(agents, device)]
    sums = discounted_sum(terms, decay * ~oldest, longest=len(terms))
    table[upload(agents[newest], device)] = sums[upload(newest, device)]
    return sums
