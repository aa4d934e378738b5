"""A column of images that keeps each frame once, however many stacks it is part of."""

import copy
import math
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from envs_api.specs import ObservationSpec
from envs_api.steps import Array

_SMALLEST_PLANE = 2048  # bytes. Below this, the bookkeeping would undo the saving
_OVERHEAD = 300  # bytes of bookkeeping for each plane


def may_be_stacked(sensor: ObservationSpec) -> bool:
    return sensor.is_image and sensor.shape[0] not in (1, 3) and _plane(sensor) >= _SMALLEST_PLANE


def least_bytes(sensor: ObservationSpec) -> int:
    """The bytes that one step needs, if it is a stack of grey or colour frames."""
    return (_plane(sensor) + _OVERHEAD) * (1 if sensor.shape[0] % 3 else 3)


def _plane(sensor: ObservationSpec) -> int:
    return math.prod(sensor.shape[1:]) * np.dtype(sensor.dtype).itemsize


class _Plane:
    __slots__ = ("__weakref__", "data")

    def __init__(self, data: bytes) -> None:
        self.data = data


class FrameColumn:
    """Stands in for a [rows, channels, height, width] array. Channels of equal content are one
    object, which goes with the last row that has it. So it need not know how frames were stacked.
    """

    def __init__(self, rows: int, sensor: ObservationSpec) -> None:
        self._image, self.dtype = sensor.shape, np.dtype(sensor.dtype)
        self._rows = np.full((rows, sensor.shape[0]), _Plane(bytes(_plane(sensor))), object)
        self._planes: WeakValueDictionary[bytes, _Plane] = WeakValueDictionary()

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._rows), *self._image

    def __setitem__(self, rows: slice, images: Array) -> None:
        contents = (p.tobytes() for image in images.astype(self.dtype, copy=False) for p in image)
        planes = [self._planes.setdefault(data, _Plane(data)) for data in contents]
        self._rows[rows] = np.array(planes, object).reshape(-1, self._image[0])

    def __getitem__(self, rows: Array | slice) -> "FrameColumn":
        """The images are put together only when NumPy asks for them."""
        view = copy.copy(self)
        view._rows = self._rows[rows]
        return view

    def __array__(self, *_: Any, **__: Any) -> Array:
        data = bytearray().join([plane.data for plane in self._rows.flat])
        return np.frombuffer(data, self.dtype).reshape(self.shape)

    def take(self, rows: Array, axis: int = 0) -> Array:
        return np.asarray(self[rows])
