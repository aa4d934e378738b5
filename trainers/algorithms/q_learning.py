"""What SAC and DQN share: n-step targets, and replay by priority."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from trainers.algorithms.off_policy import OffPolicy
from trainers.engine.context import Context
from trainers.engine.step import Results, Step, Tensors
from trainers.experience import keys
from trainers.experience.priorities import PrioritizedReplay
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.losses import masked_mean
from trainers.maths.returns import n_step_return
from trainers.maths.schedules import scheduled
from trainers.settings.fields import Schedule
from trainers.settings.hyperparameters import QLearningHyperparameters

_ERRORS = "errors"


class QLearning(OffPolicy):
    tuning: QLearningHyperparameters

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.gradient_step = Step(self._descend, context.compute)

    @abstractmethod
    def descend(self, batch: Tensors) -> tuple[Results, Tensor]:
        """Take a gradient step. Return statistics, and the [rows, ...] errors of Q."""

    def make_replay(self, capacity: int) -> UpdateBuffer:
        layout = self.context.sequence_length, capacity, self.context.device
        alpha = self.tuning.priority_alpha
        return PrioritizedReplay(*layout, alpha) if alpha else UpdateBuffer(*layout)

    def learn(self, step: int) -> None:
        context, tuning = self.context, self.tuning
        if not isinstance(self.replay, PrioritizedReplay):
            batch = self.replay.sample(tuning.batch_size, context.random)
            return context.metrics.add(self.gradient_step(batch))
        beta = scheduled(Schedule.LINEAR, tuning.priority_beta, 1, step, context.settings.max_steps)
        batch, places = self.replay.sample_by_priority(tuning.batch_size, context.random, beta)
        results = dict(self.gradient_step(batch))
        self.replay.report(places, results.pop(_ERRORS))
        context.metrics.add(results)

    def weighted_mean(self, batch: Tensors, losses: Tensor) -> Tensor:
        """Of [rows, k] losses, undoing the bias of prioritized sampling."""
        if self.tuning.priority_alpha:
            losses = losses * batch[keys.IMPORTANCE].unsqueeze(1)
        return masked_mean(losses, batch.loss_mask())

    def backup(self, batch: Tensors, later_values: Tensor) -> Tensor:
        """[rows, signals]: up to n steps' rewards, plus the value of where they led."""
        steps = [batch.ahead(k) for k in range(self.tuning.n_step)]
        total, factor = n_step_return(
            [self.signals.rewards(step) for step in steps],
            [self.signals.discounts(step[keys.TERMINATED]) for step in steps],
            batch[keys.STEPS_LEFT].unsqueeze(1),
        )
        return total + factor * later_values

    @torch.no_grad()
    def later(
        self,
        batch: Tensors,
        network: Callable[[list[Tensor], Tensor | None], Tensor],
        memory: Tensor | None,
    ) -> Tensor:
        """A network's output on the observation that each row's n steps lead to."""
        n, senses = self.tuning.n_step, self.actor.senses
        if memory is None:
            return network(senses.read(batch.ahead(n - 1), keys.following), None)
        outputs = network(senses.read(batch, partial(keys.extended, n)), memory)
        left = batch[keys.STEPS_LEFT]
        rows = torch.arange(len(left), device=left.device)
        skipped = rows // self.context.sequence_length * n  # the earlier sequences' extra rows
        return outputs.index_select(0, rows + skipped + left.clamp(max=n))

    def _descend(self, batch: Tensors) -> Results:
        statistics, errors = self.descend(batch)
        if self.tuning.priority_alpha:
            statistics[_ERRORS] = errors.detach().abs().mean(dim=1) * batch[keys.LOSS_MASK]
        return statistics
