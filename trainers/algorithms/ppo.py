"""Proximal policy optimisation (Schulman et al., 2017), as ML-Agents' settings are tuned to it.

Each reward signal has its own discount, value V and λ-return R, which bootstraps at every cut but a
termination. The advantage A is the mean of their R - V, standardised over the buffer. Both are
fixed for the whole update. With `await_reward`, A stays small while the game pays nothing.

    loss = -min(ρA, clip(ρ, 1 - ε, 1 + ε)A) + (V - R)² / 2 - βH + cpc_weight · CPC, if that is on

Each continuous dimension and each branch has its own ratio ρ = π / π_old. The value is clipped only
under `value_clip`, and with `normalize_returns` it learns the standardised R. Terms are means over
real steps, and over those components or the signals. The entropy H is the mean over continuous
dimensions plus the sum over branches. Self-play may add a `Magnet`'s term. Cloning and learned
signals have losses and optimisers of their own.
"""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.parts.advantages import AdvantageScaler
from trainers.algorithms.parts.cloning import cloning_for
from trainers.algorithms.parts.epochs import run_epochs
from trainers.algorithms.parts.lag import report_lag
from trainers.algorithms.parts.magnet import magnet_for
from trainers.algorithms.parts.schedules import Schedules
from trainers.algorithms.parts.update_figures import explained_variance, policy_change
from trainers.algorithms.parts.values import ValueEstimator, transitions
from trainers.engine.accumulation import AccumulatedStep
from trainers.engine.context import Context
from trainers.engine.step import Results, Tensors
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.losses import clipped_squared_error, clipped_surrogate, masked_mean
from trainers.maths.returns import lambda_returns
from trainers.networks.cpc import cpc_for
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import PPOHyperparameters


class PPO(Algorithm):
    tuning: PPOHyperparameters

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.signals = RewardSignals(context)
        self.critic = ValueEstimator(context, self.actor, self.signals)
        self.cpc = cpc_for(context, self.actor)
        self.optimizer = context.optimizer(self.actor, self.critic, self.cpc)
        self.cloning = cloning_for(context, self.actor)
        self.magnet = magnet_for(context, self.actor)
        self.scale_advantages = AdvantageScaler(context)
        self.schedules = Schedules(context, self.optimizer)
        self.gradient_step = AccumulatedStep(
            self.optimizer, self.loss, context.compute, couples_rows=bool(self.cpc)
        )
        self.buffer = UpdateBuffer(context.sequence_length, device=context.device)
        self.tolerable_backlog = self.tuning.buffer_size

    def observe(self, trajectories: Trajectories, step: int) -> None:
        self.actor.senses.update(trajectories)
        self.signals.observe(trajectories)
        self.buffer.append(trajectories)

    def is_due(self) -> bool:
        return self.buffer.steps > self.tuning.buffer_size

    def update(self, step: int) -> Iterator[None]:
        context, tuning, buffer = self.context, self.tuning, self.buffer
        self.schedules.follow(step)
        if self.magnet:
            self.magnet.follow(self.actor, buffer.steps)
        trajectories, rewards = buffer.trajectories(), self.signals.score(buffer)
        report_lag(context, trajectories)
        values = self.critic.estimate(self.actor, buffer)
        steps = transitions(self.signals, trajectories, rewards, values)
        returns = lambda_returns(steps, tuning.lambd)
        buffer.set_column(keys.RETURNS, self.critic.targets(returns, trajectories))
        if tuning.value_clip is not None:
            buffer.set_column(keys.OLD_VALUES, self.critic.in_own_units(values))
        mask = context.mask(trajectories.is_step)
        context.metrics.add(explained_variance(values, returns, mask))
        advantages = (returns - values).mean(dim=1, keepdim=True)
        advantages = self.scale_advantages(advantages, mask, trajectories, rewards)
        buffer.set_column(keys.ADVANTAGE, advantages)
        epoch = partial(buffer.minibatches, tuning.batch_size, context.random)
        yield from run_epochs(epoch, self.gradient_step, self.signals, context)
        buffer.clear()
        if self.cloning:
            yield from self.cloning.update(step)

    def loss(self, batch: Tensors) -> tuple[Tensor, Results]:
        mask, actor = batch.loss_mask(), self.actor.forward_pass(batch)
        log_ratios, epsilon = actor.log_probs - batch[keys.LOG_PROBS], self.schedules.epsilon
        gain = masked_mean(clipped_surrogate(log_ratios, batch[keys.ADVANTAGE], epsilon), mask)
        values, returns = self.critic.predict(batch, actor), batch[keys.RETURNS]
        if (reach := self.tuning.value_clip) is None:
            errors = (values - returns).square()
        else:
            errors = clipped_squared_error(values, batch[keys.OLD_VALUES], returns, reach)
        value_loss = masked_mean(errors, mask)
        entropy = masked_mean(actor.policy.entropy(), mask)
        loss = 0.5 * value_loss - gain - self.schedules.beta * entropy
        statistics = {"Losses/Policy Loss": gain.abs(), "Losses/Value Loss": value_loss}
        statistics |= policy_change(log_ratios, epsilon, mask)
        if self.magnet:
            loss = loss + self.magnet.loss(actor.policy, batch)
        if self.cpc:
            statistics["Losses/CPC Loss"] = cpc_loss = self.cpc.loss(batch, actor)
            loss = loss + self.tuning.cpc_weight * cpc_loss
        return loss, statistics
