"""Where teams play: receive, act, send, record."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, Protocol

from envs_api.parameters import Sampler
from envs_api.pool import Aggregation, Exchange, Pool, Statistic
from envs_api.specs import BehaviorSpec
from envs_api.steps import Actions, Steps
from trainers.experience.trajectory import Trajectories
from trainers.monitoring import timing
from trainers.monitoring.statistics import EXPLORING
from trainers.monitoring.timing import Stopwatch
from trainers.rollout.team import C, Team

#: Finds or makes the team of a full behavior name.
TeamFactory = Callable[[str, BehaviorSpec], Team[C]]


@dataclass(slots=True)
class Rollout:
    """What some play has brought."""

    trajectories: list[tuple[str, Trajectories]] = field(default_factory=list)  # by team
    statistics: list[Statistic] = field(default_factory=list)
    stopped: bool = False  # the user left play mode


class RolloutSource(Protocol):
    """Games with their teams, here or on a cluster."""

    def play(self) -> Rollout:
        """Play on for a moment."""

    def set_parameters(self, samplers: Mapping[str, Sampler]) -> None: ...

    def reset(self) -> None:
        """Abandon every open episode."""


class LocalRollouts(Generic[C]):
    def __init__(self, pool: Pool, source: TeamFactory[C], stopwatch: Stopwatch) -> None:
        self._pool, self._source, self._lap = pool, source, stopwatch.lap
        self._teams: dict[str, Team[C]] = {}

    def play(self) -> Rollout:
        if self._pool.wants_reset:
            self.reset()
        exchanges = self._pool.receive()
        waited = timing.GAME if self._teams else timing.START_UP
        self._lap(waited, self._pool.take_transport_seconds())
        return self.answer(exchanges)

    def answer(self, exchanges: list[Exchange]) -> Rollout:
        """Act for all ready games together, one policy call a team, and let them go on."""
        reports: dict[str, list[tuple[int, Steps]]] = defaultdict(list)
        rollout = Rollout()
        for exchange in exchanges:
            for team in self._teams.values() if exchange.fresh else ():
                team.abandon_episodes(exchange.worker)
            rollout.stopped |= exchange.stopped
            for name, steps in exchange.steps.items():
                reports[name].append((exchange.worker, steps))
        replies: dict[int, dict[str, Actions]] = {exchange.worker: {} for exchange in exchanges}
        for name, parts in reports.items():
            if name not in self._teams:
                self._teams[name] = self._source(name, parts[0][1].spec)
            for (worker, _), actions in zip(parts, self._teams[name].act(parts), strict=True):
                replies[worker][name] = actions
        for worker, reply in replies.items():
            self._pool.send(worker, reply)
        self._lap(timing.ACTING, self._pool.take_transport_seconds())
        rollout.statistics += (
            self._tagged(statistic, exchange.worker)
            for exchange in exchanges
            for statistic in exchange.statistics
            if is_reported(statistic, exchange.worker)
        )
        rollout.trajectories += ((n, cut) for n in reports if (cut := self._teams[n].record()))
        return rollout

    def _tagged(self, statistic: Statistic, worker: int) -> Statistic:
        """What exploring episodes report says little of the policy, and is kept apart."""
        name, agent = statistic.agent or ("", 0)
        if name in self._teams and self._teams[name].was_exploring(worker, agent):
            return statistic._replace(tag=EXPLORING + statistic.tag)
        return statistic

    def set_parameters(self, samplers: Mapping[str, Sampler]) -> None:
        self._pool.set_parameters(samplers)

    def reset(self) -> None:
        self._pool.reset()
        for team in self._teams.values():
            team.abandon_episodes()


def is_reported(statistic: Statistic, worker: int) -> bool:
    """A "most recent" value comes from the first game alone, or it would jump between games."""
    return worker == 0 or statistic.aggregation is not Aggregation.MOST_RECENT
