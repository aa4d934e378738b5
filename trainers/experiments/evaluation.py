"""Playing whole episodes, and noting what happened in each."""

import logging
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from envs_api.pool import INFO, Aggregation
from envs_api.specs import split_name
from envs_api.steps import Actions
from trainers.rollout.playing import AgentKey, Record, own_games

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 30


@dataclass(eq=False)
class Match:
    """The episodes that one group began together. An agent with no group has one to itself."""

    group_reward: float = 0.0  # the largest return among its members
    outcome: float = 0.0  # the last reward of the last to finish, whose sign says who won


@dataclass(eq=False)
class Episode:
    agent: AgentKey
    match: Match
    number: int  # among its side's, in the order that they began
    seed: int | None  # of its game, if each has its own
    reward: float = 0.0
    group_reward: float = 0.0
    length: int = 0
    ending: str = ""  # terminated, timed_out or cut_off
    _values: dict[str, tuple[Aggregation, list[float]]] = field(default_factory=dict)
    _actions: Actions | None = None
    _changes: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    @property
    def total(self) -> float:
        return self.reward + self.group_reward

    @property
    def game(self) -> object:
        """Episodes of one game are not independent."""
        return self.match if self.seed is None else self.seed

    @property
    def info(self) -> dict[str, float]:
        """What the game said of it."""
        ways: dict[Aggregation, Callable[[list[float]], float]] = {
            Aggregation.SUM: math.fsum,
            Aggregation.MOST_RECENT: lambda values: values[-1],
        }
        return {name: ways.get(how, fmean)(values) for name, (how, values) in self._values.items()}

    @property
    def summed_names(self) -> list[str]:
        return [name for name, (how, _) in self._values.items() if how is Aggregation.SUM]

    @property
    def unsteadiness(self) -> dict[str, float]:
        """The mean change of continuous actions in a step, and the share of choices that change."""
        return {name: fmean(changes) for name, changes in self._changes.items()}

    def add(self, record: Record, summed: Collection[str]) -> None:
        steps, before, self._actions = record.steps, self._actions, record.actions
        for tag, value, how, agent in record.statistics:
            name, how = tag.removeprefix(INFO), Aggregation.MOST_RECENT if agent else how
            if math.isfinite(value):
                how = Aggregation.SUM if name in summed else how
                sharers = record.sharers if how is Aggregation.SUM and not agent else 1
                self._values.setdefault(name, (how, []))[1].append(value / sharers)
        if record.first:
            return
        self.length += 1
        self.reward += float(steps.reward[0])
        self.group_reward += float(steps.group_reward[0])
        if steps.endings:
            self.ending = "terminated" if steps.terminated[0] else "timed_out"
        elif before:
            for name, change in (
                ("jitter", abs(record.actions.continuous - before.continuous)),
                ("switches", record.actions.discrete != before.discrete),
            ):
                if change.size:
                    self._changes[name].append(float(np.sum(change)) / change.size)


def behavior_of(name: str) -> str:
    return split_name(name)[0]


class EpisodeLog:
    """Counts the first episodes of each side to begin. The first to end would be short ones."""

    def __init__(
        self,
        count: int,
        side: Callable[[str], str] = behavior_of,
        longest: float = math.inf,
        summed: Collection[str] = (),
        watch: Callable[[Episode, Record], None] = lambda episode, record: None,
    ) -> None:
        """An episode is cut off at `longest` steps. `summed` names what is added up over steps."""
        self._count, self._side, self._longest = count, side, longest
        self._summed, self._watch = summed, watch
        self.episodes: dict[str, list[Episode]] = defaultdict(list)  # that have ended
        self._begun: Counter[str] = Counter()

    def follow(self, records: Iterator[Record]) -> bool:
        """Returns whether it has enough. If not, the game must be reset to begin more."""
        playing: dict[AgentKey, Episode] = {}
        forming: dict[object, Match] = {}  # by group, until one of its members finishes
        has_cut_off = False
        for record in own_games(self._with_progress(records)):
            agent, side = record.agent, self._side(record.agent.name)
            group = (*agent[:2], int(record.steps.group_id[0]))
            if record.first and self._begun[side] < self._count:
                match = forming.setdefault(group, Match()) if group[2] else Match()
                playing[agent] = Episode(agent, match, self._begun[side], record.seed)
                self._begun[side] += 1
            if not (episode := playing.get(agent)):
                continue
            episode.add(record, self._summed)
            if not episode.ending and episode.length >= self._longest:
                episode.ending, has_cut_off = "cut_off", True
            self._watch(episode, record)
            if not episode.ending:
                continue
            self.episodes[side].append(playing.pop(agent))
            match, steps = episode.match, record.steps
            if forming.get(group) is match:
                del forming[group]
            match.group_reward = max(match.group_reward, episode.group_reward, key=abs)
            match.outcome = float((steps.reward + steps.group_reward)[0] * steps.terminated[0])
            is_done = min(self._begun.values()) == self._count
            if not playing and (is_done or has_cut_off):
                return is_done
        return True

    def _with_progress(self, records: Iterator[Record]) -> Iterator[Record]:
        due = time.monotonic() + _PROGRESS_SECONDS
        for record in records:
            if time.monotonic() > due:
                due += _PROGRESS_SECONDS
                counts = ", ".join(f"{s} {len(self.episodes.get(s, ()))}" for s in self._begun)
                log.info("Episodes so far: %s. Ctrl+C stops; --behavior picks one.", counts)
            yield record
