"""One leaf of an observation space as a sensor, and the checks on what arrives for it."""

import logging
import math
import reprlib
from collections.abc import Sequence
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from envs_api.adapters.arrays import as_array
from envs_api.adapters.space_records import describe_leaf
from envs_api.errors import TiltyardError
from envs_api.specs import ImageLayout, ObservationSpec
from envs_api.steps import Array

log = logging.getLogger(__name__)

Path = tuple[str | int, ...]


def name_of_path(path: Path, whole: str) -> str:
    return ".".join(map(str, path)) or whole


def _ends_in_channels(shape: tuple[int, ...]) -> bool:
    """Two equal neighbours are a square's sides. Or else the shorter end has the channels."""
    first, middle, last = shape[-3:]
    return first == middle or (middle != last and last <= first)


def _as_image(shape: tuple[int, ...], channels_last: bool) -> tuple[int, ...]:
    sides = shape[-3:-1] if channels_last else shape[-2:]
    return math.prod(shape) // math.prod(sides), *sides


class Sensor:
    """An image if it is laid out as one, or else a vector. A stack of images is one image."""

    def __init__(
        self, path: Path, space: Any, layout: ImageLayout, trained: ObservationSpec | None = None
    ) -> None:
        """A `trained` policy's sensor settles how axes are read, where only one way fits it."""
        self.path, self.space = path, space
        self.channels_last = False
        name = name_of_path(path, "observation")
        shape, is_box = space.shape, isinstance(space, spaces.Box)
        pixels = is_box and space.dtype == np.uint8 and space.high.max(initial=0) == 255
        wanted = trained.shape if trained else None
        if pixels and len(shape) == 2:
            shape = (1, *shape)
        elif is_box and (len(shape) == 3 or (len(shape) == 4 and wanted != (math.prod(shape),))):
            self.channels_last = layout is ImageLayout.HWC
            if layout is ImageLayout.AUTO:
                fitting = [last for last in (False, True) if _as_image(shape, last) == wanted]
                self.channels_last = fitting[0] if len(fitting) == 1 else _ends_in_channels(shape)
                order = "last" if self.channels_last else "first"
                order += f", as a stack of {shape[0]}" * (len(shape) == 4)
                log.info("Reading '%s' with channels %s; --image-layout overrides.", name, order)
            shape = _as_image(shape, self.channels_last)
        else:
            shape = (spaces.flatdim(space),)
        counts = len(shape) == 3 and not pixels and space.dtype.kind in "iu"
        self.spec = ObservationSpec(
            shape, name, dtype="uint8" if pixels else "float32", counts=counts
        )
        self.spec.require_within_limit()
        self.is_one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
        self._bounds_unchecked = True

    def describe(self) -> dict[str, Any]:
        leaf = describe_leaf(self.space)
        return {"path": list(self.path), "space": leaf, "channels_last": self.channels_last}

    def column(self, observations: Sequence[Any]) -> Array:
        try:
            return self._column(observations)
        except (LookupError, TypeError, ValueError):
            return np.concatenate([self._single_column(each) for each in observations])

    def batch_column(self, batch: Any) -> Array:
        """A copy of its part of a vector environment's observations."""
        try:
            return self._checked(as_array(reduce(getitem, self.path, batch)).copy())
        except (LookupError, TypeError, ValueError) as error:
            raise TiltyardError(
                f"The vector environment's '{self.spec.name}' is not a batch of its declared space "
                f"{self.space}: {error!r}."
            ) from None

    def members(self, column: Array) -> list[Any]:
        """The inverse of `column`, for this leaf."""
        if self.channels_last:
            *stack, height, width, channels = self.space.shape
            column = np.moveaxis(column.reshape(-1, *stack, channels, height, width), -3, -1)
        return [spaces.unflatten(self.space, row.ravel()) for row in column]

    def _single_column(self, observation: Any) -> Array:
        """One at a time, so that the message shows the one that is wrong."""
        try:
            value = reduce(getitem, self.path, observation)
        except (LookupError, TypeError):
            found = list(observation) if isinstance(observation, dict) else observation
            raise TiltyardError(
                f"The environment's observation has no '{self.spec.name}', which its space "
                f"declares. It has {reprlib.repr(found)}."
            ) from None
        try:
            return self._column([observation])
        except (TypeError, ValueError) as error:
            found = (
                np.array2string(value, threshold=8) if type(value) is np.ndarray else repr(value)
            )
            raise TiltyardError(
                f"The environment's '{self.spec.name}' does not fit its declared space "
                f"{self.space}: {error}. It is {' '.join(found.split())[:200]}."
            ) from None

    def _column(self, observations: Sequence[Any]) -> Array:
        for key in self.path:
            observations = [observation[key] for observation in observations]
        return self._checked(np.array(observations))

    def _checked(self, values: Array) -> Array:
        shape = self.space.shape
        if values.dtype.kind not in "biuf":
            raise TypeError("it must be numbers")
        if values.shape[1:] != shape and _squeezed(values.shape[1:]) != _squeezed(shape):
            raise ValueError(f"it has shape {values.shape[1:]}")
        values = values.reshape(len(values), *shape)
        if self.is_one_hot:
            return self._one_hot(values.reshape(len(values), -1))
        if self.spec.dtype == "uint8" and values.dtype != np.uint8:
            _require_integers(values, 0, 255)
        elif self._bounds_unchecked and isinstance(self.space, spaces.Box):
            self._bounds_unchecked = False
            self._warn_if_far_outside(values)
        values = np.moveaxis(values, -1, -3) if self.channels_last else values
        return np.ascontiguousarray(values, self.spec.dtype).reshape(len(values), *self.spec.shape)

    def _one_hot(self, values: Array) -> Array:
        sizes, starts = branches(self.space)
        _require_integers(values, starts, starts + sizes - 1)
        column = np.zeros((len(values), *self.spec.shape), np.float32)
        np.put_along_axis(column, values.astype(int) - starts + sizes.cumsum() - sizes, 1, axis=1)
        return column

    def _warn_if_far_outside(self, values: Array) -> None:
        """Many environments exceed their bounds a little. That is harmless: nothing uses them."""
        low, high = self.space.low.astype(np.float64), self.space.high.astype(np.float64)
        with np.errstate(all="ignore"):
            outside = (values < low - (high - low)) | (values > high + (high - low))
        if outside.any():
            log.warning(
                "The environment's '%s' holds %g, far outside its space %s. It is used as it is.",
                *(self.spec.name, values[outside][0], self.space),
            )


def branches(space: Any) -> tuple[Array, Array]:
    """The number of choices, and the first value, of each element of a discrete space."""
    if isinstance(space, spaces.MultiBinary):
        size = math.prod(space.shape)
        return np.full(size, 2), np.zeros(size, np.int64)
    sizes = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return np.ravel(sizes).astype(np.int64), np.ravel(space.start).astype(np.int64)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _require_integers(values: Array, least: Array | int, most: Array | int) -> None:
    if not ((least <= values) & (values <= most) & (values % 1 == 0)).all():
        raise ValueError("it must be whole numbers within that range")
