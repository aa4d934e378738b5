"""A selection of a buffer's rows."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.device import Mirror, upload
from trainers.experience.keys import Key

PADDING = -1  # in place of a row; it reads as zeros, with every action allowed
_SHIFTS = (f"{keys.AHEAD}/", f"{keys.EXTENDED}/")


class Batch:
    """Whole sequences, one after another. A column is gathered only when it is asked for, on the
    device if the buffer has a mirror there.
    """

    def __init__(
        self,
        store: AgentBuffer,
        mirror: Mirror | None,
        rows: Array,
        sequence_length: int = 1,
        *,
        padded: bool = False,
    ) -> None:
        self._store, self._mirror = store, mirror
        self._host_rows, self._sequence_length = rows, sequence_length
        self.may_have_padding = padded or sequence_length > 1
        self.extras: dict[Key, Array] = {}  # columns of this batch alone
        self.lookahead: int | None = None  # the most steps that a row's return may span
        self._shifted: dict[tuple[str, str], Batch] = {}

    def __len__(self) -> int:
        return len(self._host_rows)

    @property
    def steps(self) -> int:
        return int(np.count_nonzero(self._host_rows != PADDING))

    def __getitem__(self, key: Key) -> Array | Tensor:
        if key in self.extras:
            return self.extras[key]
        rows, name = self._rows, str(key)
        if name.startswith(_SHIFTS):
            shift, steps, name = name.split("/", 2)
            if (shift, steps) not in self._shifted:
                self._shifted[shift, steps] = self._shift(shift, int(steps))
            return self._shifted[shift, steps][Key(name)]
        if key == keys.LOSS_MASK:
            real = rows != PADDING
            return real.float() if isinstance(real, Tensor) else np.asarray(real, np.float32)
        if name.startswith(keys.AT_START_PREFIX):
            return self._gather(
                name.removeprefix(keys.AT_START_PREFIX), rows[:: self._sequence_length]
            )
        if name.startswith(keys.FOLLOWING_PREFIX):
            rows, name = (rows + 1) % len(self._store), name.removeprefix(keys.FOLLOWING_PREFIX)
        values = self._gather(name, rows)
        if name == keys.STEPS_LEFT and self.lookahead:
            values = values.clip(max=self.lookahead)
        if self.may_have_padding:
            padding, filler = self._rows == PADDING, name == keys.ACTION_MASK
            if isinstance(values, Tensor):
                return values.masked_fill(padding.view(-1, *[1] * (values.dim() - 1)), filler)
            values[padding] = filler
        return values

    def _shift(self, shift: str, steps: int) -> "Batch":
        """Padding rows read arbitrary data here, so the caller must mask them."""
        rows, left = self._host_rows, self._store[keys.STEPS_LEFT].take(self._host_rows)
        if shift == keys.AHEAD:
            rows = rows + (left - 1).clip(0, min(steps, (self.lookahead or math.inf) - 1))
        else:
            starts = slice(None, None, self._sequence_length)
            offsets = np.minimum(np.arange(self._sequence_length + steps), left[starts, None])
            rows = (rows[starts, None] + offsets).ravel()
        return Batch(self._store, self._mirror, rows % len(self._store))

    @cached_property
    def _rows(self) -> Any:
        return upload(self._host_rows, self._mirror.device) if self._mirror else self._host_rows

    def _gather(self, name: str, rows: Any) -> Array | Tensor:
        if self._mirror:
            return self._mirror[Key(name)][rows]
        return np.asarray(self._store[Key(name)].take(rows, axis=0))


class JoinedBatch:
    """Rows of live play, and then rows of demonstrations."""

    def __init__(self, live: Batch, demonstrations: Batch) -> None:
        self.live, self._demonstrations = live, demonstrations
        self.may_have_padding = live.may_have_padding

    def __len__(self) -> int:
        return len(self.live) + len(self._demonstrations)

    def __getitem__(self, key: Key) -> Array | Tensor:
        if key == keys.DEMONSTRATED:
            return np.asarray(np.arange(len(self)) >= len(self.live), np.float32)
        parts = [self.live[key], self._demonstrations[key]]
        if not (devices := [part.device for part in parts if isinstance(part, Tensor)]):
            return np.concatenate(_same_dtype(parts))
        return torch.cat(_same_dtype([upload(part, devices[0]) for part in parts]))


def _same_dtype(parts: list[Any]) -> list[Any]:
    """If some parts are uint8 images and others floats, scale the former to [0, 1]."""
    if len({part.itemsize == 1 for part in parts}) == 1:
        return parts
    return [part / np.float32(255) if part.itemsize == 1 else part for part in parts]


def round_up(rows: int) -> int:
    """To the next size with three significant bits, so that few tapes serve all sizes."""
    spare_bits = max(rows.bit_length() - 3, 0)
    return -(-rows >> spare_bits) << spare_bits
