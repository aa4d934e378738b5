"""When a vector environment resets a copy, and checks of that where it may be stated wrongly."""

import logging
from collections import deque
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from envs_api.adapters.foreign_vectors import ForeignVector
from envs_api.adapters.simulators import Simulator
from envs_api.errors import TiltyardError
from envs_api.steps import Array, Steps

log = logging.getLogger(__name__)

_ENOUGH_ENDINGS, _WATCHED_ENDINGS = 8, 64


class Autoreset:
    def __init__(self, vector: Any, *, gives_tensors: bool) -> None:
        # The metadata is often a class's own dictionary, which another vector may have changed.
        own = getattr(vector.unwrapped, "autoreset_mode", None)
        stated = own or vector.metadata.get("autoreset_mode")
        #: Such games often keep an episode's last observation to themselves.
        self.is_simulator = gives_tensors or isinstance(vector.unwrapped, Simulator)
        self.mode = AutoresetMode(stated or ("SameStep" if self.is_simulator else "NextStep"))
        if self.is_simulator and not stated:
            log.info(
                "The simulator is taken to reset in the step that ends an episode; its "
                "metadata['autoreset_mode'] overrides."
            )
        self._is_certain = bool(own) or isinstance(vector.unwrapped, ForeignVector)
        self._recent: deque[Steps] = deque(maxlen=3)
        self._jumped_early: list[bool] = []

    def restart(self, first: Steps) -> None:
        self._recent.clear()
        self._recent.append(first)

    def check(self, latest: Steps, own_rewards: Array) -> None:
        """Given every copy's row of a step, as the vector gave them."""
        if self._is_certain:
            return
        self._recent.append(latest)
        if len(self._recent) < 3 or not (ended := self._recent[1].ends).any():
            return
        if self.mode is AutoresetMode.NEXT_STEP:
            self._check_next_step(ended, own_rewards)
        elif self.mode is AutoresetMode.SAME_STEP:
            self._check_same_step()

    def _check_next_step(self, ended: Array, own_rewards: Array) -> None:
        """The step that resets pays nothing, ends nothing, and is where the observation jumps."""
        if self._recent[2].ends[ended].any() or own_rewards[ended].any():
            raise _contradiction("the step after an ending was played")
        if len(self._jumped_early) >= _WATCHED_ENDINGS:
            return
        seen = [
            np.hstack([sensor[ended].reshape(ended.sum(), -1) for sensor in steps.observations])
            for steps in self._recent
        ]
        into, after = np.linalg.norm(np.diff(np.array(seen, float), axis=0), axis=2)
        self._jumped_early += (into > 2 * after).tolist()
        if len(self._jumped_early) >= _ENOUGH_ENDINGS and np.mean(self._jumped_early) > 0.9:
            raise _contradiction("its observations start anew in the step that ends")

    def _check_same_step(self) -> None:
        """An episode that has only just begun cannot reach a time limit that took longer before."""
        before, first, second = self._recent
        if (~before.ends & first.truncated & second.truncated).any():
            raise TiltyardError(
                "The vector environment is taken to reset by itself, but a copy stays at its time "
                "limit. Wrap it so that it does, as ManiSkillVectorEnv would, or set "
                "metadata['autoreset_mode'] to Disabled and obey options['reset_mask']."
            )


def _contradiction(evidence: str) -> TiltyardError:
    return TiltyardError(
        f"The vector environment's autoreset_mode is taken to be NextStep, but {evidence}. If it "
        "resets at once, give each last observation in info['final_obs']. If it never does, set "
        "metadata['autoreset_mode'] to Disabled."
    )
