"""Soft actor-critic (Haarnoja et al., 2018), with a state-value network, for any kind of action."""

import copy
import math
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.cloning import Cloning
from trainers.engine.adam import Adam, runs
from trainers.engine.context import Context
from trainers.engine.step import Results, Step, Tensors
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.maths.distributions import (
    ActionDistribution,
    categorical_entropy,
    gaussian_log_prob,
    join,
    one_hot,
    tanh_log_slope,
)
from trainers.maths.losses import masked_mean
from trainers.networks.body import Body
from trainers.networks.critics import Critic
from trainers.rewards import RewardSignals
from trainers.settings.hyperparameters import SACHyperparameters

_DISCRETE_ENTROPY_SHARE = 0.2  # of a uniform branch's, as the target
_REFILL_BATCHES = 100
_UPDATES_BEHIND = 200  # gradient steps that learning may owe when it runs beside the game


def replay_rows(tuning: SACHyperparameters, time_horizon: int) -> int:
    """Room for `buffer_size` steps and the closing rows of trajectories of full length."""
    steps = max(tuning.buffer_size, 2 * tuning.batch_size)
    return steps + steps // time_horizon + 1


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


class SAC(Algorithm):
    squashed_actions = True
    replay: UpdateBuffer

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        spec, settings, network = context.spec, context.settings, context.settings.network_settings
        assert isinstance(settings.hyperparameters, SACHyperparameters)
        self.tuning = tuning = settings.hyperparameters
        self.signals = RewardSignals(context)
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
        self._optimizers = self.policy_optimizer, self.critic_optimizer, self.temperature_optimizer
        cloning = settings.behavioral_cloning
        self.cloning = Cloning(context, cloning, self.actor) if cloning else None
        self.replay = UpdateBuffer(
            context.sequence_length, replay_rows(tuning, settings.time_horizon), context.device
        )
        self.gradient_step = Step(self._descend, context.compute)

    def observe(self, trajectories: Trajectories, step: int) -> None:
        tuning, counters = self.tuning, self.context.counters
        self.actor.senses.update(trajectories)
        self.signals.observe(trajectories)
        self.signals.score(UpdateBuffer.holding(trajectories, device=self.context.device))
        self.replay.append(trajectories)
        self.report_lag(trajectories)
        # A run resumed without its buffer first collects enough not to overfit, and owes nothing
        # for that time.
        enough = max(_REFILL_BATCHES * tuning.batch_size, tuning.buffer_init_steps)
        if self.replay.steps < min(counters["most_held"], enough, tuning.buffer_size // 3):
            return
        counters["most_held"] = max(counters["most_held"], self.replay.steps)
        counted = min(trajectories.steps, max(step - tuning.buffer_init_steps, 0))
        counters["owed"] += counted / tuning.steps_per_update
        counters["owed_to_signals"] += counted / tuning.reward_signal_steps_per_update

    def is_due(self) -> bool:
        return self.context.counters["owed"] >= 1 and self.replay.steps >= self.tuning.batch_size

    @property
    def tolerable_backlog(self) -> int:
        return math.ceil(_UPDATES_BEHIND * self.tuning.steps_per_update)

    def update(self, step: int) -> Iterator[None]:
        counters, random, size = self.context.counters, self.context.random, self.tuning.batch_size
        self.schedule_learning_rate(step, *self._optimizers)
        owed, counters["owed"] = divmod(counters["owed"], 1)
        for _ in range(int(owed)):
            self.context.tally.add(self.gradient_step(self.replay.sample(size, random)))
            yield
            if self.cloning:
                yield from self.cloning.update(step)
        owed, counters["owed_to_signals"] = divmod(counters["owed_to_signals"], 1)
        for _ in range(int(owed) if self.signals.any_learned else 0):
            self.signals.learn(self.replay.sample(size, random))
            yield

    def _descend(self, batch: Tensors) -> Results:
        actions, length = self.context.spec.actions, self.context.sequence_length
        mask, observations = batch.loss_mask(length), self.actor.senses.read(batch)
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
        discounts = self.signals.discounts(batch[keys.TERMINATED])
        backup = self.signals.rewards(batch) + discounts * self._next_value(
            batch, observations, memory
        )
        q1_loss, q2_loss = (
            0.5 * masked_mean((q(network, taken, chosen) - backup).square(), mask)
            for network in (self.q1, self.q2)
        )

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
        gradients = [o.gradient(loss) for o, loss in zip(self._optimizers, losses, strict=True)]
        norms = [
            o.descend(gradient) for o, gradient in zip(self._optimizers, gradients, strict=True)
        ]
        with torch.no_grad():
            for slow, fast in zip(
                runs(self.target.parameters()), runs(self.value.parameters()), strict=True
            ):
                slow.lerp_(fast, self.tuning.tau)
            return self._statistics(alphas, values, mask) | {
                "Losses/Policy Loss": policy_loss,
                "Losses/Value Loss": value_loss,
                "Losses/Q1 Loss": q1_loss,
                "Losses/Q2 Loss": q2_loss,
                "Policy/Gradient Norm": norms[0],
            }

    @torch.no_grad()
    def _next_value(
        self, batch: Tensors, observations: list[Tensor], memory: Tensor | None
    ) -> Tensor:
        body = self.target.body
        if body.memory is not None:
            # The target reads each sequence one step late, so it is first shown the step it missed.
            firsts = [sensor[:: self.context.sequence_length] for sensor in observations]
            _, memory = body.memory(body.encode(firsts), memory)
        return self.target.forward(self.actor.senses.read(batch, keys.following), memory)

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
