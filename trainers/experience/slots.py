"""Small, reusable numbers for agents whose own ids are sparse and without bound."""

from typing import NamedTuple

import numpy as np

from envs_api.steps import Array

UNKNOWN = -1
_ID_BITS, _NOBODY = 40, np.iinfo(np.int64).max


class SlotAssignment(NamedTuple):
    """Where each row of one exchange belongs. No two rows share a slot."""

    slots: Array  # UNKNOWN for the ending of an agent that never asked for a decision
    first: Array  # bool: the row opens an episode


class AgentSlots:
    """Gives each agent a slot for the length of one episode."""

    def __init__(self) -> None:
        self.size = 0  # every slot is below this
        # The agents, as worker and id in one number, are sorted and end in one that nobody has.
        self._agents, self._slots = np.array([_NOBODY]), np.array([UNKNOWN], np.int64)
        self._free = np.zeros(0, np.int64)

    def assign(self, workers: Array, agent_ids: Array, ending: Array) -> SlotAssignment:
        agents = (workers.astype(np.int64) << _ID_BITS) + (agent_ids & (1 << _ID_BITS) - 1)
        places = self._agents.searchsorted(agents)
        slots, is_known = self._slots[places], self._agents[places] == agents
        if is_known.all() and not ending.any():
            return SlotAssignment(slots, ending.copy())
        slots[~is_known] = UNKNOWN
        stays = np.ones(len(self._agents), bool)
        stays[places[ending & is_known]] = False
        first = ~ending & ~(is_known & stays[places])
        slots[first] = self._vacant_slots(int(np.count_nonzero(first)))
        self._keep(stays)  # only now, so that a slot is not used twice in one exchange
        joined = np.concatenate([self._agents, agents[first]])
        order = joined.argsort(kind="stable")
        self._agents, self._slots = (
            joined[order],
            np.concatenate([self._slots, slots[first]])[order],
        )
        return SlotAssignment(slots, first)

    def release(self, worker: int | None) -> Array:
        """Free and return the slots of one worker's agents, or of all."""
        stays = self._agents == _NOBODY if worker is None else self._agents >> _ID_BITS != worker
        slots = self._slots[~stays]
        self._keep(stays)
        return np.asarray(slots)

    def _keep(self, stays: Array) -> None:
        self._free = np.concatenate([self._free, self._slots[~stays]])
        self._agents, self._slots = self._agents[stays], self._slots[stays]

    def _vacant_slots(self, count: int) -> Array:
        kept = max(len(self._free) - count, 0)
        reused, self._free = self._free[kept:][::-1], self._free[:kept]
        first, self.size = self.size, self.size + count - len(reused)
        return np.concatenate([reused, np.arange(first, self.size)])


def with_room(array: Array, size: int, axis: int = 0) -> Array:
    """`array`, extended with zeros if need be so that `axis` has at least `size` entries."""
    length = array.shape[axis]
    if length >= size:
        return array
    widths = [(0, max(size - length, length) if a == axis else 0) for a in range(array.ndim)]
    return np.pad(array, widths)
