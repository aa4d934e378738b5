"""Offline behavioral cloning: `trainer_type: bc`, which needs no game."""

import copy
import logging
import math
from collections.abc import Iterator

import numpy as np
import torch
from attrs import define
from torch import Tensor, nn

from envs_api.specs import BehaviorSpec
from envs_api.steps import Array
from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.parts.cloning import LOSS_TAG, imitation_error
from trainers.algorithms.parts.hesitation import Hesitation
from trainers.algorithms.parts.restoring import StoredWeights
from trainers.algorithms.parts.schedules import Schedules
from trainers.engine.adam import GRADIENT_NORM
from trainers.engine.context import Context
from trainers.engine.step import Results, Step, Tensors, evaluate
from trainers.experience import keys
from trainers.experience.batch import Batch
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.distributions import join
from trainers.maths.losses import masked_mean
from trainers.networks.actor import RAW_RANGE, Actor
from trainers.networks.memory import RecurrentState
from trainers.settings.hyperparameters import BCHyperparameters
from trainers.settings.network import NetworkSettings

log = logging.getLogger(__name__)

VALIDATION_LOSS = "Losses/Validation Loss"
_STD_LIMITS = (0.2, 1.0)  # in raw units; the floor leaves PPO something to explore with
_FEWEST_BATCHES_BETWEEN_CHECKS = 20
# Modes have one width, in the game's units. A learned one would shrink onto the few samples.
_MODE_WIDTH = 0.25


@define
class BCState:
    samples: int = 0  # seen so far, which count as steps


