"""Self-attention over a set whose size varies."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from trainers.maths.distributions import join
from trainers.networks.layers import Standardize, dense

HEADS = 4
PADDING_SCORE = -1e6
EMPTY_ROW_BELOW = 0.01  # the sum of squares under which an entity is padding
ENTITY_WIDTH = 128
_FEW_MEMBERS = 6


def attention_dense(inputs: int, width: int) -> nn.Linear:
    return dense(inputs, width, std=math.sqrt(0.125 / width))


def embedding(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(attention_dense(inputs, width), nn.SiLU())


def _by_head(part: Tensor) -> Tensor:
    return torch.unflatten(part, 2, (HEADS, -1))


def _attend_by_head(parts: Sequence[Tensor], present: Tensor, scale: float) -> Tensor:
    query, key, value = (_by_head(part).transpose(1, 2) for part in parts)
    scores = torch.where(present[:, None, None], query @ key.mT * scale, PADDING_SCORE)
    return (scores.softmax(dim=3) @ value).transpose(1, 2).flatten(2)


def _attend_at_once(parts: Sequence[Tensor], present: Tensor, scale: float) -> Tensor:
    """Each member's heads count as members, hidden from the other heads. For a few members, the
    wasted scores cost less than sorting by head does, and a fifth of torch's fused kernel.
    """
    query, key, value = (_by_head(part).flatten(1, 2) for part in parts)
    heads = torch.arange(query.shape[1], device=query.device) % HEADS
    same_head = heads[:, None] == heads
    visible = present[:, None, :, None].expand(-1, 1, -1, HEADS).flatten(2) & same_head
    scores = torch.where(visible, query @ key.mT * scale, PADDING_SCORE)
    return (scores.softmax(dim=2) @ value).view_as(parts[0])


class SelfAttention(nn.Module):
    """[rows, members, width] -> [rows, width]: a residual block, then the members' mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.query, self.key, self.value, self.output = (
            attention_dense(width, width) for _ in range(4)
        )
        self.standardize = Standardize()

    def forward(self, members: Tensor, present: Tensor) -> Tensor:
        members = self.standardize(members)
        attend = _attend_at_once if members.shape[1] <= _FEW_MEMBERS else _attend_by_head
        parts = [layer(members) for layer in (self.query, self.key, self.value)]
        # ML-Agents scales by the whole width rather than a head's, and settings are tuned to that.
        attended = attend(parts, present, 1 / math.sqrt(self.width))
        mixed: Tensor = self.standardize(self.output(attended) + members)
        counted = present.float().unsqueeze(2)
        return (mixed * counted).sum(dim=1) / (counted.sum(dim=1) + 1e-7)


class EntityEncoder(nn.Module):
    """Pools the rows of all variable-length sensors, each joined with the agent's other inputs."""

    def __init__(self, features: Sequence[int], own_size: int) -> None:
        super().__init__()
        self.own = embedding(own_size, ENTITY_WIDTH) if own_size else None
        prefix = ENTITY_WIDTH if own_size else 0
        self.embeddings = nn.ModuleList(embedding(prefix + size, ENTITY_WIDTH) for size in features)
        self.attention = SelfAttention(ENTITY_WIDTH)

    def forward(self, sensors: Sequence[Tensor], own: Tensor | None) -> Tensor:
        present = join([(rows * rows).sum(dim=2) >= EMPTY_ROW_BELOW for rows in sensors])
        if self.own is not None:
            prefix = self.own(own).unsqueeze(1)
            sensors = [torch.cat([prefix.expand(-1, s.shape[1], -1), s], dim=2) for s in sensors]
        members = join([embed(rows) for embed, rows in zip(self.embeddings, sensors, strict=True)])
        return self.attention.forward(members, present)
