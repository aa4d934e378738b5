"""The table that cuts a buffer's rows into sequences of one length."""

import numpy as np
import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.experience.device import cheapest_view, upload, widest_float, write_rows, zeros
from trainers.experience.trajectory import Trajectories, positions_within

PADDING = -1  # in place of a row; it reads as zeros, with every action allowed


def sequence_steps(trajectories: Trajectories, length: int) -> Array:
    """For each row, the steps of the sequence that starts there. 0 if none does."""
    if length == 1:
        return trajectories.is_step.astype(np.int32)
    begins = positions_within(trajectories.lengths + 1) % length == 0
    return np.asarray(trajectories.steps_left().clip(max=length) * begins, np.int32)


class SequenceTable:
    """Sequences are numbered from the oldest. One goes when its first row is overwritten."""

    def __init__(self, length: int, capacity: int, device: torch.device) -> None:
        self.length, self._capacity, self._device = length, capacity, device
        self.count = self.steps = self._head = 0
        self.steps_at = np.zeros(capacity, np.int32)  # so that counting never waits for a GPU
        self._steps_at = zeros((capacity * (length > 1),), torch.int32, device)
        self._starts = zeros((capacity,), torch.int64, device)  # a ring of its own, from the head
        self._extent = zeros((2,), torch.int64, device)  # the head and the count
        self._views = tuple(map(cheapest_view, (self._steps_at, self._starts, self._extent)))

    def write(self, start: int, steps: Array) -> None:
        """The rows from `start` on have been replaced. `steps` is from `sequence_steps`."""
        steps_at, starts, extent = self._views
        replaced = self.steps_at[start : start + len(steps)]
        tail, added = (self._head + self.count) % self._capacity, start + steps.nonzero()[0]
        dropped = int(np.count_nonzero(replaced))
        self.steps += len(added) - dropped if self.length == 1 else int((steps - replaced).sum())
        self._head, self.count = self._head + dropped, self.count + len(added) - dropped
        replaced[:] = steps
        if self.length > 1:
            write_rows(steps_at, start, steps)
        before_the_seam = min(len(added), self._capacity - tail)
        write_rows(starts, tail, added[:before_the_seam])
        if before_the_seam < len(added):
            write_rows(starts, 0, added[before_the_seam:])
        write_rows(extent, 0, np.array([self._head, self.count], np.int64))

    def clear(self) -> None:
        self.count = self.steps = self._head = self.steps_at[:] = 0

    def draw(self, count: int, recency: float) -> Tensor:
        """The rows of random sequences. A number's chance grows as its power `recency`."""
        held, device = self._extent[1], self._device
        if not recency:
            return self._rows_of_drawn(torch.randint(2**62, (count,), device=device) % held)
        shares = torch.rand(count, dtype=widest_float(device), device=device) ** (1 / (1 + recency))
        return self._rows_of_drawn(torch.minimum((shares * held).long(), held - 1))

    def rows_of(self, sequences: Array) -> Tensor:
        entries = upload((sequences + self._head) % self._capacity, self._device)
        return self.rows_from(self._starts.index_select(0, entries))

    def _rows_of_drawn(self, sequences: Tensor) -> Tensor:
        """A recording would freeze the head, so it is read from the device."""
        entries = (sequences + self._extent[0]) % self._capacity
        return self.rows_from(self._starts.index_select(0, entries))

    def rows_from(self, starts: Tensor) -> Tensor:
        if self.length == 1:
            return starts
        offsets = torch.arange(self.length, device=self._device)
        is_step = offsets < self._steps_at.index_select(0, starts)[:, None]
        return torch.where(is_step, (starts[:, None] + offsets) % self._capacity, PADDING).flatten()
