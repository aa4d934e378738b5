"""A demonstration in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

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
        """The episodes with at least one step. The last may be unfinished.

        Each is a view of this recording, unless other agents' records lie in between.
        """
        return [self[_as_slice(rows)] for rows in episode_rows(self.ends, self.records.agent_id)]

    def in_sequence(self) -> "Recording":
        """Several agents' episodes one after another, so that no step leads from one to another."""
        if not are_mixed(self.ends, self.records.agent_id):
            return self
        return join_episodes(self.episodes())

    def episode_return(self) -> float:
        """The return of a single episode. The first record's reward follows no action."""
        return float(self.records.reward[1:].sum(dtype=np.float64))


def _as_slice(rows: Array) -> slice | Array:
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] == len(rows) - 1 else rows


def are_mixed(ends: Array, agents: Array) -> bool:
    """Whether another agent's record ever follows in the middle of an episode. Ids that never
    repeat only number the records.
    """
    changes = ((agents[1:] != agents[:-1]) & ~ends[:-1]).any()
    return bool(changes and len(np.unique(agents)) < len(agents))


def episode_rows(ends: Array, agents: Array) -> list[Array]:
    """The rows of each episode that has a step, in the order in which they began."""
    agents = agents if are_mixed(ends, agents) else np.zeros_like(agents)
    order = np.argsort(agents, kind="stable")
    last = ends[order[:-1]] | (agents[order[:-1]] != agents[order[1:]])
    episodes = np.split(order, np.flatnonzero(last) + 1)
    return sorted((rows for rows in episodes if len(rows) > 1), key=lambda rows: int(rows[0]))


def join_episodes(episodes: Sequence[Recording]) -> Recording:
    """One recording of them all, in which an unfinished episode is marked as truncated."""
    if not episodes:
        raise TiltyardError("No episode has a step, so nothing was written.")
    joined = concatenate(episodes)
    end_episodes(joined.records, np.cumsum([len(episode) for episode in episodes])[:-1] - 1)
    return joined


def end_episodes(records: Steps, rows: int | Array) -> None:
    """Mark these records truncated, unless terminated, so that no transition crosses them."""
    records.truncated[rows] = ~records.terminated[rows]


def concatenate(parts: Sequence[Recording]) -> Recording:
    records = Steps.concatenate([part.records for part in parts])
    return Recording(parts[0].behavior, records, Actions.concatenate([p.actions for p in parts]))
