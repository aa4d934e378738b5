"""How large each signal's returns are, so that they can be brought within a critic's range."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from trainers.experience import keys
from trainers.experience.device import upload
from trainers.experience.trajectory import Trajectories
from trainers.networks.moments import Moments
from trainers.rewards.shaping import RunningSums
from trainers.rewards.signal import RewardSignal
from trainers.rewards.signals import RewardSignals
from trainers.settings.rewards import Scaling

_LEAST_SHARE = 0.1  # or a γ near 1 would leave a return too few atoms


class ReturnScale(nn.Module):
    """The deviation of the running discounted return, or more if that would not fit in ±`reach`.

    A signal with a known bound keeps one scale: its rewards change as it learns, so those of the
    past are no guide.
    """

    largest: Tensor
    scale: Tensor

    def __init__(self, signal: RewardSignal, reach: float) -> None:
        super().__init__()
        self._episodic, self._reach = signal.episodic, reach
        self.moments = Moments(1)
        self.register_buffer("largest", torch.zeros(1))
        self.register_buffer("scale", torch.ones(1))
        self.running_sums, self.running_weights = RunningSums(), RunningSums()
        self._is_fixed = bool(signal.largest_return) and signal.settings.normalize is Scaling.NONE
        if self._is_fixed and signal.largest_return:
            self.scale.fill_(max(abs(signal.strength) * signal.largest_return / reach, 1e-12))

    def observe(self, reward: Tensor, trajectories: Trajectories, gamma: float) -> None:
        if self._is_fixed:
            return
        rows, steps = trajectories.rows, np.flatnonzero(trajectories.is_step)
        gammas = gamma * ~(rows[keys.FIRST][steps] & self._episodic)
        reward = reward[upload(steps, reward.device)]
        agents = rows[keys.AGENT][steps]
        sums = self.running_sums.add(reward, agents, gammas).unsqueeze(1)
        self.moments.update(sums, torch.ones_like(sums))
        # A value runs on past a time limit, so the sum by then is only a share of it.
        shares = self.running_weights.add(torch.full_like(reward, 1 - gamma), agents, gammas)
        is_cut = upload(rows[keys.TRUNCATED][steps], reward.device)
        values = sums / torch.where(is_cut, shares.clamp(min=_LEAST_SHARE), 1).unsqueeze(1)
        torch.maximum(self.largest, values.abs().amax(dim=0), out=self.largest)
        spread = torch.minimum(self.moments.std, self.largest)  # `std` alone has a floor
        self.scale.copy_(torch.maximum(spread, self.largest / self._reach).clamp(min=1e-12))


class ReturnScales(nn.ModuleDict):
    """One for each signal."""

    def __init__(self, signals: RewardSignals, reach: float) -> None:
        pairs = zip(signals.names, signals, strict=True)
        self._each = {name: (signal, ReturnScale(signal, reach)) for name, signal in pairs}
        super().__init__({name: scale for name, (_, scale) in self._each.items()})
        for name, (_, scale) in self._each.items():
            signals.context.saved(f"{name} return scale", scale.running_sums)
            signals.context.saved(f"{name} return weights", scale.running_weights)

    def forward(self, signals: Sequence[str]) -> Tensor:
        return torch.cat([self._each[name][1].scale for name in signals])

    def observe(self, signals: Sequence[str], rewards: Tensor, trajectories: Trajectories) -> None:
        for name, reward in zip(signals, rewards.unbind(1), strict=True):
            signal, scale = self._each[name]
            scale.observe(reward, trajectories, signal.gamma)
