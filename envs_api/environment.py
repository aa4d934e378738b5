"""The interface of a game that runs in this process."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

from envs_api.parameters import Parameters
from envs_api.steps import Actions, Array, Steps


class NotReadyError(Exception):
    """From `reset` or `step`: the result is not ready, so repeat the same call."""


class RestartedError(Exception):
    """From `reset` or `step`: part of the game was lost and replaced, so it needs a reset."""


class Environment(ABC):
    """Agents that report `Steps` and take `Actions`, both keyed by full behavior name.

    Episodes restart by themselves. A behavior with nothing to report is left out.
    """

    #: For playing by hand: the keys that make each choice of the first branch, if not digits.
    keys: ClassVar[Mapping[str, int]] = {}

    def __init__(self) -> None:
        self.parameters = Parameters()
        #: Named end-of-episode statistics, until a pool takes them.
        self.outcomes: list[tuple[str, float]] = []
        #: Spent on converting observations and actions rather than in the game, until then too.
        self.adapter_seconds = 0.0

    @contextmanager
    def adapting(self) -> Iterator[None]:
        began = time.perf_counter()
        yield
        self.adapter_seconds += time.perf_counter() - began

    @abstractmethod
    def reset(self) -> dict[str, Steps]:
        """Abandon every open episode and start new ones."""

    @abstractmethod
    def step(self, actions: Mapping[str, Actions]) -> dict[str, Steps]:
        """Answer the latest decisions, and run until some agent has something to report."""

    def describe(self, behavior: str) -> dict[str, Any]:
        """Plain data for a game record: how the behavior's sensors and actions map."""
        return {}

    def picture(self) -> Array | str | None:
        """What a person playing the first agent should see: uint8 RGB pixels, or text."""
        return None

    def close(self) -> None:  # noqa: B027 (most have nothing to release)
        """Release whatever the game holds."""
