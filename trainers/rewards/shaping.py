"""Clipping and normalising a signal's reward. Reported episode rewards stay the game's own."""

import math
from typing import Any

import numpy as np
import torch
from attrs import Factory, define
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
# The table has a fixed size so that a run can resume with another number of games. Beyond this
# many, some share an entry.
_ENVIRONMENTS = 256


class Shaping(nn.Module):
    def __init__(self, settings: SignalSettings) -> None:
        super().__init__()
        self._clipping, self._scaling = settings.clip, settings.normalize
        self._gamma = settings.gamma
        if self._scaling is Scaling.RETURNS:
            self.moments = Moments(1)
            self.running_sums = RunningSums()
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
            reward = self.running_sums.add(reward, agents, gammas)
        entries = np.arange(len(self.moments.count))
        owners = trajectories.rows[keys.WORKER][steps, None] % len(entries) == entries
        self.moments.update(reward.unsqueeze(1), upload(owners, reward.device))

    def _clipped(self, reward: Tensor) -> Tensor:
        if self._clipping is Clipping.ABS_ONE:
            return reward.clamp(-1, 1)
        return soft_asymmetric(reward) if self._clipping is Clipping.SOFT_ASYMMETRIC else reward


@define
class RunningSums:
    """Each agent's discounted sum of rewards so far. From a checkpoint, both come as lists."""

    agents: Any = Factory(list)  # in order
    sums: Any = Factory(list)

    def add(self, reward: Tensor, agents: Array, gammas: Array) -> Tensor:
        """At each step, its reward plus its γ times the agent's sum before."""
        device, order = reward.device, np.argsort(agents, kind="stable")[::-1].copy()
        places = self._places(agents, device)[order]  # newest first, as sums run from the back
        oldest = upload(np.append(places[1:] != places[:-1], True), device)
        newest = np.flatnonzero(np.diff(places, prepend=-1))
        decay = upload(gammas[order], device).float()
        terms = reward[upload(order, device)] + oldest * decay * self.sums[upload(places, device)]
        sums = discounted_sum(terms, decay * ~oldest, longest=len(terms))
        self.sums[upload(places[newest], device)] = sums[upload(newest, device)]
        return sums[upload(order.argsort(), device)]

    def _places(self, agents: Array, device: torch.device) -> Array:
        self.agents, self.sums = (
            np.asarray(self.agents, np.int64),
            torch.as_tensor(self.sums, device=device),
        )
        places = self.agents.searchsorted(agents)
        if places.max() < len(self.agents) and (self.agents[places] == agents).all():
            return np.asarray(places)
        known, self.agents = self.agents, np.union1d(self.agents, agents)
        sums, self.sums = self.sums, torch.zeros(len(self.agents), device=device)
        self.sums[upload(self.agents.searchsorted(known), device)] = sums
        return np.asarray(self.agents.searchsorted(agents))
