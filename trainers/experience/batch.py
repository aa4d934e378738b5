"""A selection of a buffer's rows."""

from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from envs_api.steps import Array
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.device import Mirror, upload
from trainers.experience.keys import Key

PADDING = -1  # in place of a row; it reads as zeros, with every action allowed


class Batch:
    """Whole sequences, one after another. A column is gathered only when it is asked for, on the
    device if the buffer has a mirror there.
    """

    def __init__(
        self, store: AgentBuffer, mirror: Mirror | None, rows: Array, sequence_length: int = 1
    ) -> None:
        self._store, self._mirror = store, mirror
        self._host_rows, self._sequence_length = rows, sequence_length

    def __len__(self) -> int:
        return len(self._host_rows)

    @property
    def steps(self) -> int:
        return int(np.count_nonzero(self._host_rows != PADDING))

    def __getitem__(self, key: Key) -> Array | Tensor:
        rows, name = self._rows, str(key)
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
        if self._sequence_length > 1:
            padding, filler = self._rows == PADDING, name == keys.ACTION_MASK
            if isinstance(values, Tensor):
                return values.masked_fill(padding.view(-1, *[1] * (values.dim() - 1)), filler)
            values[padding] = filler
        return values

    @cached_property
    def _rows(self) -> Any:
        return upload(self._host_rows, self._mirror.device) if self._mirror else self._host_rows

    def _gather(self, name: str, rows: Any) -> Array | Tensor:
        if self._mirror:
            return self._mirror[Key(name)][rows]
        return np.asarray(self._store[Key(name)].take(rows, axis=0))
