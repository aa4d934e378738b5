"""What XQC brings down as a run goes on, so that it explores early and ships what it learned."""

import math
from itertools import compress

import numpy as np
import torch
from torch import Tensor, nn

from trainers.engine.context import Context
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import XQCHyperparameters
from trainers.settings.rewards import BONUSES

_WARM_UP_EXPLORATION = 1000  # an untrained policy has nothing to add to exploring episodes
_HEAD_START, _HEAD_START_SHARE = 150, 0.25  # gradient steps, or this share of a shorter run
_RESETS = 1, 1.5, 2.25, 3.375, 5, 7.5  # in warm-ups
_RESET_SHARE = 0.15  # of the run, after which there are none
_STALL_SHARE = 0.25  # of the run so far, with no better score
_LAST_ALPHA = 2e-4  # to which the cap falls, in units of the returns' scale
_ALPHA_FALL = 0.4, 0.9  # the progress at which it begins to, and gets there
_FIRST_STD = 0.4  # nearly uniform. It falls to `target_std` by the time that the cap begins to fall
_STD_UPDATES = 12_000  # or within these gradient steps, since a long run may be stopped early


class Annealing(nn.Module):
    log_alpha_cap: Tensor
    continuous_entropy: Tensor  # that is sought, of all such actions together
    bonus_weights: Tensor
    bonus_shares: Tensor
    is_aim: Tensor

    def __init__(self, context: Context, signals: RewardSignals) -> None:
        super().__init__()
        settings, tuning = context.settings, context.settings.hyperparameters
        assert isinstance(tuning, XQCHyperparameters)
        self._context, self._tuning, self.n_step = context, tuning, tuning.n_step
        self._select, self._names, self.signals = signals.select, signals.names, signals.names
        strengths = torch.tensor([abs(signal.strength) for signal in signals])
        is_aim = torch.tensor([name not in BONUSES for name in signals.names])
        is_aim |= ~(strengths * is_aim).any()  # bonuses alone are aims like any other
        self._aims = list(compress(signals.names, is_aim))
        shares = nn.functional.normalize(strengths * ~is_aim, p=1, dim=0)
        self.register_buffer("bonus_shares", shares, persistent=False)
        self.register_buffer("is_aim", is_aim.float(), persistent=False)
        self.register_buffer("bonus_weights", torch.zeros_like(shares), persistent=False)
        self.register_buffer("log_alpha_cap", torch.zeros(()), persistent=False)
        self.register_buffer("continuous_entropy", torch.zeros(()), persistent=False)
        self._explores = bool(tuning.exploration) and not settings.self_play

    def early_resets(self) -> list[int]:
        """Many agents in long episodes would spend all of the first updates where an untrained
        policy got them, perhaps stuck or upside down, and would learn to play from there.
        """
        if not self._explores:
            return []
        steps = (round(self._tuning.buffer_init_steps * each) for each in _RESETS)
        budget = self._context.settings.max_steps or math.inf
        return [step for step in steps if step <= _RESET_SHARE * budget]

    def exploration(self, critic_steps: int, *, is_guided: bool) -> float | None:
        """Play that `is_guided` by demonstrations needs none."""
        if not self._explores:
            return None
        step, has_choices = self._context.progress.state.step, self._context.spec.actions.branches
        if is_guided or (self._is_thriving(step) and not has_choices):
            return 0.0
        left = self._left(step)
        return self._tuning.exploration * (left if critic_steps else _WARM_UP_EXPLORATION)

    def follow(self, step: int, critic_steps: int) -> None:
        tuning, left = self._tuning, self._left(step)
        weight = tuning.bonus_weight * left * (not self._is_thriving(step))
        self.bonus_weights.copy_(weight * self.bonus_shares)
        self.signals = self._names if weight else self._aims  # the others need no values
        # Returns of many steps value the older, noisier policies that filled the buffer.
        last = tuning.final_n_step or tuning.n_step
        self.n_step = round(last * (tuning.n_step / last) ** left)
        has_rivals = bool(self._context.settings.self_play)  # who exploit a predictable policy
        done = 0 if has_rivals else np.interp(self._context.progress.at(step), _ALPHA_FALL, (0, 1))
        fall = max(math.log(tuning.init_entcoef / _LAST_ALPHA), 0)
        self.log_alpha_cap.fill_(math.log(tuning.init_entcoef) - done * fall)
        entropy = math.log(self._std(step, critic_steps) * math.sqrt(2 * math.pi * math.e))
        self.continuous_entropy.fill_(self._context.spec.actions.continuous * entropy)

    def is_head_start(self, step: int, critic_steps: int) -> bool:
        """The critics get one, or the policy would commit to their noise."""
        return critic_steps < _HEAD_START and self._context.progress.at(step) < _HEAD_START_SHARE

    def signal_weights(self, scales: Tensor) -> Tensor:
        """For values in units of their `scales`. The aims keep their proportions, and sum to 1."""
        aims = scales * self._select(self.is_aim)
        return aims / aims.sum() + self._select(self.bonus_weights)

    def _std(self, step: int, critic_steps: int) -> float:
        """A policy that narrows while the critics are young keeps the first gait that pays."""
        last = self._tuning.target_std
        if not self._explores or self._context.settings.behavioral_cloning:
            return last
        done = max(self._context.progress.at(step) / _ALPHA_FALL[0], critic_steps / _STD_UPDATES)
        return last * math.pow(max(_FIRST_STD / last, 1), max(1 - done, 0))

    def _is_thriving(self, step: int) -> bool:
        """Whether the game's own reward is positive and rising, so that it is guide enough."""
        scores = self._context.scores
        is_rising = step - scores.gained_at <= max(1.5 * scores.interval, _STALL_SHARE * step)
        return bool(scores.has_risen and is_rising and scores.latest and scores.latest.mean > 0)

    def _left(self, step: int) -> float:
        share = self._tuning.exploration_fraction
        return max(1 - self._context.progress.at(step) / share, 0) if share else 0.0
