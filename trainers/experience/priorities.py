"""Prioritized replay (Schaul et al., 2016): sequences drawn by the size of their last error."""

import numpy as np
import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.experience import keys
from trainers.experience.batch import Batch, Draw
from trainers.experience.device import upload, widest_float, zeros
from trainers.experience.keys import Key
from trainers.experience.update_buffer import UpdateBuffer

_SMALLEST_ERROR = 1e-5
_BLOCK = 64


class PrioritySums:
    """Weights to sample by, summed in blocks so that a batch is found in two vectorised steps."""

    def __init__(self, size: int, device: torch.device) -> None:
        self._blocks = zeros((-(-size // _BLOCK), _BLOCK), widest_float(device), device)
        self._sums = self._blocks.new_zeros(len(self._blocks))
        self._least = torch.full_like(self._sums, torch.inf)  # of the weights above 0
        self._most = torch.zeros_like(self._sums)

    def __getitem__(self, places: Tensor) -> Tensor:
        return self._blocks.view(-1).index_select(0, places)

    def __setitem__(self, places: Tensor, masses: Tensor) -> None:
        self._blocks.view(-1).index_copy_(0, places, masses.to(self._sums.dtype))
        blocks = self._blocks.index_select(0, changed := places // _BLOCK)
        self._sums.index_copy_(0, changed, blocks.sum(dim=1))
        self._least.index_copy_(0, changed, blocks.masked_fill(blocks == 0, torch.inf).amin(dim=1))
        self._most.index_copy_(0, changed, blocks.amax(dim=1))

    @property
    def highest(self) -> Tensor:
        return self._most.amax()

    def find(self, fractions: Tensor) -> Tensor:
        """The places that lie these fractions of the way through the total."""
        ends = self._sums.cumsum(0)
        targets = (fractions * ends[-1]).minimum(_just_under(ends[-1]))
        block = torch.searchsorted(ends, targets, right=True)
        inner_ends = self._blocks.index_select(0, block).cumsum(1)
        # Rounding must not carry a target into the empty places at either end of its block.
        inner = (targets - (ends - self._sums).index_select(0, block)).clamp(min=0)
        inner = inner.minimum(_just_under(inner_ends[:, -1]))
        return block * _BLOCK + (inner_ends <= inner[:, None]).sum(dim=1)

    def importance(self, places: Tensor, beta: Tensor) -> Tensor:
        """(N · P)^-β, over the largest such weight in the buffer."""
        return ((self._least.amin() / self[places]) ** beta).float()


def _just_under(values: Tensor) -> Tensor:
    return values * (1 - 2 * torch.finfo(values.dtype).eps)


class PrioritizedReplay(UpdateBuffer):
    """A sequence's mass, its error to the power α, stands at the place of its first row."""

    def __init__(
        self, sequence_length: int, capacity: int, device: torch.device, alpha: float
    ) -> None:
        super().__init__(sequence_length, capacity, device)
        self._alpha = alpha

    def sample(self, size: int, recency: float = 0) -> Batch:
        """One sequence from each equal slice of the total mass."""
        draw = Draw(self._draw, max(size // self.sequence_length, 1))
        return Batch(self._columns, draw, self.sequence_length)

    def importance(self, starts: Tensor, beta: Tensor) -> Tensor:
        """The weights that undo its sampling, for the sequences that start at these rows."""
        weights = self._masses.importance(upload(starts, self.device), upload(beta, self.device))
        return upload(weights, starts.device)

    def report(self, starts: Tensor, errors: Tensor) -> None:
        """Give the absolute error of each row of some sequences. Each takes its largest."""
        sizes = errors.view(len(starts), -1).amax(dim=1).nan_to_num(posinf=0)
        masses = upload(sizes.clamp(min=_SMALLEST_ERROR) ** self._alpha, self.device)
        self._masses[upload(starts, self.device)] = masses

    def priorities(self) -> Array:
        """Of the rows `held`."""
        held = self.held
        return self._masses[self._numbered(np.arange(held.start, held.stop)).rows].cpu().numpy()

    def _allocate(self, size: int) -> None:
        super()._allocate(size)
        self._masses = PrioritySums(self.capacity, self.device)

    def _write(self, start: int, columns: dict[Key, Array], steps: Array) -> None:
        """New sequences get the highest mass, or 1, unless they are loaded with their own."""
        stored = columns.pop(keys.PRIORITY, None)
        super()._write(start, columns, steps)
        highest = self._masses.highest.clamp(min=1)
        masses = highest if stored is None else upload(stored, self.device)
        places = torch.arange(start, start + len(steps), device=self.device)
        self._masses[places] = masses * upload(steps > 0, self.device)

    def _draw(self, count: int) -> Tensor:
        dtype, device = widest_float(self.device), self.device
        slices = torch.arange(count, device=device) + torch.rand(count, dtype=dtype, device=device)
        return self._table.rows_from(self._masses.find(slices / count))
