"""Observation messages as arrays, in the layouts of every Unity package."""

import math
from collections.abc import Sequence

import numpy as np

from envs_api.errors import ProtocolError
from envs_api.specs import MAX_OBSERVATION_VALUES, ImageLayout, ObservationSpec
from envs_api.steps import Array, as_values
from envs_api.unity import png, protocol
from envs_api.unity.protocol import PLAIN_AXIS, SPATIAL_AXIS, VARIABLE_AXIS, Message

_CHANNELS_FIRST = (PLAIN_AXIS, SPATIAL_AXIS, SPATIAL_AXIS)
_CHANNELS_LAST = (SPATIAL_AXIS, SPATIAL_AXIS, PLAIN_AXIS)
_ENTITIES = (VARIABLE_AXIS, PLAIN_AXIS)


def package_layout(package_version: str) -> ImageLayout:
    version = protocol.version_numbers(package_version)
    if version < (3,):
        return ImageLayout.HWC
    return ImageLayout.MIXED if version < (4, 0, 1) else ImageLayout.CHW


def sensor_layout(message: Message, package: ImageLayout) -> ImageLayout:
    """A sensor's own dimension properties give its axis order; the package decides the rest."""
    properties = tuple(message.dimension_properties)
    if properties == _CHANNELS_LAST:
        return ImageLayout.HWC
    if properties == _CHANNELS_FIRST and package is ImageLayout.HWC:
        return ImageLayout.MIXED
    return package


class SensorDecoder:
    """Decodes one sensor's messages, as described by the first of them. Images come out C,H,W."""

    def __init__(self, first: Message, layout: ImageLayout) -> None:
        shape = tuple(first.shape)
        if not 1 <= len(shape) <= 3 or min(shape) < (0 if len(shape) == 1 else 1):
            raise ProtocolError(f"its shape {list(shape)} is not a vector, entities or an image")
        if math.prod(shape) > MAX_OBSERVATION_VALUES:
            raise ProtocolError(
                f"its shape {list(shape)} is over the limit of {MAX_OBSERVATION_VALUES:,} values"
            )
        if len(shape) == 2 and tuple(first.dimension_properties) != _ENTITIES:
            raise ProtocolError(
                f"its shape {list(shape)} has two axes but is not of variable length; "
                "use a BufferSensor, or send a vector"
            )
        if len(shape) == 3 and layout is ImageLayout.HWC:
            shape = (shape[2], shape[0], shape[1])
        self._floats_are_hwc = len(shape) == 3 and layout is not ImageLayout.CHW
        self._float_bytes = 4 * math.prod(shape)
        self._sources: list[list[int]] = []  # the planes that each channel is the mean of
        self._planes = 0
        if first.compression_type == protocol.PNG:
            self._map_planes(list(first.compressed_channel_mapping), shape)
        exact = bool(self._sources) and all(len(planes) == 1 for planes in self._sources)
        goal = first.observation_type == protocol.GOAL_SIGNAL
        self.spec = ObservationSpec(shape, first.name, goal, "uint8" if exact else "float32")

    def _map_planes(self, mapping: list[int], shape: tuple[int, ...]) -> None:
        if len(shape) != 3:
            raise ProtocolError(f"it is compressed, but its shape {list(shape)} is not an image")
        channels = shape[0]
        self._stacked = bool(mapping)
        mapping = mapping or ([0, 0, 0] if channels == 1 else list(range(channels)))
        if set(mapping) - {-1} != set(range(channels)):
            raise ProtocolError(f"its channel mapping does not give {channels} channels")
        self._planes = len(mapping)
        self._sources = [[] for _ in range(channels)]
        for plane, channel in enumerate(mapping):
            if channel >= 0:
                self._sources[channel].append(plane)

    def decode(self, messages: Sequence[Message]) -> Array:
        """[len(messages), *spec.shape]"""
        if not self._sources:
            return self._decode_floats(messages)
        images = np.empty((len(messages), *self.spec.shape), self.spec.dtype)
        for image, message in zip(images, messages, strict=True):
            planes = self._decode_planes(message.compressed_data)
            for channel, sources in zip(image, self._sources, strict=True):
                if images.dtype == np.uint8:
                    channel[...] = planes[sources[0]]
                else:
                    channel[...] = sum(as_values(planes[p]) for p in sources) / len(sources)
        return images

    def _decode_planes(self, data: bytes) -> list[Array]:
        _, height, width = self.spec.shape
        expected = math.ceil(self._planes / 3)
        pictures = png.split(data)[:expected]
        if not pictures or (len(pictures) < expected and not self._stacked):
            raise ProtocolError(f"it has {len(pictures)} PNG files where {expected} are needed")
        # A stacked frame that is not filled yet is one black file, however many a real one takes.
        black = [np.zeros((height, width), np.uint8)] * 3 * (expected - len(pictures))
        return black + [plane for file in pictures for plane in png.decode(file, height, width)]

    def _decode_floats(self, messages: Sequence[Message]) -> Array:
        chunks = [message.float_data.data for message in messages]
        if set(map(len, chunks)) != {self._float_bytes}:
            chunks = [protocol.float_bytes(message.float_data, "data") for message in messages]
            if wrong := set(map(len, chunks)) - {self._float_bytes}:
                raise ProtocolError(
                    f"it sent {wrong.pop() // 4} values where its shape {list(self.spec.shape)} "
                    f"needs {self._float_bytes // 4}; all agents of a behavior need equal sensors"
                )
        values = np.frombuffer(bytearray().join(chunks), "<f4")
        if not self._floats_are_hwc:
            return values.reshape(len(chunks), *self.spec.shape)
        channels, height, width = self.spec.shape
        images = values.reshape(len(chunks), height, width, channels)
        return np.ascontiguousarray(images.transpose(0, 3, 1, 2))


class SensorEncoder:
    """Writes one sensor as a Unity package of the given layout would. Byte images become PNG."""

    def __init__(self, spec: ObservationSpec, layout: ImageLayout) -> None:
        self._compressed = spec.is_image and spec.dtype == "uint8"
        self._floats_are_hwc = spec.is_image and layout is not ImageLayout.CHW
        shape, properties = spec.shape, {1: (PLAIN_AXIS,), 2: _ENTITIES, 3: _CHANNELS_FIRST}
        if spec.is_image and layout is ImageLayout.HWC:
            shape, properties[3] = (*shape[1:], shape[0]), _CHANNELS_LAST
        self._description = protocol.packed.ObservationProto(
            shape=shape,
            dimension_properties=properties[len(shape)],
            observation_type=int(spec.goal),
            name=spec.name,
        )
        if self._compressed:
            self._description.compression_type = protocol.PNG
            if (channels := spec.shape[0]) != 3:
                mapping = [*range(channels), *[-1] * (-channels % 3)]
                self._description.compressed_channel_mapping.extend(mapping)

    def append_to(self, entries: Sequence[Message], values: Array) -> None:
        """Add each row of `values` to the observations of its agent's entry."""
        description = self._description
        if self._compressed:
            for entry, image in zip(entries, values, strict=True):
                entry.observations.append(description)
                entry.observations[-1].compressed_data = png.encode(image)
            return
        values = as_values(values).astype("<f4", copy=False)
        data = (values.transpose(0, 2, 3, 1) if self._floats_are_hwc else values).tobytes()
        floats, size = description.float_data, len(data) // max(len(entries), 1)
        for row, entry in enumerate(entries):
            floats.data = data[row * size : (row + 1) * size]
            entry.observations.append(description)  # which copies it
