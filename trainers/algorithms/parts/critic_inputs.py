"""What critics read, when they share the actor's encoders and memory."""

import torch
from torch import Tensor, nn

from trainers.algorithms.parts.n_step import NStepTargets
from trainers.engine.context import Context
from trainers.engine.step import Tensors
from trainers.maths.distributions import join
from trainers.networks.actor import Actor
from trainers.networks.body import ObservationEncoder
from trainers.settings.sensors import critic_sensors


class CriticInputs(nn.Module):
    """The actor's encoding, its features if it has memory, and then any `critic_observations`."""

    def __init__(self, context: Context, actor: Actor) -> None:
        super().__init__()
        spec, network, body = context.spec, context.settings.network_settings, actor.body
        own = critic_sensors(spec, network)
        others = set(range(len(spec.observations))) - own
        self.encoder = ObservationEncoder(spec, network, others) if own else None
        self.size = body.encoder.size + (body.size if body.memory else 0)
        self.size += self.encoder.size if self.encoder else 0

    def forward(
        self, observations: list[Tensor], encoding: Tensor, recalled: Tensor | None
    ) -> Tensor:
        own = [self.encoder(observations)[0]] if self.encoder else []
        return join([encoding, *([] if recalled is None else [recalled]), *own])

    def at_both_ends(
        self, actor: Actor, n_step: NStepTargets, batch: Tensors
    ) -> tuple[Tensor, Tensor, Tensor]:
        """What the critics read now and after the n steps, and what the actor reads then."""
        body = actor.body
        if body.memory is None:
            with torch.no_grad():
                encoding, goals = body.encoder(observations := n_step.later_observations(batch))
                features = body.from_encoding(observations, encoding, goals)
                later = self(observations, encoding, None)
            observations = actor.senses.read(batch)
            return self(observations, body.encoder(observations)[0], None), later, features
        encoding, goals = body.encoder(observations := n_step.extended_observations(batch))
        features = actor.recall(batch, body.from_encoding(observations, encoding, goals))
        states, (now, reached) = self(observations, encoding, features), n_step.extended_rows(batch)
        later = (values.detach().index_select(0, reached) for values in (states, features))
        return states.index_select(0, now), next(later), next(later)


def without_padding(inputs: Tensor, mask: Tensor | None, length: int) -> Tensor:
    """Of both ends. Padding would skew batch statistics, so each sequence repeats its steps."""
    if mask is None:
        return inputs
    real = mask.view(-1, length).sum(dim=1, keepdim=True).long()
    rows = torch.arange(len(inputs), device=mask.device).view(2, -1, length)
    return inputs.index_select(0, (rows - rows % length + rows % length % real).flatten())
