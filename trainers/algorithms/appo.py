"""Asynchronous PPO (Petrenko et al., 2020), on steps that an older policy μ collected.

    loss = -min(ρA, clip(ρ, 1 / (1 + ε), 1 + ε)A) + max((V - R)², (V_clipped - R)²) / 2 - βH

ρ = π / μ is for the whole action, and is held within [1/20, 20]. R and A come from GAE or V-trace.
"""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.parts.advantages import AdvantageScaler
from trainers.algorithms.parts.cloning import cloning_for
from trainers.algorithms.parts.epochs import run_epochs
from trainers.algorithms.parts.lag import BATCHES_WAITING, LagLimit, importance_ratios
from trainers.algorithms.parts.schedules import Schedules
from trainers.algorithms.parts.update_figures import explained_variance, policy_change
from trainers.algorithms.parts.values import ValueEstimator, transitions
from trainers.engine.context import Context
from trainers.engine.step import Results, Tensors
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.losses import (
    clipped_squared_error,
    evenly_clipped_surrogate,
    masked_mean,
)
from trainers.maths.returns import lambda_returns, vtrace
from trainers.networks.cpc import cpc_for
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import APPOHyperparameters


class APPO(Algorithm):
    tuning: APPOHyperparameters

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.signals = RewardSignals(context)
        self.critic = ValueEstimator(context, self.actor, self.signals)
        self.cpc = cpc_for(context, self.actor)
        self.optimizer = context.optimizer(self.actor, self.critic, self.cpc)
        self.cloning = cloning_for(context, self.actor)
        self.scale_advantages = AdvantageScaler(context)
        self.schedules = Schedules(context, self.optimizer)
        self.gradient_step = self.optimizer.step_on(self.loss, context.compute)
        self.lag_limit = LagLimit(context, self.tuning.max_lag)
        self.buffer = UpdateBuffer(context.sequence_length, device=context.device)
        self.tolerable_backlog = BATCHES_WAITING * self.tuning.buffer_size

    def observe(self, trajectories: Trajectories, step: int) -> None:
        self.actor.senses.update(trajectories)
        self.signals.observe(trajectories)
        self.buffer.append(trajectories)

    def is_due(self) -> bool:
        return self.buffer.steps >= self.tuning.buffer_size

    def update(self, step: int) -> Iterator[None]:
        context, tuning, buffer = self.context, self.tuning, self.buffer
        self.schedules.follow(step)
        trajectories, rewards = buffer.trajectories(), self.signals.score(buffer)
        buffer.set_column(keys.FRESH_ENOUGH, fresh := self.lag_limit.fresh_enough(trajectories))
        ratios, features = (
            importance_ratios(context, self.actor, buffer) if tuning.vtrace else (None, None)
        )
        values = self.critic.estimate(self.actor, buffer, features)
        steps = transitions(self.signals, trajectories, rewards, values)
        if ratios is None:
            returns = lambda_returns(steps, tuning.lambd)
            advantages = returns - values
        else:
            rho, c = ratios.clamp(max=tuning.vtrace_rho), ratios.clamp(max=tuning.vtrace_c)
            returns, advantages = vtrace(steps, rho, tuning.lambd * c)
        buffer.set_column(keys.RETURNS, self.critic.targets(returns, trajectories))
        context.metrics.add(explained_variance(values, returns, fresh))
        buffer.set_column(keys.OLD_VALUES, self.critic.in_own_units(values))
        advantages = advantages.mean(dim=1, keepdim=True)
        advantages = self.scale_advantages(advantages, fresh, trajectories, rewards)
        buffer.set_column(keys.ADVANTAGE, advantages)
        batches = max(buffer.steps // tuning.batch_size, 1)
        epoch = partial(buffer.shares, batches, context.random)
        yield from run_epochs(epoch, self.gradient_step, self.signals, context)
        buffer.clear()
        if self.cloning:
            yield from self.cloning.update(step)

    def loss(self, batch: Tensors) -> tuple[Tensor, Results]:
        mask, actor = batch[keys.FRESH_ENOUGH], self.actor.forward_pass(batch)
        log_ratio = (actor.log_probs - batch[keys.LOG_PROBS]).sum(dim=1, keepdim=True)
        advantage, epsilon = batch[keys.ADVANTAGE], self.schedules.epsilon
        gain = masked_mean(evenly_clipped_surrogate(log_ratio, advantage, epsilon), mask)
        values, reach = self.critic.predict(batch, actor), self.tuning.value_clip
        errors = clipped_squared_error(values, batch[keys.OLD_VALUES], batch[keys.RETURNS], reach)
        value_loss = masked_mean(errors, mask)
        entropy = masked_mean(actor.policy.entropy(), mask)
        loss = 0.5 * value_loss - gain - self.schedules.beta * entropy
        statistics = {"Losses/Policy Loss": gain.abs(), "Losses/Value Loss": value_loss}
        statistics |= policy_change(log_ratio, epsilon, mask)
        if self.cpc:
            statistics["Losses/CPC Loss"] = cpc_loss = self.cpc.loss(batch, actor)
            loss = loss + self.tuning.cpc_weight * cpc_loss
        return loss, statistics
