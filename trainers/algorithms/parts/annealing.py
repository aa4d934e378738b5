"""What XQC brings down as a run goes on, so that it explores early and ships what it learned."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainers.engine.context import Context
from trainers.settings.hyperparameters import XQCHyperparameters
from trainers.settings.rewards import BONUSES

_WARM_UP_EXPLORATION = 1000  # an untrained policy has nothing to add to exploring episodes
_LAST_ALPHA = 2e-4  # to which the cap falls, in units of the returns' scale


class Annealing(nn.Module):
    log_alpha_cap: Tensor
    bonus_weights: Tensor
    bonus_shares: Tensor
    is_aim: Tensor

    def __init__(self, context: Context, signals: Sequence[str]) -> None:
        super().__init__()
        settings, tuning = context.settings, context.settings.hyperparameters
        assert isinstance(tuning, XQCHyperparameters)
        self._context, self._tuning, self.n_step = context, tuning, tuning.n_step
        self._explores = tuning.exploration and not (
            settings.behavioral_cloning or settings.self_play
        )
        strengths = torch.tensor([abs(settings.reward_signals[name].strength) for name in signals])
        is_aim = torch.tensor([name not in BONUSES for name in signals])
        is_aim |= ~(strengths * is_aim).any()  # bonuses alone are aims like any other
        shares = nn.functional.normalize(strengths * ~is_aim, p=1, dim=0)
        self.register_buffer("bonus_shares", shares, persistent=False)
        self.register_buffer("is_aim", is_aim.float(), persistent=False)
        self.register_buffer("bonus_weights", torch.zeros(len(signals)), persistent=False)
        self.register_buffer("log_alpha_cap", torch.zeros(()), persistent=False)

    def exploration(self, *, has_learned: bool) -> float | None:
        if not self._explores:
            return None
        left = self._left(self._context.progress.state.step)
        return self._tuning.exploration * (left if has_learned else _WARM_UP_EXPLORATION)

    def follow(self, step: int) -> None:
        tuning, left = self._tuning, self._left(step)
        self.bonus_weights.copy_(tuning.bonus_weight * left * self.bonus_shares)
        # Returns of many steps value the older, noisier policies that filled the buffer.
        last = tuning.final_n_step or tuning.n_step
        self.n_step = round(last * (tuning.n_step / last) ** left)
        has_rivals = bool(self._context.settings.self_play)  # who exploit a predictable policy
        done = 0 if has_rivals else self._context.progress.at(step)
        fall = max(math.log(tuning.init_entcoef / _LAST_ALPHA), 0)
        self.log_alpha_cap.fill_(math.log(tuning.init_entcoef) - done * fall)

    def signal_weights(self, scales: Tensor) -> Tensor:
        """For values in units of their `scales`. The aims keep their proportions, and sum to 1."""
        aims = scales * self.is_aim
        return aims / aims.sum() + self.bonus_weights

    def _left(self, step: int) -> float:
        share = self._tuning.exploration_fraction
        return max(1 - self._context.progress.at(step) / share, 0) if share else 0.0
