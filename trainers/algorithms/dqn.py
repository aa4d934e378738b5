"""Deep Q-learning (Mnih et al., 2015): double, dueling, and with a Q for each action branch.

    loss = w Huber(Q(a) - sg(n steps' rewards + γⁿ Q_target(a*)))

It is a mean over steps, signals and branches, and w undoes prioritized sampling. a* is the allowed
choice with the highest sum over signals, and Q_target(a*) is averaged over branches.
"""

import copy
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec
from trainers.algorithms.algorithm import Algorithm
from trainers.algorithms.parts.cloning import cloning_for
from trainers.algorithms.parts.n_step import NStepTargets
from trainers.algorithms.parts.prioritizing import Prioritizer
from trainers.algorithms.parts.replay import ReplayPacer
from trainers.algorithms.parts.schedules import Schedules
from trainers.engine.adam import GRADIENT_NORM, update_target
from trainers.engine.context import Context
from trainers.engine.step import Results, Step, Tensors
from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.maths.distributions import FORBIDDEN_LOGIT, join
from trainers.maths.schedules import scheduled
from trainers.networks.actor import Actor, GreedyActor
from trainers.networks.critics import ValueHeads
from trainers.rewards.signals import RewardSignals
from trainers.settings.fields import Schedule
from trainers.settings.hyperparameters import DQNHyperparameters
from trainers.settings.network import NetworkSettings


def dueling(value: Tensor, advantages: Tensor) -> Tensor:
    return value + advantages - advantages.mean(dim=-1, keepdim=True)


class QNetwork(nn.Module):
    """[rows, signals, choices]. The actor's logits are the sum over signals, which is all that
    acting needs, so the first signal's share is what the other signals' heads leave.
    """

    def __init__(self, actor: Actor, signals: Sequence[str], *, duel: bool) -> None:
        super().__init__()
        size, self._choices = actor.body.size, actor.spec.actions.choices
        self.actor = actor
        self.shares = ValueHeads(size, signals[1:], self._choices)
        self.heads = ValueHeads(size, signals if duel else ())

    def forward(self, observations: list[Tensor], memory: Tensor | None) -> Tensor:
        assert self.actor.logits is not None
        features = self.actor.body(observations, memory)
        q: Tensor = self.actor.logits(features).unsqueeze(1)
        if self.shares:
            shares = self.shares(features).unflatten(1, (-1, self._choices))
            q = torch.cat([q - shares.sum(dim=1, keepdim=True), shares], dim=1)
        if not self.heads:
            return q
        values = self.heads(features).unsqueeze(2)
        return torch.cat([dueling(values, branch) for branch in self.actor.by_branch(q)], dim=2)


class DQN(Algorithm):
    tuning: DQNHyperparameters
    actor: GreedyActor

    @classmethod
    def make_actor(cls, spec: BehaviorSpec, settings: NetworkSettings) -> Actor:
        if spec.actions.continuous:
            raise TiltyardError(
                f"dqn values each choice, so it cannot take {spec.actions.continuous} continuous "
                "actions. Use sac, or give the agent only discrete branches."
            )
        return GreedyActor(spec, settings)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.signals = RewardSignals(context)
        self.q = QNetwork(self.actor, self.signals.names, duel=self.tuning.dueling)
        self.target = copy.deepcopy(self.q).requires_grad_(False)
        self.optimizer = context.optimizer(self.q)
        self.cloning = cloning_for(context, self.actor)
        self.schedules = Schedules(context, self.optimizer)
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
        share, progress = self.tuning.exploration_fraction, self.context.progress.at(step)
        fallen = progress / share if share else 1
        chance = scheduled(Schedule.LINEAR, 1, self.tuning.exploration_final, fallen)
        self.actor.exploration.fill_(chance)
        self.context.metrics.add_values("Policy/Exploration", chance)
        for _ in self.pacer.take_owed():
            self.context.metrics.add(self.gradient_step(self.pacer.sample()))
            yield
            if self.cloning:
                yield from self.cloning.update(step)
        yield from self.pacer.train_signals()

    def take_gradient_step(self, batch: Tensors) -> Results:
        loss, results = self.loss(batch)
        norm = self.optimizer.minimise(loss)
        update_target(self.target, self.q, self.tuning.tau)
        return results | {"Losses/Value Loss": loss, GRADIENT_NORM: norm}

    def loss(self, batch: Tensors) -> tuple[Tensor, Results]:
        n_step = self.n_step
        memory = batch[keys.at_start(keys.MEMORY)] if self.actor.memory_size else None
        later = n_step.later(batch, self.target, memory)
        judge = n_step.later(batch, self.q, memory) if self.tuning.double else later
        rewards, discount = n_step.returns(batch)
        backup = rewards + discount * self.best(later, judge, n_step.later_mask(batch))
        taken = self._at(self.q(self.actor.senses.read(batch), memory), batch[keys.DISCRETE])
        errors = (taken - backup.unsqueeze(2)).flatten(1)
        losses = functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
        results = self.signals.tagged("Value", taken.detach().mean(dim=2), batch.loss_mask())
        loss = self.prioritizer.mean(batch, losses)
        self.prioritizer.report(batch, errors)
        return loss, results

    def best(self, q: Tensor, judge: Tensor, allowed: Tensor) -> Tensor:
        """[rows, signals]: the branches' mean `q` at the allowed choices that `judge` prefers."""
        totals = torch.where(allowed, judge.sum(dim=1), FORBIDDEN_LOGIT)
        choices = join([part.argmax(dim=1, keepdim=True) for part in self.actor.by_branch(totals)])
        return self._at(q, choices).mean(dim=2)

    def _at(self, q: Tensor, choices: Tensor) -> Tensor:
        """[rows, signals, branches]"""
        choices = choices.unsqueeze(1).expand(-1, q.shape[1], -1)
        parts = enumerate(self.actor.by_branch(q))
        return torch.cat([part.gather(2, choices[..., i, None]) for i, part in parts], dim=2)
