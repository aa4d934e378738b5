"""Small, reusable numbers for agents whose own ids are sparse and without bound."""

from typing import NamedTuple

import numpy as np

from envs_api.steps import Array

UNKNOWN = -1


class SlotAssignment(NamedTuple):
    """Where each row of one exchange belongs. No two rows share a slot."""

    slots: Array  # UNKNOWN for the ending of an agent that never asked for a decision
    first: Array  # bool: the row opens an episode


class AgentSlots:
    """Gives each agent a slot for the length of one episode."""

    def __init__(self) -> None:
        self.size = 0  # every slot is below this
        self._slots: dict[tuple[int, int], int] = {}
        self._free: list[int] = []

    def assign(self, workers: Array, agent_ids: Array, ending: Array) -> SlotAssignment:
        agents = list(zip(workers.tolist(), agent_ids.tolist(), strict=True))
        slots = np.array([self._slots.get(agent, UNKNOWN) for agent in agents], np.int64)
        first = np.zeros(len(agents), bool)
        if not ending.any() and slots.min() != UNKNOWN:
            return SlotAssignment(slots, first)
        left = [self._slots.pop(agents[row], UNKNOWN) for row in np.flatnonzero(ending).tolist()]
        for row in np.flatnonzero(~ending).tolist():
            if agents[row] not in self._slots:
                slots[row] = self._slots[agents[row]] = self._vacant_slot()
                first[row] = True
        self._free += (slot for slot in left if slot != UNKNOWN)  # usable from the next exchange
        return SlotAssignment(slots, first)

    def release(self, worker: int | None) -> Array:
        """Free and return the slots of one worker's agents, or of all."""
        agents = [agent for agent in self._slots if worker in (None, agent[0])]
        slots = [self._slots.pop(agent) for agent in agents]
        self._free += slots
        return np.array(slots, np.int64)

    def _vacant_slot(self) -> int:
        if self._free:
            return self._free.pop()
        self.size += 1
        return self.size - 1


def with_room(array: Array, size: int, axis: int = 0) -> Array:
    """`array`, extended with zeros if need be so that `axis` has at least `size` entries."""
    length = array.shape[axis]
    if length >= size:
        return array
    widths = [(0, max(size - length, length) if a == axis else 0) for a in range(array.ndim)]
    return np.pad(array, widths)
