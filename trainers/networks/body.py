"""The trunk of every actor, critic and reward network."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor, nn

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec
from trainers.engine.recording import require_recordable
from trainers.experience import previous
from trainers.maths.distributions import join
from trainers.networks.attention import ENTITY_WIDTH, EntityEncoder
from trainers.networks.batch_norm import NormedStack
from trainers.networks.images import image_encoder
from trainers.networks.layers import ACTIVATIONS, HyperDense, dense_stack
from trainers.networks.memory import Memory
from trainers.networks.own_encoders import own_encoder, own_encoders_by_sensor
from trainers.networks.precision import precision
from trainers.settings.network import ENCODERS, GoalConditioning, NetworkSettings
from trainers.settings.sensors import critic_sensors


class ObservationEncoder(nn.Module):
    """All sensors as one vector: the fixed-size ones in order, then the pooled entities."""

    def __init__(
        self, spec: BehaviorSpec, settings: NetworkSettings, unseen: Collection[int] = ()
    ) -> None:
        super().__init__()
        self.mixed_precision, self.unseen = False, unseen
        sensors, width = spec.observations, settings.widths[0]
        own = {i: n for i, n in own_encoders_by_sensor(spec, settings).items() if i not in unseen}
        seen = [(i, sensor) for i, sensor in enumerate(sensors) if i not in unseen]
        self.variable = [i for i, s in seen if s.is_entities and i not in own]
        self.fixed = [i for i, s in seen if i not in self.variable and s.shape[0]]
        if not (self.fixed or self.variable):
            raise TiltyardError("The agent observes nothing, so it cannot learn. Give it a sensor.")
        self.encoders = nn.ModuleList()
        self.sizes = sizes = list[int]()  # of each sensor's encoding
        for index, sensor in enumerate(sensors):
            if index in own:
                encoder, size = own_encoder(own[index], sensor, width)
            elif sensor.is_image and index not in unseen:
                encoder, size = (
                    image_encoder(sensor, settings.vis_encode_type, width, settings.image_side),
                    width,
                )
            else:
                encoder, size = nn.Identity(), sensor.shape[0]
            self.encoders.append(encoder)
            sizes.append(size)
        is_plugged_in = settings.vis_encode_type not in ENCODERS.built_in
        #: The sensors whose encoders are not Tiltyard's own.
        self.custom = [i for i, s in seen if i in own or (s.is_image and is_plugged_in)]
        self.size = sum(sizes[i] for i in self.fixed)
        self.entities = None
        if self.variable:
            self.entities = EntityEncoder([sensors[i].shape[1] for i in self.variable], self.size)
            self.size += ENTITY_WIDTH
        self.goals = [i for i in self.fixed if sensors[i].goal]
        self.goal_size = sum(sizes[i] for i in self.goals)

    def forward(self, observations: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """The whole encoding, and the parts of it that are goals."""
        if self.custom:
            require_recordable(*self.encoders.modules())
        with precision(self, observations[0]):
            encoded = {i: self.encoders[i](observations[i]) for i in self.fixed}
            parts = [join(list(encoded.values()))] if encoded else []
            if self.entities is not None:
                own = parts[0] if parts else None
                parts.append(self.entities([observations[i] for i in self.variable], own))
        return join(parts).float(), [encoded[i] for i in self.goals]


class Body(nn.Module):
    """Encoders, dense layers (the last perhaps generated from the goal), and perhaps an LSTM."""

    def __init__(
        self,
        spec: BehaviorSpec,
        settings: NetworkSettings,
        *,
        extra_inputs: int = 0,
        recurrent: bool = True,
        for_critic: bool = False,
    ) -> None:
        super().__init__()
        self.mixed_precision = False
        self.encoder = ObservationEncoder(
            spec, settings, () if for_critic else critic_sensors(spec, settings)
        )
        sizes = [self.encoder.size + extra_inputs, *settings.widths]
        conditioned = settings.goal_conditioning_type is GoalConditioning.HYPER
        if conditioned and any(spec.observations[i].goal for i in self.encoder.variable):
            raise TiltyardError(
                "A variable-length sensor cannot condition a network as a goal. "
                "Set goal_conditioning_type: none."
            )
        self.hyper = None
        if conditioned and self.encoder.goals:
            self.hyper = HyperDense(sizes[-2], sizes.pop(), self.encoder.goal_size)
        # A layer that the goal generates may be the only one.
        self.is_normed = bool(settings.batch_norm) and len(sizes) > 1
        stack = NormedStack if self.is_normed else dense_stack
        self.dense = stack(sizes[0], sizes[1:], settings.activation)
        self.activation = ACTIVATIONS[settings.activation]()
        self.size = settings.widths[-1]
        self.memory, self.previous = None, range(0)  # the columns of PREVIOUS that it reads
        if (memory := settings.memory) and recurrent:
            reward = previous.width(spec.actions) - 1
            first = 0 if memory.previous_action else reward
            self.previous = range(first, reward + memory.previous_reward)
            self.memory = Memory(self.size + len(self.previous), memory.memory_size)
            self.size = self.memory.width

    def encode(self, observations: Sequence[Tensor], extra: Sequence[Tensor] = ()) -> Tensor:
        """Everything before the LSTM, so each row is independent of the others."""
        encoding, goals = self.encoder(observations)
        return self.from_encoding(observations, encoding, goals, extra)

    def from_encoding(
        self,
        observations: Sequence[Tensor],
        encoding: Tensor,
        goals: list[Tensor],
        extra: Sequence[Tensor] = (),
    ) -> Tensor:
        """The rest of `encode`, given what the encoder gave."""
        with precision(self, encoding):
            features: Tensor = self.dense(join([encoding, *extra]))
            if self.hyper is not None:
                features = self.activation(self.hyper(features, join(goals)))
        features = features.float()
        if read := self.previous:
            features = torch.cat([features, observations[-1][:, read.start : read.stop]], dim=1)
        return features

    def forward(
        self,
        observations: Sequence[Tensor],
        memory: Tensor | None = None,
        extra: Sequence[Tensor] = (),
    ) -> Tensor:
        """Features for each row. `memory` has a row for each sequence, if there is an LSTM."""
        features = self.encode(observations, extra)
        return features if self.memory is None else self.memory(features, memory)[0]
