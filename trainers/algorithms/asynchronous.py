"""What APPO and IMPALA share: learning from steps that an older policy collected."""

import logging
from collections.abc import Iterator

import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.algorithms.a2c import A2C
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.batch import Batch
from trainers.experience.trajectory import Trajectories
from trainers.maths.returns import vtrace
from trainers.settings.hyperparameters import AsynchronousHyperparameters

log = logging.getLogger(__name__)

BATCHES_WAITING = 2  # before the game is held


class Asynchronous(A2C):
    tuning: AsynchronousHyperparameters
    _warned = False

    def usable(self, trajectories: Trajectories) -> Array:
        lag = self.context.counters["updates"] - trajectories.rows[keys.POLICY_VERSION]
        return trajectories.is_new & (lag < self.tuning.max_lag)

    def loss_mask(self, batch: Tensors) -> Tensor:
        return batch[keys.USABLE]

    def one_pass(self) -> Iterator[Batch]:
        """However much has piled up, in batches of about `batch_size`."""
        count = max(self.buffer.steps // self.tuning.batch_size, 1)
        return self.buffer.shares(count, self.context.random)

    @torch.no_grad()
    def estimate(self, trajectories: Trajectories, rewards: Tensor) -> Tensor:
        usable = self.usable(trajectories)
        self.buffer.set_column(keys.USABLE, self.on_device(usable))
        self.context.metrics.add_values("Policy/Dropped For Lag", ~usable[trajectories.is_new])
        if not (usable.any() or self._warned):
            self._warned = True
            log.warning("Every step of an update was too old to learn from. Raise max_lag.")
        if not self.tuning.vtrace:
            return super().estimate(trajectories, rewards)
        actor, batch = self.actor, Tensors(trajectories.rows, self.context.device)
        features = self.encode_all(actor.body, self.buffer)
        if actor.body.memory is not None:
            features = actor.body.memory.along(features, trajectories)
        log_ratios = (
            self.log_probs(batch, actor.distribution(batch, features)) - batch[keys.LOG_PROBS]
        )
        ratios = log_ratios.sum(dim=1, keepdim=True).exp()
        shared = self.critic.body is actor.body
        values = self.values(features if shared else self.critic_features(trajectories))
        returns, advantages = vtrace(
            *self.transitions(trajectories, rewards, values, trajectories.rows[keys.TERMINATED]),
            rho := ratios.clamp(max=self.tuning.vtrace_rho),
            self.tuning.lambd * ratios.clamp(max=self.tuning.vtrace_c),
            longest=int(trajectories.lengths.max()),
        )
        self.store_returns(trajectories, returns, values)
        self.buffer.set_column(keys.RHO, rho)
        return advantages
