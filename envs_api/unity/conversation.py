"""The trainer's half of the protocol with one game process: bytes in, bytes out, no sockets."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from uuid import UUID

import numpy as np

from envs_api.errors import ProtocolError, TiltyardError
from envs_api.parameters import Sampler
from envs_api.pool import Exchange, Statistic
from envs_api.specs import ActionSpec, ImageLayout
from envs_api.steps import Actions, Steps
from envs_api.unity import codec, protocol, side_channels
from envs_api.unity.observations import package_layout
from envs_api.unity.protocol import Message, packed
from envs_api.unity.side_channels import EngineConfiguration, SideChannel

log = logging.getLogger(__name__)

GOODBYE = packed.UnityMessageProto(header={"status": protocol.GOODBYE}).SerializeToString()


class Stage(Enum):
    UNCONNECTED = auto()
    INITIALIZED = auto()  # the first request is answered
    CONFIGURED = auto()  # so is the second, but no agent has reported yet
    PLAYING = auto()


@dataclass(frozen=True)
class GameOptions:
    """What a game is told as it connects, and how its images are read."""

    seed: int = 0
    num_areas: int = 1
    engine: EngineConfiguration = field(default_factory=EngineConfiguration)
    image_layout: ImageLayout = ImageLayout.AUTO


class Conversation:
    """Lasts from one game's first request to its last."""

    def __init__(self, worker: int, options: GameOptions, channels: Sequence[SideChannel]) -> None:
        self.stage = Stage.UNCONNECTED
        self.wants_reset = False
        self._worker, self._options = worker, options
        self._channels = {channel.channel_id: channel for channel in channels}
        self._ignored_channels: set[UUID] = set()
        self._outgoing = bytearray(options.engine.frames())
        self._action_specs: dict[str, ActionSpec] = {}
        self._decoders: dict[str, codec.StepsDecoder] = {}
        self._discarded_slots: dict[str, list[int]] = {}
        self._package_layout = ImageLayout.CHW
        self._deprecated_actions = False
        self._fresh = True

    def set_parameters(self, samplers: Mapping[str, Sampler]) -> None:
        for name, sampler in samplers.items():
            payload = side_channels.encode_parameter(name, sampler)
            self._outgoing += side_channels.frame(side_channels.PARAMETERS, payload)

    def shake_hands(self, request: Message) -> bytes:
        """The reply to either of the first two requests."""
        if self.stage is Stage.INITIALIZED:
            self.stage, self.wants_reset = Stage.CONFIGURED, True
            return self.reply({})
        handshake = request.unity_output.rl_initialization_output
        version = protocol.version_numbers(handshake.communication_version)
        if version[:1] != (1,):
            raise TiltyardError(
                f"The game speaks protocol version '{handshake.communication_version}', and "
                "Tiltyard speaks 1.x. Build it with com.unity.ml-agents 1.0.0 or later."
            )
        self.stage = Stage.INITIALIZED
        self._deprecated_actions = version < (1, 3)
        self._package_layout = package_layout(handshake.package_version)
        package = protocol.version_numbers(handshake.package_version)
        log.info("Connected to a game with ML-Agents package %s.", handshake.package_version)
        if package < (2,):
            log.warning("Unity package 1.x can train, but needs 2.0 or later to run the model.")
        answer = {
            "seed": self._options.seed,
            "communication_version": protocol.COMMUNICATION_VERSION,
            # Packages 1.0.x check this against the trainers of their day, and 1.0.8 insists.
            "package_version": "0.20.0" if package[:2] == (1, 0) else "1.1.0",
            "capabilities": protocol.all_capabilities(),
            "num_areas": self._options.num_areas,
        }
        reply = packed.UnityMessageProto(
            header={"status": protocol.OK}, unity_input={"rl_initialization_input": answer}
        )
        return bytes(reply.SerializeToString())

    def read(self, request: Message) -> Exchange:
        """Decode any request after the handshake."""
        output = request.unity_output
        if output.HasField("rl_initialization_output"):
            for brain in output.rl_initialization_output.brain_parameters:
                self._action_specs[brain.brain_name] = codec.decode_action_spec(brain)
        self._discarded_slots = {}
        steps, by_behavior = {}, output.rl_output.agentInfos
        for name in sorted(by_behavior):  # a map's own order differs from run to run
            if entries := by_behavior[name].value[:]:
                try:
                    steps[name] = self._decode(name, entries)
                except ProtocolError as error:
                    raise ProtocolError(f"behavior '{name}': {error}") from error
                self.stage = Stage.PLAYING
        fresh, self._fresh = self._fresh, False
        statistics = self._read_side_channels(output.rl_output.side_channel)
        return Exchange(self._worker, steps, fresh, statistics)

    def reply(self, actions: Mapping[str, Actions]) -> bytes:
        """The answer to the latest request: a reset if one is wanted, or else these actions."""
        message = packed.UnityMessageProto()
        message.header.status = protocol.OK
        command = message.unity_input.rl_input
        command.SetInParent()  # without it Unity gives later actions to the wrong agents
        for channel in self._channels.values():
            self._outgoing += channel.take_frames()
        if self._outgoing:
            command.side_channel, self._outgoing = bytes(self._outgoing), bytearray()
        if self.wants_reset:
            command.command, self.wants_reset, self._fresh = protocol.RESET, False, True
            return bytes(message.SerializeToString())
        for name, chosen in actions.items():
            if discarded := self._discarded_slots.get(name):
                before = np.subtract(discarded, np.arange(len(discarded)))
                chosen = Actions(
                    np.insert(chosen.continuous, before, 0, axis=0),
                    np.insert(chosen.discrete, before, 0, axis=0),
                )
            if len(chosen):
                destination = command.agent_actions[name].value
                codec.encode_actions(chosen, destination, deprecated=self._deprecated_actions)
        return bytes(message.SerializeToString())

    def _decode(self, name: str, entries: list[Message]) -> Steps:
        if name not in self._decoders:
            if name not in self._action_specs:
                raise ProtocolError("it has agents, but its actions were never described")
            package, override = self._package_layout, self._options.image_layout
            decoder = codec.StepsDecoder(self._action_specs[name], entries[0], package, override)
            decoder.spec = decoder.spec.in_package(barracuda=package is ImageLayout.HWC)
            self._decoders[name] = decoder
            if any(sensor.for_barracuda for sensor in decoder.spec.observations):
                log.info(
                    "%s has a variable-length sensor, so its model is made for Unity package 2.x "
                    "alone. For a later one: tiltyard export --unity-package 3",
                    name,
                )
        if any(entry.done for entry in entries):
            entries, self._discarded_slots[name] = _endings_first(entries)
        return self._decoders[name].decode(entries)

    def _read_side_channels(self, data: bytes) -> list[Statistic]:
        statistics = []
        for channel, payload in side_channels.split_frames(data):
            if channel in self._channels:
                self._channels[channel].on_message(payload)
            elif channel == side_channels.STATISTICS:
                statistics.append(side_channels.decode_statistic(payload))
            elif channel not in self._ignored_channels:
                self._ignored_channels.add(channel)
                log.warning("Ignoring the game's messages on the unknown side channel %s.", channel)
        return statistics


def _endings_first(entries: list[Message]) -> tuple[list[Message], list[int]]:
    """Order entries as `Steps` requires, and list the action slots that Unity will discard.

    An agent whose episode ends just after it asked for a decision still takes an action slot, but
    never acts on it. That decision is dropped, and its reward passes to the ending.
    """
    endings: dict[int, Message] = {}
    decisions: dict[int, tuple[int, Message]] = {}
    discarded, slot = [], 0
    for entry in entries:
        if superseded := decisions.pop(entry.id, None):
            discarded.append(superseded[0])
            entry.reward += superseded[1].reward
            entry.group_reward += superseded[1].group_reward
        if entry.done:
            endings.setdefault(entry.id, entry)  # a second one ends an episode with no step in it
        else:
            decisions[entry.id] = slot, entry
            slot += 1
    return [*endings.values(), *(entry for _, entry in decisions.values())], sorted(discarded)
