"""Networks that estimate a return for each reward signal."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from envs_api.errors import TiltyardError
from envs_api.specs import ActionSpec, BehaviorSpec
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.keys import Key
from trainers.maths.distributions import join, one_hot
from trainers.networks.attention import HEADS, SelfAttention, embedding
from trainers.networks.body import Body, ObservationEncoder
from trainers.networks.layers import dense_stack, xavier_dense
from trainers.networks.memory import Memory
from trainers.networks.preprocessing import ObservationPreprocessor, View
from trainers.settings.network import NetworkSettings


def flat_action(
    batch: Tensors | dict[Any, Tensor],
    spec: ActionSpec,
    continuous: Key = keys.RAW_CONTINUOUS,
    view: View = Key,
) -> list[Tensor]:
    """The continuous values, then a one-hot vector for each branch."""
    parts = [batch[view(continuous)]] if spec.continuous else []
    return parts + (one_hot(batch[view(keys.DISCRETE)], spec.branches) if spec.branches else [])


class ValueHeads(nn.ModuleDict):
    """[rows, features] -> [rows, signals * outputs]. Heads are named, so signals can be added."""

    def __init__(self, features: int, signals: Iterable[str], outputs: int = 1) -> None:
        super().__init__({signal: xavier_dense(features, outputs) for signal in signals})

    def forward(self, features: Tensor) -> Tensor:
        return join([head(features) for head in self.values()])


class Critic(nn.Module):
    def __init__(self, body: Body, signals: Iterable[str], outputs: int = 1) -> None:
        super().__init__()
        self.body = body
        self.heads = ValueHeads(body.size, signals, outputs)

    def forward(
        self,
        observations: Sequence[Tensor],
        memory: Tensor | None = None,
        extra: Sequence[Tensor] = (),
    ) -> Tensor:
        return self.heads.forward(self.body(observations, memory, extra))


class GroupCritic(nn.Module):
    """POCA's critic: attention over a group's members, however many there are now.

    It gives the group's value, from observations alone, and an agent's baseline, which also knows
    what the agent's groupmates did but not what it did.
    """

    most_members: Tensor

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, signals: Iterable[str]
    ) -> None:
        super().__init__()
        width = settings.widths[0]
        if width % HEADS:
            raise TiltyardError(
                f"poca needs hidden_units to be a multiple of {HEADS}, not {width}."
            )
        self._actions = spec.actions
        #: What it reads of each groupmate.
        self.columns = [keys.observation(index) for index in range(len(spec.observations))]
        self.columns += [keys.RAW_CONTINUOUS] if spec.actions.continuous else []
        self.columns += [keys.DISCRETE] if spec.actions.branches else []
        self.encoder = ObservationEncoder(spec, settings)
        action_size = spec.actions.flat_size
        self.observed = embedding(self.encoder.size, width)
        self.acted = embedding(self.encoder.size + action_size, width)
        self.attention = SelfAttention(width)
        self.dense = dense_stack(
            width, settings.widths, settings.activation, math.sqrt(0.125 / width)
        )
        size = settings.widths[-1]
        self.memory = Memory(size, settings.memory.memory_size) if settings.memory else None
        self.heads = ValueHeads(1 + (self.memory.width if self.memory else size), signals)
        self.register_buffer("most_members", torch.ones(()))

    @staticmethod
    def members(batch: Tensors) -> Tensor:
        """[rows, 1 + mates]: who is in the group. The agent itself comes first."""
        return torch.cat([~batch[keys.DEPARTED].unsqueeze(1), batch[keys.MATES_PRESENT]], dim=1)

    def encode(self, batch: Tensors, senses: ObservationPreprocessor) -> tuple[Tensor, Tensor]:
        """Features before the LSTM, for the value and the baseline. Members are encoded once."""
        present = self.members(batch)
        pairs = zip(senses.values(batch), senses.values(batch, keys.mates), strict=True)
        everyone = [
            torch.cat([own.unsqueeze(1), mates], dim=1).flatten(0, 1) for own, mates in pairs
        ]
        encoded = self.encoder(senses(everyone))[0].unflatten(0, present.shape)
        observed = self.observed(encoded)
        actions = flat_action(batch, self._actions, view=keys.mates)
        acted = self.acted(torch.cat([encoded[:, 1:], *actions], dim=2))
        both = torch.cat([observed, torch.cat([observed[:, :1], acted], dim=1)])
        value, baseline = self.dense(self.attention(both, present.repeat(2, 1))).chunk(2)
        return value, baseline

    def estimate(self, features: Tensor, present: Tensor) -> Tensor:
        members = present.float().sum(dim=1, keepdim=True)
        return self.heads.forward(torch.cat([features, 2 * members / self.most_members - 1], dim=1))
