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

_EPSILON = 1e-6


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


def as_one_batch(now: Tensor, later: Tensor, mask: Tensor | None, length: int) -> Tensor:
    """Passed apart, the two ends would be normalised differently, and learning would fail."""
    now, later = (_without_padding(rows, mask, length) for rows in (now, later))
    return torch.cat([_with_fixed_moments(now) if now.requires_grad else now, later])


def _without_padding(rows: Tensor, mask: Tensor | None, length: int) -> Tensor:
    """Padding would skew batch statistics, so each sequence repeats its steps."""
    if mask is None:
        return rows
    real = mask.view(-1, length).sum(dim=1, keepdim=True).long()
    places = torch.arange(len(rows), device=mask.device).view(-1, length)
    return rows.index_select(0, (places - places % length + places % length % real).flatten())


def _with_fixed_moments(rows: Tensor) -> Tensor:
    """The same values, with no gradient for any column's mean or variance.

    Only one end has a gradient, so shifting or scaling it against the other would seem to lower
    the loss. But an encoder moves both, and would drift for ever in that direction.
    """
    centred = rows - (mean := rows.mean(dim=0))
    deviation = (centred.square().mean(dim=0) + _EPSILON).sqrt()
    return centred * (deviation.detach() / deviation) + mean.detach()
