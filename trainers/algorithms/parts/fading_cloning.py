"""Starting from a clone, and keeping close to the demonstrations until play is as good."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from trainers.algorithms.parts.cloning import cloning_step, imitation_error
from trainers.algorithms.parts.demonstration_replay import (
    SHARE,
    DemonstrationReplay,
    game_rewards,
)
from trainers.engine.adam import Adam
from trainers.engine.context import Context
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.batch import Batch, JoinedBatch
from trainers.experience.trajectory import EpisodeTotals, Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.distributions import ActionDistribution
from trainers.maths.losses import masked_mean
from trainers.networks.actor import Actor
from trainers.settings.rewards import CloningSettings

_WEIGHT = 0.3  # beside values whose deviation is about 1
_DOUBT, _DOUBTING_UPDATES = 20, 300  # so that newborn critics, which are noise, undo no clone
_FIRST_UPDATES = 500
_CLONE_EPISODES = 16  # whose mean return is the one to match, if the recorded ones cannot be used
_FADE, _FADING_STEPS = 0.05, 5000  # a good episode takes this much off the weight's log, or more
_SHORTFALL = 0.15  # that is still good, since play cannot get better while the term holds it back


class FadingCloning(nn.Module):
    """A term for the policy's loss. Each episode about as good as the demonstrations weakens it,
    and each worse one brings half as much back.
    """

    weight: Tensor

    def __init__(
        self, context: Context, settings: CloningSettings, actor: Actor, replay: DemonstrationReplay
    ) -> None:
        super().__init__()
        self._context, self._settings, self._replay = context, settings, replay
        self._totals = EpisodeTotals()
        self._buffer = UpdateBuffer.holding(replay.shown, context.sequence_length, context.device)
        self._batch_size = settings.batch_size or context.settings.hyperparameters.batch_size
        self.optimizer = Adam(actor.parameters(), context.settings.hyperparameters.learning_rate)
        self._step = cloning_step(context, actor, self.optimizer, by_batch=True)
        self.register_buffer("weight", torch.tensor(_WEIGHT * settings.strength))
        actor.senses.update(replay.shown)
        paid = replay.episodes
        self._recorded_returns = paid.sums(game_rewards(paid)[:, None])[paid.ends_episode]

    @property
    def is_due(self) -> bool:
        passes, batches = self._settings.num_epoch, len(self._buffer) / self._batch_size
        updates = _FIRST_UPDATES if passes is None else passes * batches
        return bool(self._settings.strength) and self._context.counters["cloned"] < updates

    def start(self) -> Iterator[None]:
        """Plain cloning, before anything else is learned."""
        while self.is_due:
            batch = self._buffer.sample(self._batch_size, self._context.random)
            self._context.metrics.add(self._step(batch))
            self._context.counters["cloned"] += 1
            yield

    def beside(self, live: Batch) -> JoinedBatch:
        size = round(len(live) * SHARE / (1 - SHARE))
        return JoinedBatch(live, self._buffer.sample(size, self._context.random))

    def loss(self, actor: Actor, policy: ActionDistribution, batch: Tensors) -> Tensor:
        errors = imitation_error(actor, policy, batch, sampled=False)
        return self.weight * masked_mean(errors, batch[keys.DEMONSTRATED] * batch[keys.LOSS_MASK])

    def observe(self, trajectories: Trajectories, step: int) -> None:
        counters, settings = self._context.counters, self._settings
        columns = np.c_[game_rewards(trajectories), np.ones(len(trajectories.rows))]
        for totals in self._totals.add(trajectories.outline(), trajectories.sums(columns)):
            if totals is not None and "extrinsic" in self._context.settings.reward_signals:
                self._judge(*totals.tolist())
        left = max(1 - step / settings.steps, 0) if settings.steps else 1
        doubt = 1 + _DOUBT * math.exp(-counters["critic_steps"] / _DOUBTING_UPDATES)
        self.weight.fill_(_WEIGHT * settings.strength * left * doubt * math.exp(-counters["faded"]))

    def _judge(self, earned: float, steps: float) -> None:
        counters = self._context.counters
        if self._replay.is_trusted and len(self._recorded_returns):
            to_match = self._recorded_returns.mean()
        elif counters["clone_episodes"] < _CLONE_EPISODES:
            counters["clone_episodes"] += 1
            counters["clone_return"] += earned / _CLONE_EPISODES
            return
        else:
            to_match = counters["clone_return"]
        is_good = earned >= to_match - _SHORTFALL * abs(to_match)
        change = max(_FADE, steps / _FADING_STEPS) * (1 if is_good else -0.5)
        counters["faded"] = min(max(counters["faded"] + change, 0), 10)
