"""A selection of a buffer's rows. Drawing and gathering them are tensor operations, which a
`Step` records together with the function that reads them.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from trainers.experience import keys
from trainers.experience.columns import TensorColumns
from trainers.experience.device import upload
from trainers.experience.keys import BatchKey, Shift, Shifted
from trainers.experience.sequences import PADDING


class Draw(NamedTuple):
    """Random rows, as `function(sequences, *options)` gives them."""

    function: Callable[..., Tensor]
    sequences: int
    options: tuple[Any, ...] = ()


class Batch:
    """Whole sequences, one after another. A column is gathered only when it is asked for."""

    def __init__(
        self,
        columns: TensorColumns,
        rows: Tensor | Draw,
        sequence_length: int = 1,
        *,
        padded: bool = False,
    ) -> None:
        """If it is `padded`, whole sequences may be padding."""
        self._columns, self._source, self._sequence_length = columns, rows, sequence_length
        self._is_padded, self.may_have_padding = padded, padded or sequence_length > 1
        self._shifted: dict[tuple[Shift, int], Batch] = {}

    def __len__(self) -> int:
        rows = self._source
        return rows.sequences * self._sequence_length if isinstance(rows, Draw) else len(rows)

    def __getitem__(self, key: BatchKey) -> Tensor:
        if isinstance(key, Shifted):
            if key[:2] not in self._shifted:
                self._shifted[key[:2]] = self._shift(key.shift, key.steps)
            return self._shifted[key[:2]][key.key]
        if key == keys.LOSS_MASK:
            return (~self._padding).float()
        if key == keys.ROW:
            return self.rows
        values = self._columns.read(key, self._places)
        if not self.may_have_padding:
            return values
        padding = self._padding.view(-1, *[1] * (values.dim() - 1))
        return values.masked_fill(padding, key == keys.ACTION_MASK)

    @cached_property
    def rows(self) -> Tensor:
        rows = self._source
        return rows.function(rows.sequences, *rows.options) if isinstance(rows, Draw) else rows

    @property
    def kind(self) -> Hashable:
        """Batches of one kind and `layout` are gathered by the same operators."""
        rows = self._source if isinstance(self._source, Draw) else len(self._source)
        return self._columns, rows, self._sequence_length, self._is_padded

    @property
    def layout(self) -> int:
        return self._columns.layout

    @property
    def given(self) -> list[Tensor]:
        """All that differs between batches of one kind."""
        return [] if isinstance(self._source, Draw) else [self._source]

    def again(self, given: Sequence[Tensor]) -> Self:
        """A batch of the same kind, with nothing drawn or gathered yet."""
        rows = given[0] if given else self._source
        return type(self)(self._columns, rows, self._sequence_length, padded=self._is_padded)

    def drawn(self) -> Self:
        """With its rows settled, so that several steps read the same."""
        return self.again([self.rows])

    def split(self, most_rows: int) -> list[Self]:
        """Nearly equal parts, of whole sequences."""
        sequences = self.rows.view(-1, self._sequence_length)
        count = math.ceil(len(sequences) / max(most_rows // self._sequence_length, 1))
        return [self.again([part.flatten()]) for part in sequences.tensor_split(count)]

    def is_on(self, device: torch.device) -> bool:
        return self._columns.device.type == device.type

    @cached_property
    def _padding(self) -> Tensor:
        return self.rows == PADDING

    @cached_property
    def _places(self) -> Tensor:
        return self.rows.clamp(min=0) if self.may_have_padding else self.rows

    def _shift(self, shift: Shift, steps: int) -> "Batch":
        """Ahead or extended, padding reads arbitrary data, which the caller must mask."""
        columns, places, length = self._columns, self._places, self._sequence_length
        if shift is Shift.AT_START:
            return Batch(columns, self.rows[::length], padded=self._is_padded)
        if shift is Shift.FOLLOWING:
            rows = (places + 1) % columns.length
            rows = rows.masked_fill(self._padding, PADDING) if self.may_have_padding else rows
            return Batch(columns, rows, length, padded=self._is_padded)
        left = columns.read(keys.STEPS_LEFT, places)
        if shift is Shift.AHEAD:
            return Batch(columns, (places + (left - 1).clamp(0, steps)) % columns.length)
        offsets = torch.arange(length + steps, device=places.device).minimum(left[::length, None])
        return Batch(columns, (places[::length, None] + offsets).flatten() % columns.length)


class JoinedBatch:
    """Rows of live play, and then rows of demonstrations."""

    def __init__(self, live: Batch, demonstrations: Batch) -> None:
        self.live, self._demonstrations = live, demonstrations
        self.may_have_padding = live.may_have_padding

    def __len__(self) -> int:
        return len(self.live) + len(self._demonstrations)

    def __getitem__(self, key: BatchKey) -> Tensor:
        if key == keys.DEMONSTRATED:
            rows = torch.arange(len(self), device=self._demonstrations.rows.device)
            return (rows >= len(self.live)).float()
        recorded = self._demonstrations[key]
        parts = [upload(self.live[key], recorded.device), recorded]
        if len({part.dtype == torch.uint8 for part in parts}) > 1:  # images, of bytes in one part
            parts = [part / 255 if part.dtype == torch.uint8 else part for part in parts]
        return torch.cat(parts)

    @property
    def kind(self) -> Hashable:
        return self.live.kind, self._demonstrations.kind

    @property
    def layout(self) -> int:
        return self.live.layout + self._demonstrations.layout

    @property
    def given(self) -> list[Tensor]:
        return self.live.given + self._demonstrations.given

    def again(self, given: Sequence[Tensor]) -> Self:
        own = len(self.live.given)
        return type(self)(self.live.again(given[:own]), self._demonstrations.again(given[own:]))

    def drawn(self) -> Self:
        return type(self)(self.live.drawn(), self._demonstrations.drawn())

    def is_on(self, device: torch.device) -> bool:
        return self.live.is_on(device) and self._demonstrations.is_on(device)


def round_up(rows: int) -> int:
    """To the next size with three significant bits, so that few tapes serve all sizes."""
    spare_bits = max(rows.bit_length() - 3, 0)
    return -(-rows >> spare_bits) << spare_bits