class BC(Algorithm):
    """`live` learns, and `actor` keeps the weights that did best on held-out episodes.

    Where the evaluator scores it in the game, which is the better guide, `actor` has the newest.
    """

    tuning: BCHyperparameters
    best_loss: Tensor

    @classmethod
    def make_actor(cls, spec: BehaviorSpec, settings: NetworkSettings) -> Actor:
        actor = super().make_actor(spec, settings)
        actor.draws_modes = True
        return actor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.settings
        assert settings.behavioral_cloning
        self.state = context.saved("bc", BCState())
        demonstrations = context.demonstrations(settings.behavioral_cloning)
        self._buffer = UpdateBuffer.holding(demonstrations, context.sequence_length, context.device)
        self._training, self._validation = self._split(demonstrations)
        self.actor.senses.update(demonstrations)
        self.live = copy.deepcopy(self.actor)
        self.hesitation = (
            Hesitation(self._buffer, context.device) if self.tuning.hesitation else None
        )
        self.optimizer = context.optimizer(self.live, self.hesitation)
        self.register_buffer("best_loss", torch.tensor(math.inf))
        self.schedules = Schedules(context, self.optimizer)
        self.gradient_step = Step(self._gradient_step, context.compute)
        self.longest_episode = int(demonstrations.lengths.max())

    def restore(self, stored: StoredWeights) -> None:
        super().restore(stored if stored.resuming else stored.only("actor"))
        if not stored.only("live").tensors or not stored.resuming:
            self.live.load_state_dict(self.actor.state_dict())

    def observe(self, trajectories: Trajectories, step: int) -> None:
        """Play teaches it nothing."""

    def is_due(self) -> bool:
        return False

    def update(self, step: int) -> Iterator[None]:
        """Train for about one pass, and then validate."""
        state, size = self.state, self.tuning.batch_size
        self._refresh_memory()
        batches = 0
        while batches < _FEWEST_BATCHES_BETWEEN_CHECKS:
            for batch in self._buffer.minibatches(size, self.context.random, among=self._training):
                self.schedules.follow(state.samples)
                self.context.metrics.add(self.gradient_step(batch))
                state.samples += round(len(batch) * self._buffer.steps / len(self._buffer))
                batches += 1
                if self.context.progress.at(state.samples) == 1:
                    return self._validate()
                yield
        self._validate()

    def loss(self, batch: Tensors) -> tuple[Tensor, Results]:
        errors, _ = self._misfits(batch)
        loss = masked_mean(errors, batch.loss_mask())
        lag = {"Policy/Hesitation": self.hesitation.chance} if self.hesitation else {}
        return loss, {LOSS_TAG: loss} | lag

    def _gradient_step(self, batch: Tensors) -> Results:
        loss, results = self.loss(batch)
        norm = self.optimizer.minimise(loss)
        if decay := self.tuning.weight_decay:
            self.optimizer.shrink(decay)
        return results | {GRADIENT_NORM: norm}

    def _misfits(self, batch: Tensors) -> tuple[Tensor, list[Tensor]]:
        """Each row's loss, and perhaps how far its continuous actions are from the nearest mode.

        With several modes or with hesitation, the loss is the action's negative log-likelihood.
        """
        live = self.live
        features = live.features(batch, live.senses.read(batch))
        policy = live.distribution(batch, features)
        fits, gaps = policy.choice_log_probs(batch[keys.DISCRETE]) if policy.branches else [], []
        if policy.gaussian:
            modes, log_probs = live.every_mode(features)
            each_gap = modes - batch[keys.CONTINUOUS].unsqueeze(1)
            each_fit = log_probs - each_gap.square().sum(dim=2) / (2 * _MODE_WIDTH**2)
            fits.append(each_fit.logsumexp(dim=1, keepdim=True))
            gaps.append((each_fit.softmax(dim=1).unsqueeze(2) * each_gap).sum(dim=1))
        if not (live.modes or self.hesitation):
            return imitation_error(live, policy, batch, sampled=False), gaps
        surprise = -join(fits).sum(dim=1)
        return self.hesitation.surprise(surprise, batch) if self.hesitation else surprise, gaps

    def _split(self, demonstrations: Trajectories) -> tuple[Array, Array]:
        """The sequences to train on and to validate on. A resumed run splits them the same way."""
        share, lengths = self.tuning.validation_fraction, demonstrations.lengths
        pieces = -(-lengths[lengths > 0] // self.context.sequence_length)
        held_out = np.zeros(self._buffer.sequences, bool)
        if share and (episodes := len(pieces)) > 1:
            count = min(max(round(share * episodes), 1), episodes - 1)
            held_out = np.repeat(np.random.default_rng(0).permutation(episodes) < count, pieces)
        elif share:
            log.warning("There is only one episode, so its end is held out for validation.")
            held_out[len(held_out) - int(share * len(held_out)) :] = True
        training = np.flatnonzero(~held_out)
        return training, np.flatnonzero(held_out) if held_out.any() else training

    def _refresh_memory(self) -> None:
        """Give each sequence the memory that the live network would have on reaching it."""
        if (memory := self.live.body.memory) is not None:
            features = self.actor.encode_rows(self.live.body, self._buffer, self.context)
            RecurrentState(memory, keys.MEMORY).fill(self._buffer, features)

    def _validation_batches(self) -> Iterator[Batch]:
        size = max(self.context.evaluation_rows // self.context.sequence_length, 1)
        for start in range(0, len(self._validation), size):
            yield self._buffer.batch(self._validation[start : start + size])

    def _errors(self, batch: Tensors) -> Tensor:
        """Summed over real rows: 1, the loss, and the squared error of each continuous action."""
        losses, gaps = self._misfits(batch)
        columns = [torch.ones_like(losses).unsqueeze(1), losses.unsqueeze(1)]
        columns += [(RAW_RANGE * gap).square() for gap in gaps]
        return batch[keys.LOSS_MASK].unsqueeze(0) @ torch.cat(columns, dim=1)

    @torch.no_grad()
    def _validate(self) -> None:
        sums = evaluate(self._errors, self._validation_batches(), self.context.compute).sum(dim=0)
        loss, squared_errors = sums[1] / sums[0], sums[2:] / sums[0]
        self.context.metrics.add({VALIDATION_LOSS: loss})
        if isinstance(self.live.log_std, nn.Parameter):  # as unsure as it has reason to be
            self.live.log_std.copy_(squared_errors.sqrt().clamp(*_STD_LIMITS).log())
        better = (loss < self.best_loss) | bool(self.context.scores.count)
        pairs = zip(self.actor.state_dict().values(), self.live.state_dict().values(), strict=True)
        for kept, candidate in (*pairs, (self.best_loss, loss)):
            kept.copy_(torch.where(better, candidate, kept))
