"""What critics read, when they share the actor's encoders and memory."""

import torch
from torch import Tensor

from trainers.algorithms.parts.n_step import NStepTargets
from trainers.engine.step import Tensors
from trainers.maths.distributions import join
from trainers.networks.actor import Actor


def encode_both_ends(
    actor: Actor, n_step: NStepTargets, batch: Tensors
) -> tuple[Tensor, Tensor, Tensor]:
    """What the critics read now and after the n steps, and what the actor reads then."""
    body = actor.body
    if body.memory is None:
        with torch.no_grad():
            later, goals = body.encoder(observations := n_step.later_observations(batch))
            features = body.from_encoding(observations, later, goals)
        return body.encoder(actor.senses.read(batch))[0], later, features
    encoding, goals = body.encoder(observations := n_step.extended_observations(batch))
    features = actor.recall(batch, body.from_encoding(observations, encoding, goals))
    states, (now, reached) = join([encoding, features]), n_step.extended_rows(batch)
    later = states.detach().index_select(0, reached)
    return states.index_select(0, now), later, later[:, body.encoder.size :]


def without_padding(inputs: Tensor, mask: Tensor | None, length: int) -> Tensor:
    """Of both ends. Padding would skew batch statistics, so each sequence repeats its steps."""
    if mask is None:
        return inputs
    real = mask.view(-1, length).sum(dim=1, keepdim=True).long()
    rows = torch.arange(len(inputs), device=mask.device).view(2, -1, length)
    return inputs.index_select(0, (rows - rows % length + rows % length % real).flatten())
