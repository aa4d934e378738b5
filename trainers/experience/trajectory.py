"""Agents' consecutive transitions."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from envs_api.steps import Array
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer

#: A trajectory's agent, whether it begins an episode, and whether it ends one.
Outline = tuple[int, bool, bool]


class Trajectories:
    """Trajectories end to end, each one agent's steps up to an episode's end or the time horizon.

    Each is followed by a closing row, which holds the observation after its last step. So every
    step's successor is simply the next row, and no observation is stored twice.
    """

    def __init__(self, rows: AgentBuffer) -> None:
        self.rows = rows
        self.closings = rows[keys.CLOSING].nonzero()[0]
        self.starts = np.concatenate([[0], self.closings + 1])[:-1]
        self.lengths = self.closings - self.starts
        self.steps = len(rows) - len(self.closings)

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def is_step(self) -> Array:
        return ~self.rows[keys.CLOSING]

    @cached_property
    def is_new(self) -> Array:
        """The steps that no earlier trajectory had."""
        return (
            self.is_step & ~self.rows[keys.BURN_IN] if keys.BURN_IN in self.rows else self.is_step
        )

    @property
    def game_rewards(self) -> Array:
        """For each row, with the group's reward."""
        return np.asarray(self.rows[keys.REWARD] + self.rows[keys.GROUP_REWARD])

    def steps_left(self, stops: Array | None = None) -> Array:
        """For each row, the steps from it to its trajectory's closing row, or else to the next row
        that `stops` marks.
        """
        rows, ends = np.arange(len(self.rows)), np.repeat(self.closings, self.lengths + 1)
        if stops is not None:
            marked = np.append(np.flatnonzero(stops), len(rows))
            ends = np.minimum(ends, marked[marked.searchsorted(rows, "right")])
        return np.asarray(ends - rows)

    def at_end(self, key: keys.Key) -> Array:
        """A column at each trajectory's last step."""
        return np.asarray(self.rows[key][self.closings - 1])

    @cached_property
    def ends_episode(self) -> Array:
        """For each trajectory."""
        return np.asarray(self.at_end(keys.TERMINATED) | self.at_end(keys.TRUNCATED))

    def outline(self) -> list[Outline]:
        agents, firsts = self.rows[keys.AGENT][self.starts], self.rows[keys.FIRST][self.starts]
        return list(zip(agents.tolist(), firsts.tolist(), self.ends_episode.tolist(), strict=True))

    def sums(self, values: Array) -> Array:
        """[rows, k] -> [trajectories, k], over steps only."""
        return np.add.reduceat(values * self.is_step[:, None], self.starts, dtype=np.float64)


def positions_within(lengths: Array) -> Array:
    """[2, 3] -> [0, 1, 0, 1, 2]"""
    return np.asarray(np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths))


class EpisodeTotals:
    """Sums values over whole episodes, which may arrive as several trajectories."""

    def __init__(self) -> None:
        self._open: dict[int, Array | float] = defaultdict(float)

    def add(self, outline: list[Outline], sums: Array) -> Iterator[Array | None]:
        """Given each trajectory's sums, yield for each its episode's totals if it ends there."""
        for (agent, first, ended), total in zip(outline, sums, strict=True):
            self._open[agent] = total if first else self._open[agent] + total
            yield np.asarray(self._open.pop(agent)) if ended else None
