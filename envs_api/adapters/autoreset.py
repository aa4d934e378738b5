"""Checking that a vector environment resets in the step after an ending, where only it says so."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from envs_api.adapters.spaces import Entry
from envs_api.errors import TiltyardError

_ENOUGH_ENDINGS, _WATCHED_ENDINGS = 8, 64


class NextStepCheck:
    """The step that resets pays nothing, ends nothing, and is where the observation jumps."""

    def __init__(self, space: spaces.Space[Any]) -> None:
        self._space = space
        self._seen: dict[int, list[Any]] = {}  # each copy's last two observations, flattened
        self._ended: set[int] = set()
        self._jumped_early: list[bool] = []

    def restart(self, entries: Sequence[Entry]) -> None:
        self._seen, self._ended = {}, set()
        self.watch(entries, np.zeros(len(entries)))

    def watch(self, entries: Sequence[Entry], rewards: Any) -> None:
        if any(entries[agent].ends or rewards[agent] for agent in self._ended):
            raise _contradiction("the step after an ending was played")
        if len(self._jumped_early) < _WATCHED_ENDINGS and self._space.is_np_flattenable:
            for agent, observation, *_ in entries:
                seen = [
                    *self._seen.get(agent, ()),
                    np.array(spaces.flatten(self._space, observation), float),
                ]
                if agent in self._ended:
                    into, after = (np.linalg.norm(change) for change in np.diff(seen, axis=0))
                    self._jumped_early.append(bool(into > 2 * after))
                self._seen[agent] = seen[-2:]
            if len(self._jumped_early) >= _ENOUGH_ENDINGS and np.mean(self._jumped_early) > 0.9:
                raise _contradiction("its observations start anew in the step that ends")
        self._ended = {entry.agent_id for entry in entries if entry.ends}


def _contradiction(evidence: str) -> TiltyardError:
    return TiltyardError(
        f"The vector environment's autoreset_mode is taken to be NextStep, but {evidence}. If it "
        "resets at once, give each last observation in info['final_obs']. If it never does, set "
        "metadata['autoreset_mode'] to Disabled."
    )
