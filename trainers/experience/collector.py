"""From the `Steps` of successive exchanges to `Trajectories`."""

from collections.abc import Mapping

import numpy as np

from envs_api.steps import Array, Steps
from trainers.experience import keys, previous
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.groups import Groups
from trainers.experience.keys import Key
from trainers.experience.slots import UNKNOWN, SlotAssignment, with_room
from trainers.experience.trajectory import Trajectories

#: An entry brings these for the step before it, so they move up a row as a trajectory is cut.
_OUTCOMES = (keys.REWARD, keys.GROUP_REWARD, keys.MATES_REWARD, keys.MATES_REMAIN, keys.SCORE)


class Collector:
    """Keeps the open trajectories of one team.

    Entries go into a shared pool of rows, one write for each column, and each slot lists the rows
    that are its agent's. Memory therefore follows the steps held, not agents times horizon.
    """

    def __init__(
        self, time_horizon: int, groups: Groups | None = None, team_number: int = 0
    ) -> None:
        self._horizon, self._groups = time_horizon, groups
        self._agent_offset = team_number << 32  # teams that share a learner must not share AGENT
        self._pool = AgentBuffer()
        self._free = np.zeros(0, np.int64)  # a stack of unused rows
        self._free_count = 0
        self._rows = np.zeros((0, 1), np.int64)  # [slot, position]
        self._length = np.zeros(0, np.int64)
        self._opens_episode = np.zeros(0, bool)

    def record(
        self,
        workers: Array,
        steps: Steps,
        assignment: SlotAssignment,
        decisions: Mapping[Key, Array],
    ) -> Trajectories | None:
        """Store an exchange with the policy's columns for its deciding rows; return what is cut."""
        slots, first = assignment
        if slots.min() == UNKNOWN:
            known = slots != UNKNOWN
            workers, steps, slots, first = workers[known], steps[known], slots[known], first[known]
            if not len(slots):
                return None
        ending = steps.ends
        rows = self._allocate(len(slots))
        columns = {keys.observation(i): values for i, values in enumerate(steps.observations)}
        columns[keys.REWARD], columns[keys.GROUP_REWARD] = steps.reward, steps.group_reward
        if steps.score is not None:
            columns[keys.SCORE] = steps.score
        if steps.spec.actions.branches:
            columns[keys.ACTION_MASK] = steps.action_mask
        self._pool.put(rows, columns)
        self._pool.put(rows[~ending], decisions)
        lengths = self._extend(slots, rows, first)
        if self._groups:
            self._groups.annotate(self._pool, rows, workers, steps, SlotAssignment(slots, first))
        cut = ending | (lengths > self._horizon)
        return self._cut(slots[cut], workers[cut], steps, cut) if cut.any() else None

    def discard(self, slots: Array) -> None:
        """Forget these agents' open trajectories."""
        self._release(self._rows_held(slots))
        self._length[slots] = 0
        if self._groups:
            self._groups.remove(slots)

    def _extend(self, slots: Array, rows: Array, first: Array) -> Array:
        if first.any():
            size = int(slots.max()) + 1
            self._rows, self._length = with_room(self._rows, size), with_room(self._length, size)
            self._opens_episode = with_room(self._opens_episode, size)
            self._opens_episode[slots[first]] = True
        positions = self._length[slots]
        self._rows = with_room(self._rows, int(positions.max()) + 1, axis=1)
        self._rows[slots, positions] = rows
        self._length[slots] = lengths = positions + 1
        return lengths

    def _cut(self, slots: Array, workers: Array, steps: Steps, cut: Array) -> Trajectories:
        terminated, truncated = steps.terminated[cut], steps.truncated[cut]
        held, lengths = self._rows_held(slots), self._length[slots]
        rows = self._pool.take(held)
        closings = np.cumsum(lengths) - 1
        for column in (rows[key] for key in _OUTCOMES if key in rows):
            column[:-1] = column[1:]
            column[closings] = 0
        flags = np.zeros((4, len(held)), bool)
        rows[keys.CLOSING], rows[keys.FIRST], rows[keys.TERMINATED], rows[keys.TRUNCATED] = flags
        rows[keys.CLOSING][closings] = True
        rows[keys.FIRST][closings + 1 - lengths] = self._opens_episode[slots]
        rows[keys.TERMINATED][closings - 1] = terminated
        rows[keys.TRUNCATED][closings - 1] = truncated
        rows[keys.AGENT] = np.repeat(slots + self._agent_offset, lengths)
        rows[keys.WORKER] = np.repeat(workers, lengths)
        if keys.PREVIOUS in rows:  # an ending asks for no decision, and so was given none
            rows[keys.PREVIOUS][closings] = previous.after(
                steps.spec.actions, rows.take(closings - 1)
            )

        # At the horizon, the closing row stays on as the first of the agent's next trajectory.
        goes_on = ~(terminated | truncated)
        self._rows[slots, 0], self._length[slots] = held[closings], goes_on
        self._opens_episode[slots] = False
        spent = np.ones(len(held), bool)
        spent[closings[goes_on]] = False
        self._release(held[spent])
        return Trajectories(rows)

    def _rows_held(self, slots: Array) -> Array:
        lengths = self._length[slots]
        longest = lengths.max(initial=0)
        return np.asarray(self._rows[slots, :longest][np.arange(longest) < lengths[:, None]])

    def _allocate(self, count: int) -> Array:
        if count > self._free_count:
            old_size = len(self._pool)
            self._pool.grow(max(old_size + count, old_size * 3 // 2))
            self._free = with_room(self._free, len(self._pool))
            self._release(np.arange(old_size, len(self._pool))[::-1])
        self._free_count -= count
        return self._free[self._free_count : self._free_count + count].copy()

    def _release(self, rows: Array) -> None:
        self._free[self._free_count : self._free_count + len(rows)] = rows
        self._free_count += len(rows)
