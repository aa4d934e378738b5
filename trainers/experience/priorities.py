"""Prioritized replay (Schaul et al., 2016): sequences drawn by the size of their last error."""

import numpy as np
import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.experience import keys
from trainers.experience.batch import Batch
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer

_SMALLEST_ERROR = 1e-5
_BLOCK = 64
_MOST_UNSETTLED = 16  # batches whose errors may wait on the device, which saves waiting for it


class PrioritySums:
    """Weights to sample by, summed in blocks so that a batch is found in two vectorised steps."""

    def __init__(self, size: int) -> None:
        self._blocks = np.zeros((-(-size // _BLOCK), _BLOCK))
        self._sums, self._least = np.zeros(len(self._blocks)), np.full(len(self._blocks), np.inf)

    def __getitem__(self, places: Array) -> Array:
        return np.asarray(self._blocks.ravel()[places])

    def __setitem__(self, places: Array, masses: Array | float) -> None:
        self._blocks.ravel()[places] = masses
        changed = np.unique(places // _BLOCK)
        blocks = self._blocks[changed]
        self._sums[changed] = blocks.sum(axis=1)
        self._least[changed] = blocks.min(axis=1, where=blocks > 0, initial=np.inf)

    def find(self, fractions: Array) -> Array:
        """The places that lie these fractions of the way through the total."""
        ends = self._sums.cumsum()
        targets = np.minimum(fractions * ends[-1], np.nextafter(ends[-1], 0))
        block = ends.searchsorted(targets, side="right")
        inner_ends = self._blocks[block].cumsum(axis=1)
        # Rounding must not carry a target into the empty places at either end of its block.
        inner = (targets - ends[block] + self._sums[block]).clip(
            0, np.nextafter(inner_ends[:, -1], 0)
        )
        return np.asarray(block * _BLOCK + (inner_ends <= inner[:, None]).sum(axis=1))

    def importance(self, places: Array, beta: float) -> Array:
        """(N · P)^-β, over the largest such weight in the buffer."""
        return np.asarray((self._least.min() / self[places]) ** beta)


class PrioritizedReplay(UpdateBuffer):
    """A sequence's mass, its error to the power α, stands at the place of its first row."""

    def __init__(
        self, sequence_length: int, capacity: int, device: torch.device, alpha: float
    ) -> None:
        super().__init__(sequence_length, capacity, device)
        self._alpha, self._priorities = alpha, PrioritySums(capacity)
        self._unsettled: list[tuple[Array, Tensor]] = []
        self._highest = 1.0

    def append(self, trajectories: Trajectories) -> None:
        self.settle()  # now, while every place still holds the sequence that was sampled
        rows = trajectories.rows
        if keys.PRIORITY not in rows:  # which it is when a saved buffer is loaded
            rows[keys.PRIORITY] = np.full(len(rows), self._highest)
        first, before = self._written, self._table[0, self._head : self._tail]
        super().append(trajectories)
        held = self._table[0, self._head : self._tail]
        self._priorities[self._locate(before[: before.searchsorted(held[0])])] = 0
        self._set(places := self._locate(held[held.searchsorted(first) :]), self._stored(places))

    def sample_by_priority(
        self, size: int, random: np.random.Generator, beta: float
    ) -> tuple[Batch, Array]:
        """One sequence from each equal slice of the total mass, and their places."""
        if len(self._unsettled) >= _MOST_UNSETTLED:
            self.settle()
        count = max(size // self.sequence_length, 1)
        places = self._priorities.find((np.arange(count) + random.random(count)) / count)
        starts = self._table[0, self._head : self._tail]
        batch = self.batch(starts.searchsorted(starts[0] + self._locate(places - starts[0])))
        weights = self._priorities.importance(places, beta).astype(np.float32)
        batch.extras[keys.IMPORTANCE] = weights.repeat(self.sequence_length)
        return batch, places

    def report(self, places: Array, errors: Tensor) -> None:
        """Give the absolute error of each row of a batch. A sequence takes its largest."""
        self._unsettled.append((places, errors.view(len(places), -1).amax(dim=1)))

    def settle(self) -> None:
        for places, errors in self._unsettled:
            sizes = np.nan_to_num(errors.cpu().numpy().astype(float), posinf=0)
            self._set(places, np.maximum(sizes, _SMALLEST_ERROR) ** self._alpha)
        self._unsettled = []

    def priorities(self) -> Array:
        """Of the rows `held`."""
        self.settle()
        return self.column(keys.PRIORITY, self.held)

    def _stored(self, places: Array) -> Array:
        return np.asarray(self._store[keys.PRIORITY][places])

    def _set(self, places: Array, masses: Array) -> None:
        self._priorities[places] = self._store[keys.PRIORITY][places] = masses
        self._highest = masses.max(initial=self._highest)
