"""Deep Q-learning (Mnih et al., 2015): double, dueling, and with a Q for each action branch."""

import copy
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec
from trainers.algorithms.q_learning import QLearning
from trainers.engine.adam import Adam
from trainers.engine.step import Results, Tensors
from trainers.experience import keys
from trainers.maths.distributions import FORBIDDEN_LOGIT, join
from trainers.maths.schedules import scheduled
from trainers.networks.actor import Actor, GreedyActor
from trainers.networks.critics import ValueHeads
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


class DQN(QLearning):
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

    def build(self) -> list[Adam]:
        tuning = self.tuning
        self.q = QNetwork(self.actor, self.signals.names, duel=tuning.dueling)
        self.target = copy.deepcopy(self.q).requires_grad_(False)
        self.optimizer = Adam(self.q.parameters(), tuning.learning_rate, tuning.max_grad_norm)
        return [self.optimizer]

    def update(self, step: int) -> Iterator[None]:
        tuning = self.tuning
        last_step = int(tuning.exploration_fraction * self.context.settings.max_steps)
        chance = scheduled(Schedule.LINEAR, 1, tuning.exploration_final, step, last_step)
        self.actor.exploration.fill_(chance)
        self.context.metrics.add_values("Policy/Exploration", chance)
        return super().update(step)

    def descend(self, batch: Tensors) -> tuple[Results, Tensor]:
        memory = batch[keys.at_start(keys.MEMORY)] if self.actor.memory_size else None
        later = self.later(batch, self.target, memory)
        judge = self.later(batch, self.q, memory) if self.tuning.double else later
        allowed = batch.ahead(self.tuning.n_step - 1)[keys.following(keys.ACTION_MASK)]
        backup = self.backup(batch, self.best(later, judge, allowed))
        taken = self._at(self.q(self.actor.senses.read(batch), memory), batch[keys.DISCRETE])
        errors = (taken - backup.unsqueeze(2)).flatten(1)
        losses = functional.huber_loss(errors, torch.zeros_like(errors), reduction="none")
        loss = self.weighted_mean(batch, losses)
        norm = self.optimizer.minimise(loss)
        self.follow(self.target, self.q)
        statistics = self.signals.tagged("Value", taken.detach().mean(dim=2), batch.loss_mask())
        return statistics | {"Losses/Value Loss": loss, "Policy/Gradient Norm": norm}, errors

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
