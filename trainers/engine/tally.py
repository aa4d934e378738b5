"""Running means of what learning reports."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor


class Tally:
    """Values stay on their device until they are read, so adding one never waits for a GPU."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, ...], Tensor] = {}
        self._counts: Counter[tuple[str, ...]] = Counter()

    @torch.no_grad()
    def add(self, scalars: Mapping[str, Tensor]) -> None:
        """Count one gradient step's results."""
        self._accumulate(tuple(scalars), torch.stack(list(scalars.values())), 1)

    def add_values(self, tag: str, values: np.typing.ArrayLike) -> None:
        if size := np.size(values):
            self._accumulate((tag,), torch.tensor([np.sum(values, dtype=np.float64)]), size)

    def _accumulate(self, tags: tuple[str, ...], sums: Tensor, count: int) -> None:
        self._sums[tags] = self._sums[tags] + sums if tags in self._sums else sums
        self._counts[tags] += count

    def take_means(self) -> dict[str, float]:
        """The mean of each tag since this was last called."""
        means = {
            tag: total / self._counts[tags]
            for tags, sums in self._sums.items()
            for tag, total in zip(tags, sums.tolist(), strict=True)
        }
        self._sums, self._counts = {}, Counter()
        return means
