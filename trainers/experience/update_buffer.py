"""Trajectories resequenced for learning, and the batches drawn from them."""

import logging
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.batch import Batch, Draw, round_up
from trainers.experience.columns import TensorColumns, ring_row_bytes
from trainers.experience.device import CPU, fits_on, upload
from trainers.experience.keys import Key
from trainers.experience.sequences import PADDING, SequenceTable, sequence_steps
from trainers.experience.trajectory import Trajectories

log = logging.getLogger(__name__)


class UpdateBuffer:
    """Holds trajectories as they came, on a device, and cuts them into sequences of one length.

    Padding, shuffling and sampling all happen in indices; rows never move. With a `capacity` (in
    rows, closing ones included) it is a ring that overwrites its oldest sequences. Without one it
    grows until it is cleared.
    """

    def __init__(
        self, sequence_length: int = 1, capacity: int | None = None, device: torch.device = CPU
    ) -> None:
        self.sequence_length, self._is_ring = sequence_length, capacity is not None
        self._columns = TensorColumns(capacity or 0, device, is_ring=self._is_ring)
        self._scalars = AgentBuffer()  # for `trajectories`
        self._written = 0  # rows are numbered as they come; row n lies at n % capacity
        self._overwritten = 0  # rows before this one are gone, or about to be

    @classmethod
    def holding(
        cls, trajectories: Trajectories, sequence_length: int = 1, device: torch.device = CPU
    ) -> "UpdateBuffer":
        """On the CPU, it shares the trajectories' arrays instead of copying them."""
        buffer, rows = cls(sequence_length, device=device), trajectories.rows
        buffer._scalars, buffer._written = rows, len(rows)
        buffer._columns.length = len(rows)
        buffer._columns.tensors = {key: upload(v, device) for key, v in rows.columns.items()}
        return buffer

    @cached_property
    def _table(self) -> SequenceTable:
        """Made when it is first needed, which is never if the rows are only read in order."""
        table = SequenceTable(self.sequence_length, self._written, self.device)
        if self._written:
            table.write(0, sequence_steps(self.trajectories(), self.sequence_length))
        return table

    def __len__(self) -> int:
        """Rows as an update sees them, padding included."""
        return self.sequences * self.sequence_length

    @property
    def steps(self) -> int:
        """Real ones: neither padding nor closing rows."""
        return self._table.steps

    @property
    def sequences(self) -> int:
        return self._table.count

    @property
    def capacity(self) -> int:
        return self._columns.length

    @property
    def device(self) -> torch.device:
        return self._columns.device

    def append(self, trajectories: Trajectories) -> None:
        """Cut each trajectory from its start into sequences, the last of them padded."""
        columns, count = trajectories.rows.columns, len(trajectories.rows)
        if not self._is_ring:
            self._grow(self._written + count)
            scalars = {key: values for key, values in columns.items() if values.ndim == 1}
            self._scalars.put(slice(self._written, self._written + count), scalars)
        elif not self._written:
            self._allocate(self.capacity * ring_row_bytes(columns))
        steps = sequence_steps(trajectories, self.sequence_length)
        self._overwritten = self._written + count - self.capacity
        done = max(count - self.capacity, 0)
        while done < count:
            start = (self._written + done) % self.capacity
            rows = slice(done, done := min(count, done + self.capacity - start))
            self._write(start, {key: values[rows] for key, values in columns.items()}, steps[rows])
        self._written += count

    def clear(self) -> None:
        self._table.clear()
        self._written = 0

    def batch(self, sequences: Array) -> Batch:
        """These sequences, numbered from the oldest."""
        return Batch(self._columns, self._table.rows_of(sequences), self.sequence_length)

    def minibatches(
        self, size: int, random: np.random.Generator, among: Array | None = None
    ) -> Iterator[Batch]:
        """One shuffled pass in full batches, or a single short one if there are too few rows."""
        rows = self._table.rows_of(random.permutation(self.sequences if among is None else among))
        size = min(max(size // self.sequence_length, 1) * self.sequence_length, len(rows))
        for start in range(0, len(rows) - size + 1, size):
            yield Batch(self._columns, rows[start : start + size], self.sequence_length)

    def shares(self, count: int, random: np.random.Generator) -> Iterator[Batch]:
        """One shuffled pass that leaves nothing out, in `count` batches padded to round sizes."""
        for share in np.array_split(random.permutation(self.sequences), min(count, self.sequences)):
            padding = (round_up(len(share)) - len(share)) * self.sequence_length
            rows = torch.nn.functional.pad(self._table.rows_of(share), (0, padding), value=PADDING)
            yield Batch(self._columns, rows, self.sequence_length, padded=True)

    def windows(self, count: int, length: int, random: np.random.Generator) -> Batch:
        """[length, count] consecutive rows, which run on through closing rows and need no padding.

        Windows wrap from the newest row to the oldest, so that all rows are equally likely.
        """
        held = self.held
        offsets = random.integers(len(held), size=count) + np.arange(length)[:, None]
        return self._numbered(held.start + offsets.ravel() % len(held))

    def sample(self, size: int, recency: float = 0) -> Batch:
        """Sequences drawn with replacement, anew by each `Step` that it is given to. The chance of
        one grows as its place to the power `recency`.
        """
        draw = Draw(self._table.draw, max(size // self.sequence_length, 1), (recency,))
        return Batch(self._columns, draw, self.sequence_length)

    def trajectories(self) -> Trajectories:
        """All that is held, on the host, with the columns that have one number a row."""
        assert not self._is_ring
        return Trajectories(self._scalars.take(slice(self._written)))

    def whole(self) -> Batch:
        """Every row of `trajectories()`, closing ones too."""
        return Batch(self._columns, torch.arange(self._written, device=self.device))

    def in_order(self, size: int) -> Iterator[Batch]:
        """The `whole`, in batches of at most `size`."""
        for start in range(0, self._written, size):
            stop = min(start + size, self._written)
            yield Batch(self._columns, torch.arange(start, stop, device=self.device))

    def set_column(self, key: Key, values: Tensor) -> None:
        """Add or replace a column, with a value for each row of `trajectories()`."""
        self._columns.put(key, 0, values)

    @property
    def held(self) -> range:
        """The numbers of the rows that it has now."""
        numbers, steps_at = range(max(self._overwritten, 0), self._written), self._table.steps_at
        oldest = next((n for n in numbers if steps_at[n % self.capacity]), self._written)
        return range(oldest, self._written)

    @property
    def row_bytes(self) -> int:
        return self._columns.row_bytes

    def column(self, key: Key, numbers: range) -> Array:
        return self._numbered(np.arange(numbers.start, numbers.stop))[key].cpu().numpy()

    def copy_rows(self, numbers: range) -> AgentBuffer | None:
        """Safe beside a thread that appends. None if they have been overwritten."""
        rows = AgentBuffer({key: self.column(key, numbers) for key in list(self._columns.tensors)})
        return rows if numbers.start >= self._overwritten else None

    def _allocate(self, size: int) -> None:
        """A ring of this many bytes, once its first rows have shown that."""
        if not fits_on(self.device, size):
            log.info("The replay buffer is too large for the GPU, and stays in RAM.")
            self._columns.device = CPU
        self._table = SequenceTable(self.sequence_length, self.capacity, self.device)

    def _grow(self, rows: int) -> None:
        if rows <= self.capacity:
            return
        capacity, steps = max(rows, self.capacity * 3 // 2), self._table.steps_at
        self._columns.grow(capacity)
        self._scalars.grow(capacity)
        self._table = SequenceTable(self.sequence_length, capacity, self.device)
        self._table.write(0, steps)

    def _write(self, start: int, columns: dict[Key, Array], steps: Array) -> None:
        self._columns.write(start, columns)
        self._table.write(start, steps)

    def _numbered(self, numbers: Array) -> Batch:
        return Batch(self._columns, upload(numbers.astype(np.int64) % self.capacity, self.device))
