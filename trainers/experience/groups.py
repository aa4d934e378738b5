"""What each agent's groupmates were seeing, doing and earning."""

from collections.abc import Sequence

import numpy as np

from envs_api.steps import Array, Steps
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.keys import Key
from trainers.experience.slots import SlotAssignment, with_room


class Groups:
    """Adds groupmate columns to a collector's rows. `shared` names those copied from each mate."""

    def __init__(self, shared: Sequence[Key] = ()) -> None:
        self._shared = shared
        self._group = np.zeros(0, np.int64)  # by slot; 0 is no group, or an empty slot
        self._latest_row = np.zeros(0, np.int64)
        self._mates_earned = np.zeros(0, np.float32)  # since the agent's own last entry

    def remove(self, slots: Array) -> None:
        self._group[slots] = 0

    def annotate(
        self,
        pool: AgentBuffer,
        rows: Array,
        workers: Array,
        steps: Steps,
        assignment: SlotAssignment,
    ) -> None:
        slots, first = assignment
        size = int(slots.max()) + 1
        self._group, self._latest_row = (
            with_room(self._group, size),
            with_room(self._latest_row, size),
        )
        self._mates_earned = with_room(self._mates_earned, size)
        group = np.where(steps.group_id != 0, (workers << 32) + steps.group_id % 2**32, 0)
        self._group[slots], self._latest_row[slots], self._mates_earned[slots[first]] = (
            group,
            rows,
            0,
        )

        def by_slot(flags: Array) -> Array:
            marked = np.zeros(len(self._group), bool)
            marked[slots] = flags
            return marked

        ending = steps.ends
        related = (group[:, None] == self._group) & (group[:, None] != 0)  # [entry, slot]
        related[np.arange(len(slots)), slots] = False
        # One exchange can end a group's episode and begin its next. Those two must not mix.
        old_mates = related & ~by_slot(first)
        self._mates_earned += (old_mates * (steps.reward * ~first)[:, None]).sum(axis=0)
        columns = {
            keys.MATES_REWARD: self._mates_earned[slots],
            keys.MATES_REMAIN: (old_mates & ~by_slot(ending)).any(axis=1),
        }
        self._mates_earned[slots] = 0
        if self._shared:
            columns[keys.DEPARTED] = steps.terminated & columns[keys.MATES_REMAIN]
            at_the_end, playing = old_mates & ~by_slot(steps.terminated), related & ~by_slot(ending)
            columns |= self._copy_from_mates(pool, np.where(ending[:, None], at_the_end, playing))
        pool.put(rows, columns)
        self.remove(slots[ending])

    def _copy_from_mates(self, pool: AgentBuffer, is_mate: Array) -> dict[Key, Array]:
        counts = is_mate.sum(axis=1)
        present = np.arange(counts.max()) < counts[:, None]
        sources = self._latest_row[np.nonzero(is_mate)[1]]
        columns = {keys.MATES_PRESENT: present}
        for key in self._shared:
            values = np.zeros((*present.shape, *pool[key].shape[1:]), pool[key].dtype)
            values[present] = pool[key][sources]
            columns[keys.mates(key)] = values
        return columns
