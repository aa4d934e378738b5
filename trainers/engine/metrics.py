"""Running means of training metrics."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from envs_api.steps import Array

_MOST_DEFERRED = 1000


class Metrics:
    """Values stay on their device until they are read, so adding one never waits for a GPU."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, ...], Any] = {}
        self._counts: Counter[tuple[str, ...]] = Counter()
        self._deferred: list[Callable[[], None]] = []
        self._lock = threading.RLock()  # learning may have a thread of its own

    def add(self, scalars: Mapping[str, Tensor]) -> None:
        """Count one gradient step's results."""
        self._accumulate(tuple(scalars), torch.stack(list(scalars.values())).detach(), 1)

    def add_values(self, tag: str, values: ArrayLike) -> None:
        if (array := np.asarray(values)).size:
            self._accumulate((tag,), array.sum(dtype=np.float64)[None], array.size)

    def defer(self, callback: Callable[[], None]) -> None:
        """Delay a callback that needs values on the host until the means are read."""
        with self._lock:
            self._deferred.append(callback)
            if len(self._deferred) > _MOST_DEFERRED:
                self._run_deferred()

    def take_means(self) -> dict[str, float]:
        with self._lock:
            means = self.means()
            self._sums, self._counts = {}, Counter()
        return means

    def means(self) -> dict[str, float]:
        """Each tag's mean since the last `take_means`."""
        with self._lock:
            self._run_deferred()
            sums, counts = dict(self._sums), dict(self._counts)
        return {
            tag: total / counts[tags]
            for tags, totals in sums.items()
            for tag, total in zip(tags, totals.tolist(), strict=True)
        }

    def _run_deferred(self) -> None:
        for callback in self._deferred:
            callback()
        self._deferred = []

    def _accumulate(self, tags: tuple[str, ...], sums: Tensor | Array, count: int) -> None:
        with self._lock:
            self._sums[tags] = self._sums[tags] + sums if tags in self._sums else sums
            self._counts[tags] += count
