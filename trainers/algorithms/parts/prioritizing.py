"""Losses on replayed batches, which may have been drawn by priority."""

import torch
from torch import Tensor, nn

from trainers.engine.context import Context
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.batch import JoinedBatch
from trainers.experience.priorities import PrioritizedReplay
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.losses import masked_mean
from trainers.maths.schedules import scheduled
from trainers.settings.fields import Schedule
from trainers.settings.hyperparameters import QLearningHyperparameters


class Prioritizer(nn.Module):
    beta: Tensor

    def __init__(self, context: Context, buffer: UpdateBuffer) -> None:
        super().__init__()
        tuning = context.settings.hyperparameters
        assert isinstance(tuning, QLearningHyperparameters)
        self._context, self._first_beta = context, tuning.priority_beta
        self._replay = buffer if isinstance(buffer, PrioritizedReplay) else None
        self.register_buffer("beta", torch.tensor(float(self._first_beta)), persistent=False)

    def follow(self, step: int) -> None:
        progress = self._context.progress.at(step)
        self.beta.fill_(scheduled(Schedule.LINEAR, self._first_beta, 1, progress))

    def mean(self, batch: Tensors, losses: Tensor) -> Tensor:
        """Of [rows, k] losses, undoing the bias of prioritized sampling."""
        if self._replay is not None:
            weights = self._replay.importance(self._live_starts(batch), self.beta)
            weights = weights[:, None].expand(-1, self._context.sequence_length).flatten()
            losses = (
                losses
                * nn.functional.pad(weights, (0, len(losses) - len(weights)), value=1)[:, None]
            )
        return masked_mean(losses, batch.loss_mask())

    def report(self, batch: Tensors, errors: Tensor) -> None:
        """Set a batch's priorities from its [rows, k] errors, after its `mean` has been taken."""
        if self._replay is not None:
            starts, sizes = self._live_starts(batch), errors.detach().abs().mean(dim=1)
            live = slice(len(starts) * self._context.sequence_length)
            self._replay.report(starts, (sizes * batch[keys.LOSS_MASK])[live])

    def _live_starts(self, batch: Tensors) -> Tensor:
        live = batch.columns.live if isinstance(batch.columns, JoinedBatch) else batch.columns
        return batch[keys.ROW][: len(live) : self._context.sequence_length]
