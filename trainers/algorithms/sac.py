"""Soft actor-critic (Haarnoja et al., 2018), with a state-value network, for any kind of action."""

import copy
import math

import torch
from torch import Tensor, nn

from envs_api.specs import BehaviorSpec
from trainers.algorithms.q_learning import QLearning
from trainers.engine.adam import Adam
from trainers.engine.context import Context
from trainers.engine.step import Results, Tensors
from trainers.experience import keys
from trainers.maths.distributions import (
    ActionDistribution,
    categorical_entropy,
    gaussian_log_prob,
    join,
    one_hot,
    tanh_log_slope,
)
from trainers.maths.losses import masked_mean
from trainers.networks.actor import Actor
from trainers.networks.body import Body
from trainers.networks.critics import Critic
from trainers.settings.hyperparameters import SACHyperparameters
from trainers.settings.network import NetworkSettings

_DISCRETE_ENTROPY_SHARE = 0.2  # of a uniform branch's, as the target


class Temperatures(nn.Module):
    """The entropy coefficients: one for all continuous actions, then one for each branch."""

    targets: Tensor
    weights: Tensor

    def __init__(self, context: Context, initial: float) -> None:
        super().__init__()
        actions = context.spec.actions
        targets = [-float(actions.continuous)] if actions.continuous else []
        targets += [_DISCRETE_ENTROPY_SHARE * math.log(size) for size in actions.branches]
        weights = [1.0] * bool(actions.continuous) + [
            1 / len(actions.branches) for _ in actions.branches
        ]
        self.logs = nn.Parameter(torch.full((len(targets),), math.log(initial)))
        self.register_buffer("targets", torch.tensor(targets), persistent=False)
        self.register_buffer("weights", torch.tensor(weights), persistent=False)  # branches average


class SAC(QLearning):
    tuning: SACHyperparameters

    @classmethod
    def make_actor(cls, spec: BehaviorSpec, settings: NetworkSettings) -> Actor:
        return Actor(spec, settings, squashed=True)

    def build(self) -> list[Adam]:
        context, tuning = self.context, self.tuning
        spec, network = context.spec, context.settings.network_settings
        names, outputs = self.signals.names, max(spec.actions.choices, 1)
        self.q1, self.q2 = (
            Critic(Body(spec, network, extra_inputs=spec.actions.continuous), names, outputs)
            for _ in range(2)
        )
        self.value = Critic(Body(spec, network), names)
        self.target = copy.deepcopy(self.value).requires_grad_(False)
        self.temperatures = Temperatures(context, tuning.init_entcoef)
        critics = [*self.q1.parameters(), *self.q2.parameters(), *self.value.parameters()]
        self.policy_optimizer, self.critic_optimizer, self.temperature_optimizer = (
            Adam(parameters, tuning.learning_rate, tuning.max_grad_norm)
            for parameters in (self.actor.parameters(), critics, self.temperatures.parameters())
        )
        return [self.policy_optimizer, self.critic_optimizer, self.temperature_optimizer]

    def descend(self, batch: Tensors) -> tuple[Results, Tensor]:
        actions = self.context.spec.actions
        mask, observations = batch.loss_mask(), self.actor.senses.read(batch)
        memory = (
            torch.zeros_like(batch[keys.at_start(keys.MEMORY)]) if self.actor.memory_size else None
        )

        def q(network: Critic, continuous: list[Tensor], choices: Tensor | None) -> Tensor:
            """[rows, signals]: the mean over branches of the outputs, weighted by `choices`."""
            outputs: Tensor = network(observations, memory, continuous)
            if choices is None:
                return outputs
            weighted: Tensor = outputs.unflatten(1, (-1, actions.choices)) * choices.unsqueeze(1)
            return weighted.sum(dim=2) / len(actions.branches)

        # Each Q learns the reward plus the value of what followed.
        taken = [batch[keys.CONTINUOUS]] if actions.continuous else []
        chosen = join(one_hot(batch[keys.DISCRETE], actions.branches)) if actions.branches else None
        backup = self.backup(batch, self.later(batch, self.target, memory))
        errors = [q(network, taken, chosen) - backup for network in (self.q1, self.q2)]
        q1_loss, q2_loss = (0.5 * self.weighted_mean(batch, error.square()) for error in errors)

        # V learns the smaller Q of the current policy's actions, plus the entropy bonus.
        policy = self.actor.distribution(batch, self.actor.features(batch, observations))
        fresh, entropies = _sample(policy)
        probabilities = join(policy.branches).exp() if actions.branches else None
        q1 = q(self.q1, fresh, probabilities)
        alphas, weights = self.temperatures.logs.detach().exp(), self.temperatures.weights
        with torch.no_grad():
            bonus = (entropies * (alphas * weights)).sum(dim=1, keepdim=True)
            soft_value = torch.minimum(q1, q(self.q2, fresh, probabilities)) + bonus
        values = self.value(observations, memory)
        value_loss = 0.5 * masked_mean((values - soft_value).square(), mask)

        # The policy climbs Q1 and the entropy, summed over branches. Each α seeks its target.
        gain = max(len(actions.branches), 1) * q1.mean(dim=1) + (entropies * alphas).sum(dim=1)
        policy_loss = -masked_mean(gain, mask)
        surplus = (entropies.detach() - self.temperatures.targets) * weights
        temperature_loss = masked_mean((self.temperatures.logs * surplus).sum(dim=1), mask)

        losses = policy_loss, q1_loss + q2_loss + value_loss, temperature_loss
        gradients = [o.gradient(loss) for o, loss in zip(self.optimizers, losses, strict=True)]
        norms = [
            o.descend(gradient) for o, gradient in zip(self.optimizers, gradients, strict=True)
        ]
        self.follow(self.target, self.value)
        statistics = self._statistics(alphas, values.detach(), mask) | {
            "Losses/Policy Loss": policy_loss,
            "Losses/Value Loss": value_loss,
            "Losses/Q1 Loss": q1_loss,
            "Losses/Q2 Loss": q2_loss,
            "Policy/Gradient Norm": norms[0],
        }
        return statistics, errors[0]

    def _statistics(self, alphas: Tensor, values: Tensor, mask: Tensor | None) -> Results:
        actions = self.context.spec.actions
        statistics = self.signals.tagged("Value", values, mask)
        if actions.continuous:
            statistics["Policy/Continuous Entropy Coeff"] = alphas[0]
        if actions.branches:
            statistics["Policy/Discrete Entropy Coeff"] = alphas[-len(actions.branches) :].mean()
        return statistics


def _sample(policy: ActionDistribution) -> tuple[list[Tensor], Tensor]:
    """A fresh continuous action, if any, and [rows, temperatures] entropies (its own estimated)."""
    entropies = [categorical_entropy(branch).unsqueeze(1) for branch in policy.branches]
    if not (gaussian := policy.gaussian):
        return [], join(entropies)
    raw = gaussian.sample()
    action = raw.tanh()
    surprise = tanh_log_slope(action) - gaussian_log_prob(raw, gaussian.mean, gaussian.log_std)
    return [action], join([surprise.sum(dim=1, keepdim=True), *entropies])
