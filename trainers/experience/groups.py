"""The observations, actions and rewards of each agent's groupmates."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from envs_api.steps import Array, Steps
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.keys import Key
from trainers.experience.slots import SlotAssignment, with_room
from trainers.experience.trajectory import positions_within

_SIDES: tuple[Literal["left", "right"], ...] = "left", "right"


class Groups:
    """Adds groupmate columns to a collector's rows. `shared` names those copied from each mate."""

    def __init__(self, shared: Sequence[Key] = ()) -> None:
        self._shared = shared
        self._group = np.zeros(0, np.int64)  # by slot; 0 is no group, or an empty slot
        self._latest_row = np.zeros(0, np.int64)
        self._mates_reward = np.zeros(0, np.float32)  # since the agent's own last entry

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
        self._group = with_room(self._group, size)
        self._latest_row = with_room(self._latest_row, size)
        self._mates_reward = with_room(self._mates_reward, size)
        group = np.where(steps.group_id != 0, (workers << 32) + steps.group_id % 2**32, 0)
        self._group[slots], self._latest_row[slots] = group, rows
        self._mates_reward[slots[first]] = 0

        def by_slot(flags: Array) -> Array:
            marked = np.zeros(len(self._group), bool)
            marked[slots] = flags
            return marked

        ending = steps.ends
        # One exchange can end a group's episode and begin its next. Those two must not mix.
        is_old, is_active = ~by_slot(first), ~by_slot(ending)
        groups = np.unique(self._group, return_inverse=True)[1]  # by slot, as are these
        earned, goes_on = np.zeros(len(groups)), is_old & is_active
        earned[slots] = steps.reward * ~first
        in_group = self._group != 0
        self._mates_reward += (np.bincount(groups, earned)[groups] - earned) * (is_old & in_group)
        others_go_on = (np.bincount(groups, goes_on)[groups] > goes_on) & in_group
        columns = {
            keys.MATES_REWARD: self._mates_reward[slots],
            keys.MATES_REMAIN: others_go_on[slots],
        }
        self._mates_reward[slots] = 0
        if self._shared:
            columns[keys.DEPARTED] = steps.terminated & columns[keys.MATES_REMAIN]
            entries, mates = self._pairs(group, slots)
            at_the_end = is_old & ~by_slot(steps.terminated)
            is_seen = np.where(ending[entries], at_the_end[mates], is_active[mates])
            counts = np.bincount(entries[is_seen], minlength=len(slots))
            columns |= self._copy_from_mates(pool, counts, mates[is_seen])
        pool.put(rows, columns)
        self.remove(slots[ending])

    def _pairs(self, group: Array, slots: Array) -> tuple[Array, Array]:
        """Each entry with the slot of each of its mates, both in order."""
        members = np.flatnonzero(self._group)
        members = members[np.argsort(self._group[members], kind="stable")]
        starts, stops = (self._group[members].searchsorted(group, side) for side in _SIDES)
        entries = np.repeat(np.arange(len(slots)), stops - starts)
        mates = members[starts[entries] + positions_within(stops - starts)]
        is_other = mates != slots[entries]
        return entries[is_other], mates[is_other]

    def _copy_from_mates(self, pool: AgentBuffer, counts: Array, mates: Array) -> dict[Key, Array]:
        present = np.arange(counts.max()) < counts[:, None]
        sources = self._latest_row[mates]
        columns = {keys.MATES_PRESENT: present}
        for key in self._shared:
            values = np.zeros((*present.shape, *pool[key].shape[1:]), pool[key].dtype)
            values[present] = pool[key][sources]
            columns[keys.mates(key)] = values
        return columns
