"""Several copies of a game, each stepping at its own pace."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple, Self

from envs_api.environment import Environment, NotReadyError, RestartedError
from envs_api.parameters import Sampler
from envs_api.steps import Actions, Steps

INFO = "Info/"  # before the tags of what a Python environment puts in its info


class Aggregation(IntEnum):
    """How a statistic is summarised. The values are Unity's codes."""

    AVERAGE = 0
    MOST_RECENT = 1
    SUM = 2
    HISTOGRAM = 3


class Statistic(NamedTuple):
    tag: str
    value: float
    aggregation: Aggregation
    agent: tuple[str, int] | None = None  # its full behavior name and id. Unity does not say


@dataclass(slots=True)
class Exchange:
    """What one copy of the game reports before it waits for actions."""

    worker: int
    steps: dict[str, Steps]
    fresh: bool = False  # the worker was reset or restarted, so its open episodes are void
    statistics: Sequence[Statistic] = ()
    stopped: bool = False  # the user left play mode; it may be long until the next exchange
    seed: int | None = None  # of the game that its decisions are in, if each has its own
    games_played: int | None = None  # as `Environment` has it


class Pool(ABC):
    """Every exchange from `receive` must be answered by one `send` before its worker goes on."""

    _transport_seconds = 0.0
    # What is known of a Python environment before it plays.
    teams: int | None = None
    can_be_copied = True
    can_have_workers = False
    is_atari = False  # and shows the emulator's own screen
    # Where agents change seats or opponents at a reset: whether one is due, and how many it takes
    # to go through them all.
    wants_reset = False
    pairings = 1

    def begin_playtest(self, seed: int) -> None:  # noqa: B027 (Unity has no such mode)
        """As `Environment.begin_playtest`."""

    def describe(self, behavior: str) -> dict[str, Any]:
        """Plain data for a game record, beyond the settings that opened it."""
        return {}

    def take_transport_seconds(self) -> float:
        """The time spent decoding and encoding since this was last called."""
        seconds, self._transport_seconds = self._transport_seconds, 0.0
        return seconds

    @abstractmethod
    def receive(self) -> list[Exchange]:
        """Wait for the game, and return every exchange that is ready.

        The list is empty if nothing came for a moment, so that the caller can attend to signals.
        """

    @abstractmethod
    def send(self, worker: int, actions: Mapping[str, Actions]) -> None:
        """Let a worker go on, with actions for each behavior that asked for decisions."""

    @abstractmethod
    def reset(self) -> None:
        """Have every worker restart its episodes in place of its next step."""

    @abstractmethod
    def set_parameters(self, samplers: Mapping[str, Sampler]) -> None:
        """Define or replace these environment parameters in every worker."""

    @abstractmethod
    def close(self) -> None:
        """Stop the games."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LocalPool(Pool):
    """Environments in this process. They step in turn, so a seeded run repeats exactly."""

    def __init__(self, environments: Sequence[Environment], *, owns: bool = True) -> None:
        """It closes them only if it `owns` them."""
        self.environments, self._owns = environments, owns
        self._actions: dict[int, Mapping[str, Actions]] = {w: {} for w in range(len(environments))}
        self._to_reset = set(self._actions)
        self.found: dict[str, Any] = {}  # as it was opened, for `describe`

    def receive(self) -> list[Exchange]:
        exchanges = []
        for worker, actions in list(self._actions.items()):
            environment, fresh = self.environments[worker], worker in self._to_reset
            try:
                steps = environment.reset() if fresh else environment.step(actions)
            except NotReadyError:
                continue
            except RestartedError:
                self._to_reset.add(worker)
                continue
            del self._actions[worker]
            self._to_reset.discard(worker)
            outcomes, environment.outcomes = environment.outcomes, []
            self._transport_seconds += environment.adapter_seconds
            environment.adapter_seconds = 0.0
            statistics = [Statistic(INFO + k, v, Aggregation.AVERAGE, a) for k, v, a in outcomes]
            seed, games = environment.game_seed, environment.games_played
            exchanges.append(Exchange(worker, steps, fresh, statistics, False, seed, games))
        return exchanges

    def begin_playtest(self, seed: int) -> None:
        for worker, environment in enumerate(self.environments):
            environment.begin_playtest(seed + worker)

    def describe(self, behavior: str) -> dict[str, Any]:
        return self.found | self.environments[0].describe(behavior)

    def send(self, worker: int, actions: Mapping[str, Actions]) -> None:
        self._actions[worker] = actions

    def reset(self) -> None:
        self._to_reset = set(range(len(self.environments)))

    def set_parameters(self, samplers: Mapping[str, Sampler]) -> None:
        for worker, environment in enumerate(self.environments):
            environment.parameters.update({n: s.for_stream(worker) for n, s in samplers.items()})

    def close(self) -> None:
        for environment in self.environments if self._owns else ():
            environment.close()
