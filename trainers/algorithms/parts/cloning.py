"""Behavioral cloning: its loss, and its use beside reinforcement."""

from collections.abc import Iterator
from contextlib import nullcontext
from itertools import islice

import torch
from attrs import define
from torch import Tensor, nn

from trainers.engine.adam import Adam
from trainers.engine.context import Context
from trainers.engine.step import Results, Step, Tensors
from trainers.experience import keys
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.distributions import ActionDistribution, join
from trainers.maths.losses import masked_mean
from trainers.maths.schedules import FLOORS, scheduled
from trainers.networks.actor import Actor
from trainers.networks.batch_norm import batch_statistics
from trainers.settings.fields import Schedule
from trainers.settings.rewards import CloningSettings

LOSS_TAG = "Losses/Pretraining Loss"


def imitation_error(
    actor: Actor, policy: ActionDistribution, batch: Tensors, *, sampled: bool
) -> Tensor:
    """For each row, squared error in the game's units plus cross-entropy averaged over branches.

    Comparing a `sampled` action, rather than the mean, also narrows the policy.
    """
    errors = []
    if gaussian := policy.gaussian:
        action = actor.in_game_units(gaussian.sample() if sampled else gaussian.mean)
        errors.append((action - batch[keys.CONTINUOUS]).square().mean(dim=1))
    if policy.branches:
        errors.append(-join(policy.choice_log_probs(batch[keys.DISCRETE])).mean(dim=1))
    return sum(errors[1:], errors[0])


def cloning_step(
    context: Context, actor: Actor, optimizer: Adam, *, by_batch: bool = False
) -> Step:
    """A gradient step on demonstrations. Batch normalisation may go `by_batch`, and follow them."""

    def clone(batch: Tensors) -> Results:
        with batch_statistics(actor) if by_batch else nullcontext():
            errors = imitation_error(actor, actor.policy(batch), batch, sampled=True)
        optimizer.minimise(loss := masked_mean(errors, batch.loss_mask()))
        return {LOSS_TAG: loss}

    return Step(clone, context.compute)


@define
class CloningState:
    last_step: int = 0  # at which it cloned


class Cloning(nn.Module):
    """The `behavioral_cloning` section: passes over demonstrations, with its own optimiser."""

    def __init__(self, context: Context, settings: CloningSettings, actor: Actor) -> None:
        super().__init__()
        self._context, self._settings = context, settings
        self.state = context.saved("cloning", CloningState())
        tuning = context.settings.hyperparameters
        self._rate = tuning.learning_rate * settings.strength
        self._batch_size = settings.batch_size or tuning.batch_size
        self.optimizer = Adam(actor.parameters(), self._rate, tuning.max_grad_norm)
        self._step = cloning_step(context, actor, self.optimizer)
        demonstrations = context.demonstrations(settings)
        self._demonstrations = UpdateBuffer.holding(
            demonstrations, context.sequence_length, context.device
        )
        if actor.memory_size:
            blank = torch.zeros(len(demonstrations.rows), actor.memory_size, device=context.device)
            self._demonstrations.set_column(keys.MEMORY, blank)

    def update(self, step: int) -> Iterator[None]:
        settings, counted = self._settings, self._settings.steps
        if not self._rate or 0 < counted <= self.state.last_step:
            return
        # As in ML-Agents the rate lags one call behind, so there is cloning at the first update
        # even when `steps` is shorter than the buffer.
        done = self.state.last_step / counted if counted else 0
        rate = scheduled(Schedule.LINEAR, self._rate, FLOORS["learning_rate"], done)
        self.optimizer.learning_rate.fill_(rate)
        self.state.last_step = step
        most_batches = settings.samples_per_update // self._batch_size or None
        for _ in range(settings.num_epoch or 3):
            batches = self._demonstrations.minibatches(self._batch_size, self._context.random)
            for batch in islice(batches, most_batches):
                self._context.metrics.add(self._step(batch))
                yield


def cloning_for(context: Context, actor: Actor) -> Cloning | None:
    settings = context.settings.behavioral_cloning
    return Cloning(context, settings, actor) if settings else None
