"""Targets that look n steps ahead."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.maths.returns import n_step_return
from trainers.networks.preprocessing import ObservationPreprocessor
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import QLearningHyperparameters


class NStepTargets:
    """A row's n steps stop early at the end of its trajectory."""

    def __init__(self, signals: RewardSignals, senses: ObservationPreprocessor) -> None:
        tuning = signals.context.settings.hyperparameters
        assert isinstance(tuning, QLearningHyperparameters)
        self._signals, self._senses, self.n = signals, senses, tuning.n_step

    def returns(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """[rows, signals] each: the discounted rewards, and γⁿ, or 0 after a termination."""
        steps = [batch.ahead(k) for k in range(self.n)]
        return n_step_return(
            [self._signals.rewards(step) for step in steps],
            [self._signals.discounts(step[keys.TERMINATED]) for step in steps],
            batch[keys.STEPS_LEFT].unsqueeze(1),
        )

    @torch.no_grad()
    def later(
        self,
        batch: Tensors,
        network: Callable[[list[Tensor], Tensor | None], Tensor],
        memory: Tensor | None,
    ) -> Tensor:
        """A network's output on the observation that each row's steps lead to."""
        if memory is None:
            return network(self.later_observations(batch), None)
        outputs = network(self.extended_observations(batch), memory)
        return outputs.index_select(0, self.extended_rows(batch)[1])

    def later_observations(self, batch: Tensors) -> list[Tensor]:
        return self._senses.read(batch.ahead(self.n - 1), keys.following)

    def extended_observations(self, batch: Tensors) -> list[Tensor]:
        """For a network with memory: each sequence, run on for n more rows."""
        return self._senses.read(batch, partial(keys.extended, self.n))

    def extended_rows(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        """Where each row is among those, and where its steps lead."""
        left = batch[keys.STEPS_LEFT]
        rows = torch.arange(len(left), device=left.device)
        rows = rows + rows // self._signals.context.sequence_length * self.n
        return rows, rows + left.clamp(max=self.n)

    def later_mask(self, batch: Tensors) -> Tensor:
        """The choices that are allowed there."""
        return batch.ahead(self.n - 1)[keys.following(keys.ACTION_MASK)]
