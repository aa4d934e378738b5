"""Messages that travel beside observations and actions, each framed with its channel's UUID."""

import io
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from uuid import UUID

from envs_api.errors import ProtocolError
from envs_api.parameters import Distribution, Sampler
from envs_api.pool import Aggregation, Statistic

ENGINE = UUID("e951342c-4f7e-11ea-b238-784f4387d1f7")
PARAMETERS = UUID("534c891e-810f-11ea-a9d0-822485860400")
STATISTICS = UUID("a1d8f7b7-cec8-50f9-b78b-d3e165a78520")
FLOAT_PROPERTIES = UUID("60ccf7d0-4f7e-11ea-b238-784f4387d1f7")

_FRAME_HEADER = struct.Struct("<16si")
_SAMPLER_CODES = (Distribution.UNIFORM, Distribution.GAUSSIAN, Distribution.MULTI_RANGE)


def frame(channel: UUID, payload: bytes) -> bytes:
    return _FRAME_HEADER.pack(channel.bytes_le, len(payload)) + payload


def split_frames(data: bytes) -> Iterator[tuple[UUID, bytes]]:
    start = 0
    while start < len(data):
        if start + _FRAME_HEADER.size > len(data):
            raise ProtocolError("a side-channel frame is cut short in its header")
        channel, length = _FRAME_HEADER.unpack_from(data, start)
        start += _FRAME_HEADER.size
        if not 0 <= length <= len(data) - start:
            raise ProtocolError(
                f"a side-channel frame claims {length} bytes, but {len(data) - start} follow"
            )
        yield UUID(bytes_le=channel), data[start : start + length]
        start += length


def pack_string(text: str) -> bytes:
    data = text.encode("ascii", errors="replace")
    return struct.pack("<i", len(data)) + data


class PayloadReader:
    """Reads a payload's values in turn. As in Unity, reading past the end gives zeros."""

    def __init__(self, payload: bytes) -> None:
        self._file = io.BytesIO(payload)

    def int32(self) -> int:
        data = self._file.read(4)
        return int.from_bytes(data, "little", signed=True) if len(data) == 4 else 0

    def float32(self) -> float:
        data = self._file.read(4)
        return float(struct.unpack("<f", data)[0]) if len(data) == 4 else 0.0

    def string(self) -> str:
        return self._file.read(max(self.int32(), 0)).decode("ascii", errors="replace")

    def floats(self) -> tuple[float, ...]:
        count = min(self.int32(), (len(self._file.getvalue()) - self._file.tell()) // 4)
        return tuple(self.float32() for _ in range(count))


@dataclass(frozen=True)
class EngineConfiguration:
    width: int = 84
    height: int = 84
    quality_level: int = 5
    time_scale: float = 20.0
    target_frame_rate: int = -1
    capture_frame_rate: int = 60

    def frames(self) -> bytes:
        payloads = (
            struct.pack("<iii", 0, self.width, self.height),
            struct.pack("<ii", 1, self.quality_level),
            struct.pack("<if", 2, self.time_scale),
            struct.pack("<ii", 3, self.target_frame_rate),
            struct.pack("<ii", 4, self.capture_frame_rate),
        )
        return b"".join(frame(ENGINE, payload) for payload in payloads)


def encode_parameter(name: str, sampler: Sampler) -> bytes:
    arguments: Sequence[float] = sampler.arguments
    if sampler.distribution is Distribution.CONSTANT:
        head = struct.pack("<i", 0)
    else:
        head = struct.pack("<iii", 1, sampler.seed, _SAMPLER_CODES.index(sampler.distribution))
    if sampler.distribution is Distribution.MULTI_RANGE:
        head += struct.pack("<i", len(arguments))
    return pack_string(name) + head + struct.pack(f"<{len(arguments)}f", *arguments)


def decode_parameter(payload: bytes) -> tuple[str, Sampler]:
    reader = PayloadReader(payload)
    name = reader.string()
    if reader.int32() == 0:
        return name, Sampler(Distribution.CONSTANT, (reader.float32(),))
    seed, code = reader.int32(), reader.int32()
    if code not in range(len(_SAMPLER_CODES)):
        raise ProtocolError(f"parameter '{name}' has the unknown sampler type {code}")
    if (distribution := _SAMPLER_CODES[code]) is Distribution.MULTI_RANGE:
        return name, Sampler(distribution, reader.floats(), seed)
    return name, Sampler(distribution, (reader.float32(), reader.float32()), seed)


def decode_statistic(payload: bytes) -> Statistic:
    reader = PayloadReader(payload)
    tag, value, code = reader.string(), reader.float32(), reader.int32()
    if code not in range(len(Aggregation)):
        raise ProtocolError(f"statistic '{tag}' has the unknown aggregation {code}")
    return Statistic(tag, value, Aggregation(code))


class SideChannel:
    """A raw-bytes channel to a game's own script. Subclasses give the bytes a meaning."""

    def __init__(self, channel_id: UUID) -> None:
        self.channel_id = channel_id
        self.received: list[bytes] = []
        self._outgoing = bytearray()

    def on_message(self, payload: bytes) -> None:
        self.received.append(payload)

    def send(self, payload: bytes) -> None:
        """Queue a message, which leaves with the next reply."""
        self._outgoing += frame(self.channel_id, payload)

    @property
    def has_pending(self) -> bool:
        return bool(self._outgoing)

    def take_frames(self) -> bytes:
        frames, self._outgoing = bytes(self._outgoing), bytearray()
        return frames


class FloatProperties(SideChannel):
    """Named numbers that either side may set."""

    def __init__(self, channel_id: UUID = FLOAT_PROPERTIES) -> None:
        super().__init__(channel_id)
        self.values: dict[str, float] = {}

    def on_message(self, payload: bytes) -> None:
        reader = PayloadReader(payload)
        name = reader.string()
        self.values[name] = reader.float32()

    def set(self, name: str, value: float) -> None:
        self.values[name] = value
        self.send(pack_string(name) + struct.pack("<f", value))
