"""A buffer's columns, as tensors that stay in place so that a recorded step can read them."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.experience import keys
from trainers.experience.device import cheapest_view, upload, write_rows, zeros
from trainers.experience.frames import FramePool, distinct_bytes, may_be_stacked
from trainers.experience.keys import Key


class TensorColumns:
    """Those of a ring, whose rows are written in turn, keep each stacked frame once."""

    def __init__(self, length: int, device: torch.device, *, is_ring: bool = False) -> None:
        self.length, self.device, self._is_ring = length, device, is_ring
        self.tensors: dict[Key, Tensor] = {}
        self.frames: dict[Key, FramePool] = {}  # their columns hold the numbers of planes
        self.layout = 0  # changes whenever a tensor is replaced
        self._views: dict[Key, Any] = {}  # of the columns that take rows as they come

    def read(self, key: Key, rows: Tensor) -> Tensor:
        values = self.tensors[key].index_select(0, rows)
        return self.frames[key].stacks(values) if key in self.frames else values

    def write(self, start: int, columns: Mapping[Key, Array]) -> None:
        for key, values in columns.items():
            if key in self._views:
                write_rows(self._views[key], start, values)
                continue
            if self._is_ring and key not in self.tensors and _is_stack(values):
                self.frames[key] = FramePool(self.length, values, self.device)
            stored = values
            if pool := self.frames.get(key):
                planes, stored = pool.planes, pool.add(values)
                self.layout += pool.planes is not planes
            self.put(key, start, stored)
            if not (pool or key.startswith(keys.MATES_PREFIX)):
                self._views[key] = cheapest_view(self.tensors[key])

    def put(self, key: Key, start: int, values: Array | Tensor) -> None:
        """A new column starts as zeros."""
        column, stop = self.tensors.get(key), start + values.shape[0]
        if column is None:
            shape, dtype = (self.length, *values.shape[1:]), upload(values[:1], self.device).dtype
            column = self.tensors[key] = zeros(shape, dtype, self.device)
        if not key.startswith(keys.MATES_PREFIX) or column.shape[1] == values.shape[1]:
            column[start:stop] = upload(values, self.device)
            return
        if (mates := values.shape[1]) > column.shape[1]:
            column = self._enlarge(key, self.length, mates)
        column[start:stop, :mates], column[start:stop, mates:] = upload(values, self.device), 0

    def grow(self, length: int) -> None:
        self.length = length
        for key in self.tensors:
            self._enlarge(key, length)

    @property
    def row_bytes(self) -> int:
        """As they are read."""
        sizes = {key: math.prod(t.shape[1:]) * t.itemsize for key, t in list(self.tensors.items())}
        for key, pool in self.frames.items():
            sizes[key] = self.tensors[key].shape[1] * pool.planes[0].nbytes
        return sum(sizes.values())

    def _enlarge(self, key: Key, *sizes: int) -> Tensor:
        old = self.tensors[key]
        column = zeros((*sizes, *old.shape[len(sizes) :]), old.dtype, self.device)
        column[tuple(map(slice, old.shape))] = old
        self.tensors[key], self.layout = column, self.layout + 1
        self._views.pop(key, None)
        return column


def ring_row_bytes(columns: Mapping[Key, Array]) -> int:
    """What a row like these takes in a ring."""
    return sum(distinct_bytes(v) if _is_stack(v) else v[:1].nbytes for v in columns.values())


def _is_stack(values: Array) -> bool:
    return may_be_stacked(values.shape[1:], values.itemsize)
