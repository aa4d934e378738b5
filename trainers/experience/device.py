"""Keeping a buffer's columns on a GPU, so that a minibatch moves only its indices."""

import numpy as np
import torch
from torch import Tensor

from envs_api.steps import Array
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.keys import Key

CPU = torch.device("cpu")


def upload(values: Array | Tensor, device: torch.device) -> Tensor:
    """Free on the CPU. To a GPU it goes through pinned memory, so that the host need not wait."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    if tensor.device.type == device.type:
        return tensor
    if device.type == "mps":  # which has no doubles, and may read the host's memory too late
        return (tensor.float() if tensor.dtype == torch.float64 else tensor).to(device)
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


class Mirror:
    """Copies of the columns that learning reads. New rows go over in one transfer a column."""

    def __init__(self, store: AgentBuffer, device: torch.device) -> None:
        self.device, self._store = device, store
        self._columns: dict[Key, Tensor] = {}
        self._stale: dict[Key, list[slice]] = {}

    def invalidate(self, span: slice) -> None:
        for stale in self._stale.values():
            if stale and stale[-1].stop == span.start:
                stale[-1] = slice(stale[-1].start, span.stop)
            else:
                stale.append(span)

    def put(self, key: Key, values: Tensor) -> None:
        """A column that was computed on the device, and never visits the host."""
        self._columns[key] = values

    def __getitem__(self, key: Key) -> Tensor:
        if key in self._store:
            host = self._store[key]
            if key not in self._columns or self._columns[key].shape != host.shape:
                dtype = upload(np.empty(0, host.dtype), self.device).dtype
                self._columns[key] = torch.empty(host.shape, dtype=dtype, device=self.device)
                self._stale[key] = [
                    slice(start, start + 4096) for start in range(0, len(host), 4096)
                ]
            for span in self._stale[key]:
                self._columns[key][span] = upload(host[span], self.device)
            self._stale[key] = []
        return self._columns[key]
