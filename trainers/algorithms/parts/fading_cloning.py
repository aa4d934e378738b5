"""Starting from a clone, and keeping close to the demonstrations until play is as good."""

import math
from collections.abc import Iterator

import torch
from attrs import define
from torch import Tensor, nn

from trainers.algorithms.parts.cloning import cloning_step, imitation_error
from trainers.algorithms.parts.demonstration_replay import (
    SHARE,
    DemonstrationReplay,
)
from trainers.engine.adam import Adam
from trainers.engine.context import Context
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.batch import Batch, JoinedBatch
from trainers.experience.scores import Score
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.distributions import ActionDistribution
from trainers.maths.losses import masked_mean
from trainers.networks.actor import Actor
from trainers.settings.rewards import CloningSettings

_WEIGHT = 0.3  # beside values whose deviation is about 1
# Untrained critics give noise, so the weight starts this much higher, for these gradient steps.
_WARM_UP_WEIGHT, _WARM_UP_UPDATES = 20, 300
_PRETRAINING_UPDATES = 500
_CLONE_EPISODES = 16  # whose mean return is the one to match, if the recorded ones cannot be used
_DECAY, _DECAY_STEPS = 0.05, 5000  # off the weight's log: for a good episode, or 1 for these steps
_SHORTFALL = 0.15  # that is still good, since play cannot get better while the term holds it back


@define
class RegularizerState:
    pretraining_steps: int = 0
    decay: float = 0.0  # of the weight's log
    clone_episodes: int = 0
    clone_return: float = 0.0
    scored_at: int = 0  # the step of the last score that was counted


class FadingCloning(nn.Module):
    """A term for the policy's loss. Each score about as good as the demonstrations weakens it,
    and each worse one brings half as much back. Whatever the scores, it is gone as the run ends.
    """

    weight: Tensor

    def __init__(
        self, context: Context, settings: CloningSettings, actor: Actor, replay: DemonstrationReplay
    ) -> None:
        super().__init__()
        self._context, self._settings, self._replay = context, settings, replay
        self._state = context.saved("cloning_regularizer", RegularizerState())
        self._buffer = UpdateBuffer.holding(
            replay.all_episodes, context.sequence_length, context.device
        )
        self._batch_size = settings.batch_size or context.settings.hyperparameters.batch_size
        self.optimizer = Adam(actor.parameters(), context.settings.hyperparameters.learning_rate)
        self._step = cloning_step(context, actor, self.optimizer, by_batch=True)
        self.register_buffer("weight", torch.tensor(_WEIGHT * settings.strength))
        actor.senses.update(replay.all_episodes)
        paid = replay.episodes
        self._recorded_returns = paid.sums(paid.game_rewards[:, None])[paid.ends_episode]

    @property
    def is_due(self) -> bool:
        passes, batches = self._settings.num_epoch, len(self._buffer) / self._batch_size
        updates = _PRETRAINING_UPDATES if passes is None else passes * batches
        return bool(self._settings.strength) and self._state.pretraining_steps < updates

    def start(self) -> Iterator[None]:
        """Plain cloning, before anything else is learned."""
        while self.is_due:
            batch = self._buffer.sample(self._batch_size)
            self._context.metrics.add(self._step(batch))
            self._state.pretraining_steps += 1
            yield

    def beside(self, live: Batch) -> JoinedBatch:
        size = round(len(live) * SHARE / (1 - SHARE))
        return JoinedBatch(live, self._buffer.sample(size))

    def loss(self, actor: Actor, policy: ActionDistribution, batch: Tensors) -> Tensor:
        errors = imitation_error(actor, policy, batch, sampled=False)
        return self.weight * masked_mean(errors, batch[keys.DEMONSTRATED] * batch[keys.LOSS_MASK])

    def follow(self, step: int, critic_steps: int) -> None:
        context, settings = self._context, self._settings
        left = max(1 - step / settings.steps, 0) if settings.steps else 1
        left = min(left, 1 - context.progress.at(step))
        is_scored = "extrinsic" in context.settings.reward_signals
        if is_scored and (score := context.scores.latest) and score.step > self._state.scored_at:
            self._count(score)
        warm_up = 1 + _WARM_UP_WEIGHT * math.exp(-critic_steps / _WARM_UP_UPDATES)
        self.weight.fill_(
            _WEIGHT * settings.strength * left * warm_up * math.exp(-self._state.decay)
        )

    def _count(self, score: Score) -> None:
        state, steps = self._state, self._context.scores.interval
        state.scored_at = score.step
        if self._replay.is_trusted and len(self._recorded_returns):
            to_match = self._recorded_returns.mean()
        elif state.clone_episodes < _CLONE_EPISODES:
            counted = min(score.episodes, _CLONE_EPISODES - state.clone_episodes)
            state.clone_episodes += counted
            state.clone_return += score.mean * counted / _CLONE_EPISODES
            return
        else:
            to_match = state.clone_return
        is_good = score.mean + score.error >= to_match - _SHORTFALL * abs(to_match)
        change = max(_DECAY * score.episodes, steps / _DECAY_STEPS) * (1 if is_good else -0.5)
        state.decay = min(max(state.decay + change, 0), 10)
