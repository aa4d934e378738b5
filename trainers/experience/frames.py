"""Stacked frames, each kept once however many stacks it is part of."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.experience.device import upload, zeros

_SMALLEST_PLANE = 2048  # bytes. Below this, the bookkeeping would undo the saving
_REACH_SHARE, _LONGEST_REACH = 1 / 16, 2**14  # of the ring's rows, and in planes
_GROWTH = 1.25


def may_be_stacked(shape: Sequence[int], itemsize: int) -> bool:
    """Of one observation."""
    is_stack = len(shape) == 3 and shape[0] not in (1, 3)
    return is_stack and math.prod(shape[1:]) * itemsize >= _SMALLEST_PLANE


def least_bytes(shape: Sequence[int], itemsize: int) -> int:
    """The bytes that one step needs, if it is a stack of grey or colour frames."""
    return math.prod(shape[1:]) * itemsize * (1 if shape[0] % 3 else 3)


def distinct_bytes(images: Array) -> int:
    """Those that one step needs, going by these [rows, channels, height, width] images."""
    distinct = len({plane.tobytes() for image in images for plane in image})
    least = least_bytes(images.shape[1:], images.itemsize)
    return max(distinct * int(images[0, 0].nbytes) // len(images), least)


class FramePool:
    """A ring of the channels of a ring's images, numbered as they come. A channel that equals a
    recent one takes its number, so it need not be known how frames were stacked.
    """

    def __init__(self, rows: int, first: Array, device: torch.device) -> None:
        """For a ring of this many rows, and images like the `first`."""
        self._rows, self._rows_written, self._written = rows, 0, 0
        # A trajectory goes on from frames that came a whole arrival ago, at the least.
        self._reach = min(int(_REACH_SHARE * rows) + len(first), _LONGEST_REACH) + first.shape[1]
        size = rows * distinct_bytes(first) // first[0, 0].nbytes + self._reach
        self.planes = zeros((size, *first.shape[2:]), upload(first[:0], device).dtype, device)
        self._numbers: dict[int, int] = {}  # by the hash of a plane's bytes
        #: For each arrival that still has rows: the count of rows with it, and of planes before it.
        self._arrivals: deque[tuple[int, int]] = deque()

    def add(self, images: Array) -> Array:
        """Returns [rows, channels] numbers. `planes` is replaced if it has too little room."""
        planes, first, known = images.reshape(-1, *images.shape[2:]), self._written, self._numbers
        numbers, new = np.empty(len(planes), np.int64), list[int]()
        for index, plane in enumerate(planes):
            if known.get(content := hash(plane.tobytes()), -math.inf) < first - self._reach:
                known[content] = first + len(new)
                new.append(index)
            numbers[index] = known[content]
        self._rows_written += len(images)
        self._arrivals.append((self._rows_written, first))
        while self._arrivals[0][0] <= self._rows_written - self._rows:
            self._arrivals.popleft()
        self._make_room(max(self._arrivals[0][1] - self._reach, 0), first + len(new))
        self._written, device = first + len(new), self.planes.device
        places = upload(np.arange(first, self._written) % len(self.planes), device)
        self.planes.index_copy_(0, places, upload(planes[new], device))
        if len(known) > 4 * self._reach:
            self._numbers = {k: n for k, n in known.items() if n >= self._written - self._reach}
        return numbers.reshape(images.shape[:2])

    def stacks(self, numbers: Tensor) -> Tensor:
        planes = self.planes  # read once, since another thread may replace it
        found = planes.index_select(0, numbers.flatten() % len(planes))
        return found.view(*numbers.shape, *planes.shape[1:])

    def _make_room(self, oldest: int, stop: int) -> None:
        if stop - oldest <= len(old := self.planes):
            return
        size = max(stop - oldest, int(_GROWTH * len(old)))
        grown = zeros((size, *old.shape[1:]), old.dtype, old.device)
        while oldest < self._written:
            source, target = oldest % len(old), oldest % size
            count = min(self._written - oldest, len(old) - source, size - target)
            grown[target : target + count] = old[source : source + count]
            oldest += count
        self.planes = grown
