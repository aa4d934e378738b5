"""The interface of a game that runs in this process."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np

from envs_api.parameters import Parameters
from envs_api.steps import Actions, Steps


class NotReadyError(Exception):
    """From `reset` or `step`: the result is not ready, so repeat the same call."""


class RestartedError(Exception):
    """From `reset` or `step`: part of the game was lost and replaced, so it needs a reset."""


class Outcome(NamedTuple):
    """A number that the game has reported."""

    name: str
    value: float
    agent: tuple[str, int] | None = None  # its full behavior name and id, if it is of one


def derived_seed(*seeds: int) -> int:
    """Unrelated to the seeds near those given."""
    return int(np.random.SeedSequence([seed % 2**32 for seed in seeds]).generate_state(1)[0] >> 1)


class Environment(ABC):
    """Agents that report `Steps` and take `Actions`, both keyed by full behavior name.

    Episodes restart by themselves. A behavior with nothing to report is left out.
    """

    #: For playing by hand: the keys that make each choice of the first branch, if not digits.
    keys: ClassVar[Mapping[str, int]] = {}

    def __init__(self) -> None:
        self.parameters = Parameters()
        #: What the last infos of episodes held, until a pool takes it.
        self.outcomes: list[Outcome] = []
        #: Spent on converting observations and actions rather than in the game, until then too.
        self.adapter_seconds = 0.0
        self.is_playtest = False  # so the infos of all steps are outcomes
        self.game_seed: int | None = None  # of the latest game, if each has its own
        self._next_seed = 0
        self.games_played: int | None = None  # if all of its agents share each game
        self.render_modes: Sequence[str] = ()  # that its game declares

    def begin_playtest(self, seed: int) -> None:
        """From the next reset on, a single game is seeded anew each time that it begins."""
        self.is_playtest, self._next_seed = True, seed

    def seed_next_game(self) -> int:
        """A playtest that began with this seed would play the same game first."""
        self.game_seed, self._next_seed = self._next_seed, derived_seed(self._next_seed)
        self.parameters.reseed(self.game_seed)
        return self.game_seed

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

    def picture(self, *, in_any_mode: bool = False) -> Any:
        """What a person playing the first agent should see: pixels or text. `in_any_mode` asks
        even a game that was given no `render_mode`.
        """
        return None

    def close(self) -> None:  # noqa: B027 (most have nothing to release)
        """Release whatever the game holds."""
