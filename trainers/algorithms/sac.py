"""Soft actor-critic (Haarnoja et al., 2018), with a state-value network, for any kind of action.

Every critic has a head for each reward signal, and losses are means over signals and real steps.
Continuous actions share one entropy coefficient α, and each of the B branches has its own. Let H be
each one's entropy, sg a stopped gradient, and Q(π) the value of the policy's own action: a fresh
continuous sample, and the expectation over choices, averaged over branches. γⁿ is 0 after a
termination, and V_target follows V by `tau`.

    Q1, Q2:  w (Q(a) - sg(n steps' rewards + γⁿ V_target))² / 2, where w undoes prioritized sampling
    V:       (V - sg(min(Q1(π), Q2(π)) + the continuous α H + the branches' mean α H))² / 2
    policy:  -max(B, 1) Q1(π) - Σ sg(α) H, so that the branches' values are summed
    α:       log α (sg(H) - the entropy sought), for the continuous actions plus the branches' mean
"""

import copy
import math
from collections.abc import Iterator

import torch
from torch import Tensor

from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.parts.cloning import cloning_for
from trainers.algorithms.parts.n_step import NStepTargets
from trainers.algorithms.parts.prioritizing import Prioritizer
from trainers.algorithms.parts.replay import ReplayPacer
from trainers.algorithms.parts.schedules import Schedules
from trainers.algorithms.parts.temperatures import Temperatures
from trainers.engine.adam import GRADIENT_NORM, update_target
from trainers.engine.context import Context
from trainers.engine.step import Results, Step, Tensors
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.maths.distributions import join, one_hot
from trainers.maths.losses import masked_mean
from trainers.networks.body import Body
from trainers.networks.critics import Critic
from trainers.rewards.signals import RewardSignals
from trainers.settings.hyperparameters import SACHyperparameters


class SAC(Algorithm):
    tuning: SACHyperparameters
    entropies_sought: Tensor
    entropy_weights: Tensor  # which average over branches
    squashed = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.signals = RewardSignals(context)
        spec, network = context.spec, context.settings.network_settings
        names, outputs = self.signals.names, max(spec.actions.choices, 1)
        self.q1, self.q2 = (
            Critic(
                Body(spec, network, extra_inputs=spec.actions.continuous, for_critic=True),
                names,
                outputs,
            )
            for _ in range(2)
        )
        self.value = Critic(Body(spec, network, for_critic=True), names)
        self.target = copy.deepcopy(self.value).requires_grad_(False)
        self.temperatures = Temperatures(spec.actions, self.tuning.init_entcoef)
        branches, continuous = spec.actions.branches, bool(spec.actions.continuous)
        sought = [-spec.actions.continuous] * continuous + [0.2 * math.log(n) for n in branches]
        weights = [1] * continuous + [1 / len(branches) for _ in branches]
        for name, values in (("entropies_sought", sought), ("entropy_weights", weights)):
            self.register_buffer(name, torch.tensor(values).float(), persistent=False)
        self.policy_optimizer = context.optimizer(self.actor)
        self.critic_optimizer = context.optimizer(self.q1, self.q2, self.value)
        self.temperature_optimizer = context.optimizer(self.temperatures)
        self.optimizers = self.policy_optimizer, self.critic_optimizer, self.temperature_optimizer
        self.cloning = cloning_for(context, self.actor)
        self.schedules = Schedules(context, *self.optimizers)
        self.gradient_step = Step(self.take_gradient_step, context.compute)
        self.n_step = NStepTargets(self.signals, self.actor.senses)
        self.pacer = ReplayPacer(context, self.signals, context.sequence_length)
        self.prioritizer = Prioritizer(context, self.pacer.buffer)
        self.replay, self.tolerable_backlog = self.pacer.buffer, self.pacer.backlog

    def observe(self, trajectories: Trajectories, step: int) -> None:
        self.actor.senses.update(trajectories)
        self.pacer.store(trajectories, step)

    def is_due(self) -> bool:
        return self.pacer.is_due()

    def update(self, step: int) -> Iterator[None]:
        self.schedules.follow(step)
        self.prioritizer.follow(step)
        for _ in self.pacer.take_owed():
            self.context.metrics.add(self.gradient_step(self.pacer.sample()))
            yield
            if self.cloning:
                yield from self.cloning.update(step)
        yield from self.pacer.train_signals()

    def take_gradient_step(self, batch: Tensors) -> Results:
        """Each optimiser follows its own loss alone, and all are worked out before any moves."""
        losses, results = self.loss(batch)
        gradients = [o.gradient(loss) for o, loss in zip(self.optimizers, losses, strict=True)]
        norms = [o.descend(part) for o, part in zip(self.optimizers, gradients, strict=True)]
        update_target(self.target, self.value, self.tuning.tau)
        return results | {GRADIENT_NORM: norms[0]}

    def loss(self, batch: Tensors) -> tuple[list[Tensor], Results]:
        """The policy's, the critics' and the entropy coefficients'."""
        actions, n_step = self.context.spec.actions, self.n_step
        mask, observations = batch.loss_mask(), self.actor.senses.read(batch)
        memory = None  # the critics', which start each sequence blank
        if self.actor.memory_size:
            memory = torch.zeros_like(batch[keys.at_start(keys.MEMORY)])

        def q(network: Critic, continuous: list[Tensor], choices: Tensor | None) -> Tensor:
            """[rows, signals]: the mean over branches of the outputs, weighted by `choices`."""
            outputs: Tensor = network(observations, memory, continuous)
            if choices is None:
                return outputs
            weighted: Tensor = outputs.unflatten(1, (-1, actions.choices)) * choices.unsqueeze(1)
            return weighted.sum(dim=2) / len(actions.branches)

        taken = [batch[keys.CONTINUOUS]] if actions.continuous else []
        chosen = join(one_hot(batch[keys.DISCRETE], actions.branches)) if actions.branches else None
        rewards, discount = n_step.returns(batch)
        backup = rewards + discount * n_step.later(batch, self.target, memory)
        errors = [q(network, taken, chosen) - backup for network in (self.q1, self.q2)]
        q1_loss, q2_loss = (0.5 * self.prioritizer.mean(batch, e.square()) for e in errors)
        self.prioritizer.report(batch, errors[0])

        policy = self.actor.distribution(batch, self.actor.features(batch, observations))
        fresh, entropies = policy.sample_squashed()
        probabilities = join(policy.branches).exp() if actions.branches else None
        q1 = q(self.q1, fresh, probabilities)
        alphas, weights = self.temperatures.logs.detach().exp(), self.entropy_weights
        with torch.no_grad():
            bonus = (entropies * (alphas * weights)).sum(dim=1, keepdim=True)
            soft_value = torch.minimum(q1, q(self.q2, fresh, probabilities)) + bonus
        values = self.value(observations, memory)
        value_loss = 0.5 * masked_mean((values - soft_value).square(), mask)

        gain = max(len(actions.branches), 1) * q1.mean(dim=1) + (entropies * alphas).sum(dim=1)
        policy_loss = -masked_mean(gain, mask)
        surplus = (entropies.detach() - self.entropies_sought) * weights
        temperature_loss = masked_mean((self.temperatures.logs * surplus).sum(dim=1), mask)

        losses = {"Policy": policy_loss, "Value": value_loss, "Q1": q1_loss, "Q2": q2_loss}
        results = {f"Losses/{name} Loss": loss for name, loss in losses.items()}
        results |= self.signals.tagged("Value", values.detach(), mask)
        results |= self.temperatures.tagged(alphas)
        return [policy_loss, q1_loss + q2_loss + value_loss, temperature_loss], results
