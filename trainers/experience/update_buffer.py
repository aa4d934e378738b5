"""Trajectories resequenced for learning, and the batches drawn from them."""

import math
from collections.abc import Iterator
from typing import cast

import numpy as np
import torch
from torch import Tensor

from envs_api.specs import BehaviorSpec
from envs_api.steps import Array
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.batch import PADDING, Batch, round_up
from trainers.experience.device import CPU, Mirror
from trainers.experience.frames import FrameColumn, may_be_stacked
from trainers.experience.keys import Key
from trainers.experience.trajectory import Trajectories, positions_within

_LONGEST_SPAN = 4096


class UpdateBuffer:
    """Holds trajectories as they came, and a table that cuts them into sequences of one length.

    Padding, shuffling and sampling all happen in indices; rows never move. With a `capacity` (in
    rows, closing ones included) it is a ring that overwrites its oldest sequences. Without one it
    grows until it is cleared.
    """

    def __init__(
        self, sequence_length: int = 1, capacity: int | None = None, device: torch.device = CPU
    ) -> None:
        self.sequence_length = sequence_length
        self.steps = 0  # real ones: neither padding nor closing rows
        self._is_ring = capacity is not None
        self._store = AgentBuffer(length=capacity or 0)
        self._mirror = None if device.type == "cpu" else Mirror(self._store, device)
        self._written = 0  # rows are numbered as they come; row n lies at n % capacity
        self._overwritten = 0  # rows before this one are gone, or about to be
        self._table = np.zeros((2, 0), np.int64)  # each sequence's first row number and length
        self._head = self._tail = 0

    @classmethod
    def holding(
        cls, trajectories: Trajectories, sequence_length: int = 1, device: torch.device = CPU
    ) -> "UpdateBuffer":
        """A buffer that shares the trajectories' arrays instead of copying them."""
        buffer = cls(sequence_length, device=device)
        buffer._store.grow(len(trajectories.rows))
        buffer._store.columns.update(trajectories.rows.columns)
        buffer._resequence(trajectories)
        return buffer

    def __len__(self) -> int:
        """Rows as an update sees them, padding included."""
        return self.sequences * self.sequence_length

    @property
    def sequences(self) -> int:
        return self._tail - self._head

    @property
    def capacity(self) -> int:
        return len(self._store)

    def append(self, trajectories: Trajectories) -> None:
        """Cut each trajectory from its start into sequences, the last of them padded."""
        count = len(trajectories.rows)
        if not self._is_ring and self._written + count > self.capacity:
            self._store.grow(max(self._written + count, self.capacity * 3 // 2))
        first, self._overwritten = self._written, self._written + count - self.capacity
        for number, span in self._spans(first + max(count - self.capacity, 0), first + count):
            rows = slice(number - first, number - first + span.stop - span.start)
            self._store.put(
                span, {key: values[rows] for key, values in trajectories.rows.columns.items()}
            )
            if self._mirror:
                self._mirror.invalidate(span)
        self._resequence(trajectories)

    def _resequence(self, trajectories: Trajectories) -> None:
        if self.sequence_length == 1:
            starts = np.flatnonzero(trajectories.is_step)
            lengths = np.ones_like(starts)
        else:
            pieces = -(-trajectories.lengths // self.sequence_length)
            offsets = positions_within(pieces) * self.sequence_length
            starts = np.repeat(trajectories.starts, pieces) + offsets
            lengths = (np.repeat(trajectories.lengths, pieces) - offsets).clip(
                max=self.sequence_length
            )
        self._add_sequences(self._written + starts, lengths)
        self._written += len(trajectories.rows)
        if (oldest := self._written - self.capacity) > 0:
            self._drop_oldest(int(self._table[0, self._head : self._tail].searchsorted(oldest)))

    def stay_on_host(self, spec: BehaviorSpec) -> None:
        """For an empty ring: mirror no columns on a GPU, and keep each stacked frame once."""
        self._mirror = None
        for index, sensor in enumerate(spec.observations):
            if may_be_stacked(sensor):
                column = cast(Array, FrameColumn(self.capacity, sensor))
                self._store.columns[keys.observation(index)] = column

    def clear(self) -> None:
        self.steps = self._written = self._head = self._tail = 0

    def batch(self, sequences: Array) -> Batch:
        """These sequences, numbered from the oldest."""
        return Batch(self._store, self._mirror, self._rows_of(sequences), self.sequence_length)

    def minibatches(
        self, size: int, random: np.random.Generator, among: Array | None = None
    ) -> Iterator[Batch]:
        """One shuffled pass in full batches, or a single short one if there are too few rows."""
        rows = self._rows_of(random.permutation(self.sequences if among is None else among))
        size = min(max(size // self.sequence_length, 1) * self.sequence_length, len(rows))
        for start in range(0, len(rows) - size + 1, size):
            yield Batch(self._store, self._mirror, rows[start : start + size], self.sequence_length)

    def shares(self, count: int, random: np.random.Generator) -> Iterator[Batch]:
        """One shuffled pass that leaves nothing out, in `count` batches padded to round sizes."""
        for share in np.array_split(random.permutation(self.sequences), min(count, self.sequences)):
            rows = np.full(round_up(len(share)) * self.sequence_length, PADDING)
            rows[: len(share) * self.sequence_length] = self._rows_of(share)
            yield Batch(self._store, self._mirror, rows, self.sequence_length, padded=True)

    def windows(self, count: int, length: int, random: np.random.Generator) -> Batch:
        """[length, count] consecutive rows, which run on through closing rows and need no padding.

        Windows wrap from the newest row to the oldest, so that all rows are equally likely.
        """
        oldest = int(self._table[0, self._head])
        held = self._written - oldest
        offsets = random.integers(held, size=count) + np.arange(length)[:, None]
        return Batch(self._store, self._mirror, self._locate(oldest + offsets.ravel() % held))

    def sample(self, size: int, random: np.random.Generator, recency: float = 0) -> Batch:
        """Sequences drawn with replacement. A place's chance grows as its power `recency`."""
        count = max(size // self.sequence_length, 1)
        if not recency:
            return self.batch(random.integers(self.sequences, size=count))
        places = (self.sequences * random.power(1 + recency, count)).astype(np.int64)
        return self.batch(places.clip(max=self.sequences - 1))

    def trajectories(self) -> Trajectories:
        """Everything held, as views. A ring has no such view, and must be sampled."""
        assert not self._is_ring
        return Trajectories(self._store.take(slice(self._written)))

    def in_order(self, size: int) -> Iterator[Batch]:
        """Every row of `trajectories()`, closing ones too, in batches of at most `size`."""
        for start in range(0, self._written, size):
            yield Batch(
                self._store, self._mirror, np.arange(start, min(start + size, self._written))
            )

    def set_column(self, key: Key, values: Tensor) -> None:
        """Add or replace a column, with a value for each row of `trajectories()`."""
        if self._mirror:
            self._mirror.put(key, values)
        else:
            self._store.put(slice(self._written), {key: values.numpy()})

    @property
    def held(self) -> range:
        """The numbers of the rows that it has now."""
        oldest = int(self._table[0, self._head]) if self.sequences else self._written
        return range(oldest, self._written)

    @property
    def row_bytes(self) -> int:
        columns = list(self._store.columns.values())
        return sum(math.prod(values.shape[1:]) * values.dtype.itemsize for values in columns)

    def column(self, key: Key, numbers: range) -> Array:
        places = self._locate(np.arange(numbers.start, numbers.stop))
        return self._store[key].take(places, axis=0)

    def copy_rows(self, numbers: range) -> AgentBuffer | None:
        """Safe beside a thread that appends. None if they have been overwritten."""
        rows = AgentBuffer({key: self.column(key, numbers) for key in list(self._store.columns)})
        return rows if numbers.start >= self._overwritten else None

    def _spans(self, number: int, stop: int) -> Iterator[tuple[int, slice]]:
        """A range of row numbers as short runs in the store, each with its first number."""
        while number < stop:
            start = number % self.capacity
            count = min(_LONGEST_SPAN, stop - number, self.capacity - start)
            yield number, slice(start, start + count)
            number += count

    def _locate(self, numbers: Array) -> Array:
        return numbers % self.capacity

    def _rows_of(self, sequences: Array) -> Array:
        starts, lengths = self._table[:, self._head + sequences]
        if self.sequence_length == 1:
            return self._locate(starts)
        offsets = np.arange(self.sequence_length)
        rows = np.where(
            offsets < lengths[:, None], self._locate(starts[:, None] + offsets), PADDING
        )
        return rows.ravel()

    def _add_sequences(self, starts: Array, lengths: Array) -> None:
        if self._tail + len(starts) > self._table.shape[1]:
            live = self._table[:, self._head : self._tail]
            self._table = np.zeros((2, 2 * (self.sequences + len(starts))), np.int64)
            self._head, self._tail = 0, self.sequences
            self._table[:, : self._tail] = live
        added = slice(self._tail, self._tail + len(starts))
        self._table[0, added], self._table[1, added] = starts, lengths
        self._tail += len(starts)
        self.steps += int(lengths.sum())

    def _drop_oldest(self, count: int) -> None:
        self.steps -= int(self._table[1, self._head : self._head + count].sum())
        self._head += count
