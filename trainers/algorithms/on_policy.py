"""What PPO and POCA share: fill a buffer, estimate advantages, then make clipped updates."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import torch
from torch import Tensor, nn

from envs_api.steps import Array
from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.cloning import Cloning
from trainers.engine.adam import Adam
from trainers.engine.context import Context
from trainers.engine.step import Results, Step, Tensors
from trainers.experience import keys
from trainers.experience.device import upload
from trainers.experience.keys import Key
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.losses import clipped_surrogate, masked_mean
from trainers.maths.returns import generalized_advantages
from trainers.maths.schedules import BETA_FLOOR, EPSILON_FLOOR, scheduled
from trainers.networks.memory import Carry
from trainers.rewards import SIGNALS, RewardSignals, SignalKinds
from trainers.settings.hyperparameters import OnPolicyHyperparameters


class OnPolicy(Algorithm):
    signal_kinds: ClassVar[SignalKinds] = SIGNALS
    epsilon: Tensor
    beta: Tensor

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.settings
        assert isinstance(settings.hyperparameters, OnPolicyHyperparameters)
        self.tuning = tuning = settings.hyperparameters
        self.signals = RewardSignals(context, self.signal_kinds)
        trained = [*self.actor.parameters(), *self.build_critic().parameters()]
        self.optimizer = Adam(trained, tuning.learning_rate, tuning.max_grad_norm)
        cloning = settings.behavioral_cloning
        self.cloning = Cloning(context, cloning, self.actor) if cloning else None
        self.register_buffer("epsilon", torch.zeros(()), persistent=False)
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

    def observe(self, trajectories: Trajectories, step: int) -> None:
        self.actor.senses.update(trajectories)
        self.signals.observe(trajectories)
        self.buffer.append(trajectories)

    def is_due(self) -> bool:
        return self.buffer.steps > self.tuning.buffer_size

    @property
    def tolerable_backlog(self) -> int:
        return self.tuning.buffer_size

    def update(self, step: int) -> Iterator[None]:
        self._follow_schedules(step)
        trajectories = self.buffer.trajectories()
        self.report_lag(trajectories)
        advantages = self.estimate(trajectories, self.signals.score(self.buffer)).mean(
            dim=1, keepdim=True
        )
        mask = self.step_mask(trajectories)
        centred = advantages - masked_mean(advantages, mask)
        self.buffer.set_column(
            keys.ADVANTAGE, centred / (masked_mean(centred.square(), mask).sqrt() + 1e-10)
        )
        for _ in range(self.tuning.num_epoch):
            for batch in self.buffer.minibatches(self.tuning.batch_size, self.context.random):
                self.context.tally.add(self.gradient_step(batch))
                self.signals.learn(batch)
                yield
        self.buffer.clear()
        if self.cloning:
            yield from self.cloning.update(step)

    def step_mask(self, trajectories: Trajectories) -> Tensor:
        return upload(trajectories.is_step, self.context.device).float()

    def store_returns(
        self, trajectories: Trajectories, rewards: Tensor, values: Tensor, terminated: Array
    ) -> Tensor:
        """Store each signal's λ-return as the value target, and return it."""
        mask = self.step_mask(trajectories)
        returns = values + generalized_advantages(
            rewards,
            self.signals.discounts(upload(terminated, self.context.device)),
            (mask * mask.roll(-1)).unsqueeze(1),
            values,
            values.roll(-1, dims=0),
            self.tuning.lambd,
            longest=int(trajectories.lengths.max()),
        )
        self.buffer.set_column(keys.RETURNS, returns)
        self.signals.report("Value Estimate", values, mask)
        return returns

    def remember(
        self, carry: Carry | None, key: Key, features: Tensor, over: Trajectories
    ) -> Tensor:
        """Pass a critic's features through its LSTM, if any, storing its memory under `key`."""
        if carry is None:
            return features
        outputs, memory = carry.unroll(features, over)
        self.buffer.set_column(key, memory)
        return outputs

    def _follow_schedules(self, step: int) -> None:
        tuning, last_step = self.tuning, self.context.settings.max_steps
        self.schedule_learning_rate(step, self.optimizer)
        epsilon = scheduled(tuning.epsilon_schedule, tuning.epsilon, EPSILON_FLOOR, step, last_step)
        beta = scheduled(tuning.beta_schedule, tuning.beta, BETA_FLOOR, step, last_step)
        self.epsilon.fill_(epsilon)
        self.beta.fill_(beta)
        self.context.tally.add_values("Policy/Epsilon", epsilon)
        self.context.tally.add_values("Policy/Beta", beta)

    def _descend(self, batch: Tensors) -> Results:
        mask = batch.loss_mask(self.context.sequence_length)
        observations = self.actor.senses.read(batch)
        features = self.actor.features(batch, observations)
        policy = self.actor.distribution(batch, features)
        log_probs = policy.log_probs(
            batch[keys.RAW_CONTINUOUS] if policy.gaussian else None,
            batch[keys.DISCRETE] if policy.branches else None,
        )
        # Each action component has its own ratio, which is what ML-Agents' epsilon is tuned to.
        log_ratios = log_probs - batch[keys.LOG_PROBS]
        gain = masked_mean(clipped_surrogate(log_ratios, batch[keys.ADVANTAGE], self.epsilon), mask)
        critic_loss, statistics = self.critic_loss(batch, observations, features)
        loss = 0.5 * critic_loss - gain - self.beta * masked_mean(policy.entropy(), mask)
        norm = self.optimizer.minimise(loss)
        return statistics | {"Losses/Policy Loss": gain.abs(), "Policy/Gradient Norm": norm}
