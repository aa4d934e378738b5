"""Making a grown policy try its new choices, once it has begun to train.

It starts by almost never making them, so as to play as it did. A policy gradient would not find
them from there.
"""

import math

import torch
from attrs import Factory, define

from trainers.engine.context import Context
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.trajectory import Trajectories
from trainers.maths.distributions import join
from trainers.networks.actor import Actor

_SHARE = 0.1  # of a branch's choices, in every state
_ROWS, _STEPS, _RATE = 512, 300, 0.03  # of the fit


@define
class NewChoicesState:
    untried: list[int] = Factory(list)  # places in the action mask


class NewChoices:
    def __init__(self, context: Context) -> None:
        self.state, self._device = context.saved("new choices", NewChoicesState()), context.device
        self._seen: list[tuple[torch.Tensor, torch.Tensor]] = []  # features, and the choices made

    def observe(self, actor: Actor, trajectories: Trajectories) -> None:
        rows = trajectories.rows
        batch = Tensors(AgentBuffer({k: c[:_ROWS] for k, c in rows.columns.items()}), self._device)
        with torch.no_grad():
            features = actor.body.encode(actor.senses.read(batch))
            if actor.body.memory is not None:
                features = actor.body.memory(features, batch[keys.MEMORY])[0]
        self._seen.append((features, batch[keys.DISCRETE]))
        if sum(len(features) for features, _ in self._seen) >= _ROWS:
            self._fit(actor, *map(torch.cat, zip(*self._seen, strict=True)))
            self.state.untried, self._seen = [], []

    def _fit(self, actor: Actor, features: torch.Tensor, made: torch.Tensor) -> None:
        """Only their own weights move."""
        actions, device = actor.spec.actions, self._device
        is_new = torch.zeros(actions.choices, dtype=torch.bool, device=device)
        is_new[self.state.untried] = True
        by_branch = actor.by_branch(is_new)
        wanted = torch.cat(
            [own * (math.log(_SHARE) - own.sum().clamp(min=1).log()) for own in by_branch]
        )
        layers = [actor.logits] if actor.logits else actor.chain.heads if actor.chain else []
        moving = [
            (parameter, rows)
            for layer, rows in zip(layers, [is_new] if actor.logits else by_branch, strict=True)
            for parameter in layer.parameters()
        ]
        allowed = is_new.new_ones((len(features), actions.choices))
        batch = Tensors(
            AgentBuffer(
                {keys.ACTION_MASK: allowed.cpu().numpy(), keys.DISCRETE: made.cpu().numpy()}
            ),
            device,
        )
        parameters = [parameter for parameter, _ in moving]
        optimizer = torch.optim.Adam(parameters, _RATE)
        for _ in range(_STEPS):
            errors = (join(actor.distribution(batch, features).branches) - wanted)[:, is_new]
            gradients = torch.autograd.grad(
                errors.square().mean(), parameters, materialize_grads=True
            )
            for (parameter, rows), gradient in zip(moving, gradients, strict=True):
                gradient[~rows] = 0
                parameter.grad = gradient
            optimizer.step()
        optimizer.zero_grad()
