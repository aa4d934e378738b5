"""What policy-gradient methods share: fill a buffer, estimate advantages, learn, and empty it."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar

import torch
from torch import Tensor, nn

from envs_api.steps import Array
from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.parts.cloning import Cloning
from trainers.engine.adam import Adam
from trainers.engine.context import Context
from trainers.engine.step import Results, Step, Tensors
from trainers.experience import keys
from trainers.experience.batch import Batch
from trainers.experience.device import upload
from trainers.experience.keys import Key
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.distributions import ActionDistribution, join
from trainers.maths.losses import masked_mean
from trainers.maths.returns import bootstrap_from_own_value, generalized_advantages
from trainers.maths.schedules import BETA_FLOOR, scheduled
from trainers.networks.cpc import ActionConditionalCPC
from trainers.networks.critics import flat_action
from trainers.networks.memory import RecurrentState
from trainers.rewards.extrinsic import Extrinsic
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import EpisodeEnds, OnPolicyHyperparameters


class OnPolicy(Algorithm):
    """Unless overridden, it takes one plain policy-gradient step for each `batch_size` steps."""

    extrinsic: ClassVar[type[Extrinsic]] = Extrinsic
    critic_weight: ClassVar[float] = 0.5
    tuning: OnPolicyHyperparameters
    beta: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.signals = RewardSignals(context, self.extrinsic)
        trained = [*self.actor.parameters(), *self.build_critic().parameters()]
        self.cpc = None
        if self.tuning.cpc_weight:
            actions, encoding = context.spec.actions, context.settings.network_settings.widths[-1]
            sizes = encoding, self.actor.body.size, actions.flat_size
            self.cpc = ActionConditionalCPC(*sizes, self.tuning.cpc_horizon)
            trained += self.cpc.parameters()
        self.optimizer = Adam(trained, self.tuning.learning_rate, self.tuning.max_grad_norm)
        cloning = context.settings.behavioral_cloning
        self.cloning = Cloning(context, cloning, self.actor) if cloning else None
        self.register_buffer("beta", torch.zeros(()), persistent=False)
        self.buffer = UpdateBuffer(context.sequence_length, device=context.device)
        self.gradient_step = Step(self._descend, context.compute)

    @abstractmethod
    def build_critic(self) -> nn.Module:
        """Create and keep the critic, and return it."""

    @abstractmethod
    def estimate(self, trajectories: Trajectories, rewards: Tensor) -> Tensor:
        """Store what `critic_loss` needs in the buffer, and return [rows, signals] advantages."""

    @abstractmethod
    def critic_loss(
        self, batch: Tensors, observations: list[Tensor], actor_features: Tensor
    ) -> tuple[Tensor, Results]:
        """The critic's share of the loss, and statistics to report."""

    def objective(self, batch: Tensors, log_probs: Tensor) -> Tensor:
        """What the policy climbs, for each row, given each action component's log-probability."""
        return log_probs.sum(dim=1, keepdim=True) * batch[keys.ADVANTAGE]

    def batches(self) -> Iterable[Batch]:
        return self.buffer.shares(1, self.context.random)

    def is_due(self) -> bool:
        return self.buffer.steps >= self.tuning.batch_size

    @property
    def tolerable_backlog(self) -> int:
        return self.tuning.batch_size

    def usable(self, trajectories: Trajectories) -> Array:
        """The rows to learn from."""
        return trajectories.is_step

    def loss_mask(self, batch: Tensors) -> Tensor | None:
        return batch.loss_mask()

    def observe(self, trajectories: Trajectories, step: int) -> None:
        self.actor.senses.update(trajectories)
        self.signals.observe(trajectories)
        self.store(trajectories)

    def store(self, trajectories: Trajectories) -> None:
        self.buffer.append(trajectories)

    def update(self, step: int) -> Iterator[None]:
        self.follow_schedules(step)
        trajectories = self.buffer.trajectories()
        self.report_lag(trajectories)
        rewards = self.signals.score(self.buffer)
        advantages = self.estimate(trajectories, rewards).mean(dim=1, keepdim=True)
        if self.tuning.normalize_advantages:
            mask = self.on_device(self.usable(trajectories))
            centred = advantages - masked_mean(advantages, mask)
            advantages = centred / (masked_mean(centred.square(), mask).sqrt() + 1e-10)
        self.buffer.set_column(keys.ADVANTAGE, advantages)
        for batch in self.batches():
            self.context.metrics.add(self.gradient_step(batch))
            self.signals.learn(batch)
            yield
        self.buffer.clear()
        if self.cloning:
            yield from self.cloning.update(step)

    def on_device(self, mask: Array) -> Tensor:
        return upload(mask, self.context.device).float()

    def transitions(
        self, trajectories: Trajectories, rewards: Tensor, values: Tensor, terminated: Array
    ) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Rewards, discounts, whether the trajectory continues, values, and next values."""
        rows, device = trajectories.rows, self.context.device
        mask = self.on_device(trajectories.is_step)
        self.signals.report("Value Estimate", values, mask)
        discounts = self.signals.discounts(upload(terminated, device))
        if (ends := self.tuning.end_of_episode_bootstrap) is not EpisodeEnds.NONE:
            lost = rows[keys.TRUNCATED] | (rows[keys.TERMINATED] & (ends is EpisodeEnds.ALL))
            rewards, discounts = bootstrap_from_own_value(
                rewards, discounts, values, upload(lost[:, None], device)
            )
        continues = (mask * mask.roll(-1)).unsqueeze(1)
        return rewards, discounts, continues, values, values.roll(-1, dims=0)

    def lambda_returns(
        self, trajectories: Trajectories, rewards: Tensor, values: Tensor, terminated: Array
    ) -> Tensor:
        transitions = self.transitions(trajectories, rewards, values, terminated)
        longest = int(trajectories.lengths.max())
        return values + generalized_advantages(*transitions, self.tuning.lambd, longest)

    def remember(
        self, carry: RecurrentState | None, key: Key, features: Tensor, over: Trajectories
    ) -> Tensor:
        """Pass a critic's features through its LSTM, if any, storing its memory under `key`."""
        if carry is None:
            return features
        outputs, memory = carry.unroll(features, over)
        self.buffer.set_column(key, memory)
        return outputs

    def log_probs(self, batch: Tensors, policy: ActionDistribution) -> Tensor:
        """Of the stored actions."""
        return policy.log_probs(
            batch[keys.RAW_CONTINUOUS] if policy.gaussian else None,
            batch[keys.DISCRETE] if policy.branches else None,
        )

    def follow_schedules(self, step: int) -> None:
        tuning, last_step = self.tuning, self.context.settings.max_steps
        self.schedule_learning_rate(step, self.optimizer)
        beta = scheduled(tuning.beta_schedule, tuning.beta, BETA_FLOOR, step, last_step)
        self.beta.fill_(beta)
        self.context.metrics.add_values("Policy/Beta", beta)

    def _descend(self, batch: Tensors) -> Results:
        mask, observations = self.loss_mask(batch), self.actor.senses.read(batch)
        encoded = self.actor.body.encode(observations)
        features = self.actor.recall(batch, encoded)
        policy = self.actor.distribution(batch, features)
        gain = masked_mean(self.objective(batch, self.log_probs(batch, policy)), mask)
        critic_loss, statistics = self.critic_loss(batch, observations, features)
        entropy = masked_mean(policy.entropy(), mask)
        loss = self.critic_weight * critic_loss - gain - self.beta * entropy
        if self.cpc is not None:
            actions = join(flat_action(batch, self.context.spec.actions, keys.CONTINUOUS))
            real, length = batch[keys.LOSS_MASK], self.buffer.sequence_length
            statistics["Losses/CPC Loss"] = cpc = self.cpc(encoded, features, actions, real, length)
            loss = loss + self.tuning.cpc_weight * cpc
        norm = self.optimizer.minimise(loss)
        return statistics | {"Losses/Policy Loss": gain.abs(), "Policy/Gradient Norm": norm}
