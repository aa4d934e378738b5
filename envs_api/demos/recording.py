"""A demonstration in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from envs_api.errors import TiltyardError
from envs_api.steps import Actions, Array, Steps


@dataclass
class Recording:
    """One agent's records in the order they happened, each with the action taken on seeing it.

    A record's reward was earned by the action before it. A record that ends an episode holds the
    final observation, and takes no action.
    """

    behavior: str
    records: Steps
    actions: Actions

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, rows: slice | Array) -> "Recording":
        return Recording(self.behavior, self.records[rows], self.actions[rows])

    @property
    def ends(self) -> Array:
        return self.records.ends

    def episodes(self) -> list["Recording"]:
        """Those with at least one step. The last may be unfinished."""
        return [self[rows] for rows in episode_rows(self.ends)]

    def episode_return(self) -> float:
        """Of a single episode. What its first record carries was earned by no action."""
        return float(self.records.reward[1:].sum(dtype=np.float64))


def episode_rows(ends: Array) -> list[slice]:
    bounds = [0, *(np.flatnonzero(ends) + 1).tolist(), len(ends)]
    return [slice(start, stop) for start, stop in pairwise(bounds) if stop - start > 1]


def join_episodes(episodes: Sequence[Recording]) -> Recording:
    """One recording of them all. An unfinished episode is marked as cut short, so that no step
    leads from it into the next.
    """
    if not episodes:
        raise TiltyardError("No episode is left, so nothing was written.")
    records = Steps.concatenate([episode.records for episode in episodes])
    last_rows = np.cumsum([len(episode) for episode in episodes])[:-1] - 1
    records.truncated[last_rows] = ~records.terminated[last_rows]
    return Recording(
        episodes[0].behavior, records, Actions.concatenate([e.actions for e in episodes])
    )
