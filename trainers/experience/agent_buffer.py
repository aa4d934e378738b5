"""The one container of experience."""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from envs_api.steps import Array
from trainers.experience import keys
from trainers.experience.keys import Key


class AgentBuffer:
    """Equal-length array columns under typed keys. A feature adds a column, not a subclass."""

    def __init__(self, columns: Mapping[Key, Array] | None = None, length: int = 0) -> None:
        self.columns: dict[Key, Array] = {}
        self._length = len(next(iter(columns.values()))) if columns else length
        for key, values in (columns or {}).items():
            self[key] = values

    @classmethod
    def concatenate(cls, parts: Sequence["AgentBuffer"]) -> Self:
        joined, start = cls(length=sum(map(len, parts))), 0
        for part in parts:
            joined.put(slice(start, start := start + len(part)), part.columns)
        return joined

    def __len__(self) -> int:
        return self._length

    def __contains__(self, key: Key) -> bool:
        return key in self.columns

    def __getitem__(self, key: Key) -> Array:
        return self.columns[key]

    def __setitem__(self, key: Key, values: Array) -> None:
        if len(values) != self._length:
            raise ValueError(f"'{key}' has {len(values)} rows, but the buffer has {self._length}")
        self.columns[key] = values

    def take(self, rows: Array | slice) -> "AgentBuffer":
        """These rows of every column: views for a slice, and copies for indices."""
        if isinstance(rows, slice):
            return AgentBuffer({key: values[rows] for key, values in self.columns.items()})
        return AgentBuffer({key: values.take(rows, axis=0) for key, values in self.columns.items()})

    def put(self, rows: Array | slice, columns: Mapping[Key, Array]) -> None:
        """Write into these rows. A new column starts as zeros, which cost no memory until used."""
        for key, values in columns.items():
            column = self.columns.get(key)
            if column is None:
                column = np.zeros((self._length, *values.shape[1:]), values.dtype)
                self.columns[key] = column
            elif column.shape[1:2] != values.shape[1:2] and key.startswith(keys.MATES_PREFIX):
                width = max(column.shape[1], values.shape[1])
                column = self.columns[key] = _widened(column, width)
                values = _widened(values, width)
            column[rows] = values

    def grow(self, length: int) -> None:
        """Add rows of zeros at the end, up to `length`."""
        old, old_length = self.columns, self._length
        self.columns, self._length = {}, length
        for key in list(old):
            self.put(slice(old_length), {key: old.pop(key)})


def _widened(mates: Array, width: int) -> Array:
    if mates.shape[1] == width:
        return mates
    wider = np.zeros((len(mates), width, *mates.shape[2:]), mates.dtype)
    wider[:, : mates.shape[1]] = mates
    return wider
