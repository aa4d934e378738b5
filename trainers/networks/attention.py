"""Self-attention over a set whose size varies."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from trainers.maths.distributions import join
from trainers.networks.layers import Standardize, dense

HEADS = 4
PADDING_SCORE = -1e6
EMPTY_ROW_BELOW = 0.01  # the sum of squares under which an entity is padding
ENTITY_WIDTH = 128


def attention_dense(inputs: int, width: int) -> nn.Linear:
    return dense(inputs, width, std=math.sqrt(0.125 / width))


def embedding(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(attention_dense(inputs, width), nn.SiLU())


class SelfAttention(nn.Module):
    """[rows, members, width] -> [rows, width]: a residual block, then the members' mean."""

    def __init__(self, width: int, *, fused: bool = False) -> None:
        """torch's `fused` kernel is faster, but lacks the second derivative that GAIL needs."""
        super().__init__()
        self.width, self._fused = width, fused
        self.query, self.key, self.value, self.output = (
            attention_dense(width, width) for _ in range(4)
        )
        self.standardize = Standardize()

    def forward(self, members: Tensor, present: Tensor) -> Tensor:
        members = self.standardize(members)
        query, key, value = (
            layer(members).unflatten(2, (HEADS, -1)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        # ML-Agents scales by the whole width rather than a head's, and settings are tuned to that.
        scale, visible = 1 / math.sqrt(self.width), present[:, None, None]
        if self._fused:
            attended = functional.scaled_dot_product_attention(
                query, key, value, visible, scale=scale
            )
        else:
            scores = torch.where(visible, query @ key.transpose(2, 3) * scale, PADDING_SCORE)
            attended = scores.softmax(dim=3) @ value
        attended = attended.transpose(1, 2).flatten(2)
        mixed: Tensor = self.standardize(self.output(attended) + members)
        counted = present.float().unsqueeze(2)
        return (mixed * counted).sum(dim=1) / (counted.sum(dim=1) + 1e-7)


class EntityEncoder(nn.Module):
    """Pools the rows of all variable-length sensors, each seen beside the agent's other senses."""

    def __init__(self, features: Sequence[int], own_size: int) -> None:
        super().__init__()
        self.own = embedding(own_size, ENTITY_WIDTH) if own_size else None
        beside = ENTITY_WIDTH if own_size else 0
        self.embeddings = nn.ModuleList(embedding(beside + size, ENTITY_WIDTH) for size in features)
        self.attention = SelfAttention(ENTITY_WIDTH)

    def forward(self, sensors: Sequence[Tensor], own: Tensor | None) -> Tensor:
        present = join([(rows * rows).sum(dim=2) >= EMPTY_ROW_BELOW for rows in sensors])
        if self.own is not None:
            beside = self.own(own).unsqueeze(1)
            sensors = [torch.cat([beside.expand(-1, s.shape[1], -1), s], dim=2) for s in sensors]
        members = join([embed(rows) for embed, rows in zip(self.embeddings, sensors, strict=True)])
        return self.attention.forward(members, present)
