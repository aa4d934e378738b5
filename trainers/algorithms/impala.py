"""IMPALA (Espeholt et al., 2018): the plain policy gradient on unrolls, corrected by V-trace.

    loss = -A log π(a) + (V - R)² / 4 - βH

R is each signal's V-trace target, and A their mean advantage, weighted by min(π / μ, ρ_max).
"""

from collections.abc import Iterator

from torch import Tensor

from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.parts.cloning import cloning_for
from trainers.algorithms.parts.lag import BATCHES_WAITING, LagLimit, importance_ratios
from trainers.algorithms.parts.schedules import Schedules
from trainers.algorithms.parts.update_figures import explained_variance
from trainers.algorithms.parts.values import ValueEstimator, transitions
from trainers.engine.context import Context
from trainers.engine.step import Results, Tensors
from trainers.experience import keys
from trainers.experience.keys import Key
from trainers.experience.trajectory import Trajectories
from trainers.experience.unrolls import Overlap
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.losses import masked_mean, standardized
from trainers.maths.returns import lambda_returns, vtrace
from trainers.networks.cpc import cpc_for
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import IMPALAHyperparameters

RHO = Key("rho")  # the weight that an advantage was worked out with


class IMPALA(Algorithm):
    tuning: IMPALAHyperparameters

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.signals = RewardSignals(context)
        self.critic = ValueEstimator(context, self.actor, self.signals)
        self.cpc = cpc_for(context, self.actor)
        self.optimizer = context.optimizer(self.actor, self.critic, self.cpc)
        self.cloning = cloning_for(context, self.actor)
        self.schedules = Schedules(context, self.optimizer)
        self.gradient_step = self.optimizer.step_on(self.loss, context.compute)
        self.lag_limit = LagLimit(context, self.tuning.max_lag)
        burn_in, length = self.tuning.burn_in, 1
        self.overlap = Overlap(burn_in) if burn_in else None
        if self.actor.memory_size:  # a sequence is then one whole unroll
            self.horizon = min(self.horizon, context.sequence_length)
            length = burn_in + self.horizon
        self.buffer = UpdateBuffer(length, device=context.device)
        self.tolerable_backlog = BATCHES_WAITING * self.tuning.batch_size

    def observe(self, trajectories: Trajectories, step: int) -> None:
        self.actor.senses.update(trajectories)
        self.signals.observe(trajectories)
        self.buffer.append(self.overlap(trajectories) if self.overlap else trajectories)

    def is_due(self) -> bool:
        return self.buffer.steps >= self.tuning.batch_size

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
            buffer.set_column(RHO, rho)
        buffer.set_column(keys.RETURNS, self.critic.targets(returns, trajectories))
        context.metrics.add(explained_variance(values, returns, fresh))
        advantages = advantages.mean(dim=1, keepdim=True)
        if tuning.normalize_advantages:
            advantages = standardized(advantages, fresh)
        buffer.set_column(keys.ADVANTAGE, advantages)
        for batch in buffer.shares(max(buffer.steps // tuning.batch_size, 1), context.random):
            context.metrics.add(self.gradient_step(batch))
            self.signals.learn(batch)
            yield
        buffer.clear()
        if self.cloning:
            yield from self.cloning.update(step)

    def loss(self, batch: Tensors) -> tuple[Tensor, Results]:
        mask, actor = batch[keys.FRESH_ENOUGH], self.actor.forward_pass(batch)
        gains = actor.log_probs.sum(dim=1, keepdim=True) * batch[keys.ADVANTAGE]
        if self.tuning.vtrace:  # the policy has moved, if this is not the update's first batch
            log_ratio = (actor.log_probs.detach() - batch[keys.LOG_PROBS]).sum(dim=1, keepdim=True)
            rho = log_ratio.exp().clamp(max=self.tuning.vtrace_rho)
            gains = gains * rho / batch[RHO].clamp(min=1e-8)
        gain = masked_mean(gains, mask)
        errors = self.critic.predict(batch, actor) - batch[keys.RETURNS]
        value_loss = masked_mean(errors.square(), mask)
        entropy = masked_mean(actor.policy.entropy(), mask)
        loss = 0.25 * value_loss - gain - self.schedules.beta * entropy
        statistics = {"Losses/Policy Loss": gain.abs(), "Losses/Value Loss": value_loss}
        if self.cpc:
            statistics["Losses/CPC Loss"] = cpc_loss = self.cpc.loss(batch, actor)
            loss = loss + self.tuning.cpc_weight * cpc_loss
        return loss, statistics
