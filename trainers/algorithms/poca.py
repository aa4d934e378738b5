"""MA-POCA (Cohen et al., 2022): PPO for groups, with credit that outlasts an agent.

V values the whole group. The baseline Q also knows what the agent's groupmates did, but not what it
did. With R the λ-return of V, the advantage is A = R - Q, and the rest is as for PPO:

    loss = -min(ρA, clip(ρ, 1 - ε, 1 + ε)A) + (V - R)² / 2 - βH
           + max((Q - R)², (Q_clipped - R)²) / 4
"""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.parts.advantages import AdvantageScaler
from trainers.algorithms.parts.cloning import cloning_for
from trainers.algorithms.parts.epochs import run_epochs
from trainers.algorithms.parts.lag import report_lag
from trainers.algorithms.parts.magnet import magnet_for
from trainers.algorithms.parts.schedules import Schedules
from trainers.algorithms.parts.update_figures import explained_variance, policy_change
from trainers.algorithms.parts.values import transitions
from trainers.engine.accumulation import AccumulatedStep
from trainers.engine.context import Context
from trainers.engine.step import Results, Tensors, evaluate
from trainers.experience import keys
from trainers.experience.keys import Key
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.losses import (
    clipped_squared_error,
    clipped_surrogate,
    masked_mean,
)
from trainers.maths.returns import lambda_returns
from trainers.networks.cpc import cpc_for
from trainers.networks.critics import GroupCritic
from trainers.networks.memory import RecurrentState
from trainers.rewards.extrinsic import GroupExtrinsic
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import ProximalHyperparameters

OLD_BASELINES = Key("baseline")
_MEMORIES = (keys.CRITIC_MEMORY, Key("baseline_memory"))


class POCA(Algorithm):
    tuning: ProximalHyperparameters

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.signals = RewardSignals(context, GroupExtrinsic)
        self.critic = GroupCritic(
            context.spec, context.settings.network_settings, self.signals.names
        )
        self.cpc = cpc_for(context, self.actor)
        self.optimizer = context.optimizer(self.actor, self.critic, self.cpc)
        self.cloning = cloning_for(context, self.actor)
        self.magnet = magnet_for(context, self.actor)
        self.scale_advantages = AdvantageScaler(context)
        self.schedules = Schedules(context, self.optimizer)
        self.gradient_step = AccumulatedStep(
            self.optimizer, self.loss, context.compute, couples_rows=bool(self.cpc)
        )
        self.states = [RecurrentState(self.critic.memory, key) for key in _MEMORIES]
        self.groupmate_columns = self.critic.columns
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
        values, baselines = self.estimate()
        # An agent that dies before its group bootstraps from the value of the survivors alone.
        # Counting it among them, as ML-Agents does, asks for the value of a state never trained on.
        group_is_over = trajectories.rows[keys.TERMINATED] & ~trajectories.rows[keys.MATES_REMAIN]
        steps = transitions(self.signals, trajectories, rewards, values, group_is_over)
        buffer.set_column(keys.RETURNS, returns := lambda_returns(steps, tuning.lambd))
        mask = context.mask(trajectories.is_step)
        context.metrics.add(explained_variance(values, returns, mask))
        buffer.set_column(OLD_BASELINES, baselines)
        self.signals.report("Baseline Estimate", baselines, mask)
        advantages = (returns - baselines).mean(dim=1, keepdim=True)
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
        (values, baselines), returns = self.predict(batch), batch[keys.RETURNS]
        value_loss = masked_mean((values - returns).square(), mask)
        errors = clipped_squared_error(baselines, batch[OLD_BASELINES], returns, epsilon)
        baseline_loss = masked_mean(errors, mask)
        entropy = masked_mean(actor.policy.entropy(), mask)
        loss = 0.5 * (value_loss + 0.5 * baseline_loss) - gain - self.schedules.beta * entropy
        statistics = {"Losses/Policy Loss": gain.abs(), "Losses/Value Loss": value_loss}
        statistics |= policy_change(log_ratios, epsilon, mask)
        statistics["Losses/Baseline Loss"] = baseline_loss
        if self.magnet:
            loss = loss + self.magnet.loss(actor.policy, batch)
        if self.cpc:
            statistics["Losses/CPC Loss"] = cpc_loss = self.cpc.loss(batch, actor)
            loss = loss + self.tuning.cpc_weight * cpc_loss
        return loss, statistics

    @torch.no_grad()
    def estimate(self) -> list[Tensor]:
        """V and Q for every row of the buffer."""
        rows, critic = Tensors(self.buffer.whole(), self.context.device), self.critic
        critic.most_members.clamp_(min=1 + rows[keys.MATES_PRESENT].sum(dim=1).max())
        encodings = evaluate(
            lambda batch: torch.stack(critic.encode(batch, self.actor.senses), dim=1),
            self.buffer.in_order(self.context.evaluation_rows // 4),
            self.context.compute,
        )
        present = critic.members(rows)
        pairs = zip(self.states, encodings.unbind(1), strict=True)
        return [critic.estimate(state.fill(self.buffer, x), present) for state, x in pairs]

    def predict(self, batch: Tensors) -> Iterator[Tensor]:
        """V and Q for a batch."""
        critic = self.critic
        for key, features in zip(_MEMORIES, critic.encode(batch, self.actor.senses), strict=True):
            if critic.memory is not None:
                features, _ = critic.memory(features, batch[keys.at_start(key)])
            yield critic.estimate(features, critic.members(batch))
