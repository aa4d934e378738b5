"""Playing a game without learning: recording it, or scoring it."""

import logging
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np

from envs_api.demos.writer import DemoWriter
from envs_api.environment import derived_seed
from envs_api.errors import TiltyardError
from envs_api.pool import Exchange, Pool, Statistic
from envs_api.specs import split_name
from envs_api.steps import Actions, Steps
from trainers.rollout.policy import Agents, Decision, Policy, PolicyMaker
from trainers.storage.folder import check_behavior_name

log = logging.getLogger(__name__)

_PATIENCE = 1000  # how often to pass over other agents, waiting for one that may never come


class PlayInterruptedError(TiltyardError):
    """The episodes in hand cannot be finished, though the game may go on."""


class AgentKey(NamedTuple):
    name: str  # the full behavior name
    worker: int
    id: int


class Record(NamedTuple):
    """One agent's entry, and the action that answered it (zeros if it ends an episode)."""

    agent: AgentKey
    steps: Steps
    actions: Actions
    first: bool
    exchange: int = 0  # its number
    seed: int | None = None  # of its game, if each has its own
    statistics: Sequence[Statistic] = ()
    sharers: int = 1  # the records that have those of no particular agent


#: Which rows are wanted, of a behavior's steps from one worker.
RowChoice = Callable[[str, int, Steps], Iterable[int]]


def play(
    pool: Pool,
    make_policy: PolicyMaker,
    behavior: str | None = None,
    should_stop: Callable[[], bool] = bool,
    seed: int | None = None,
    rows: RowChoice = lambda name, worker, steps: range(len(steps)),
) -> Iterator[Record]:
    """Every entry of every agent of a pool that is new or reset, while the caller goes on asking.

    With a `behavior`, only its agents are played and reported, and the others stay idle. With a
    `seed`, policies are reseeded: by it, or by each game's own. All agents play, but only the
    chosen `rows` are reported.
    """
    teams: dict[str, tuple[Agents, Policy]] = {}
    passed_over, numbers = count(), count()
    begun: set[int] = set()
    seeds: dict[str, int] = {}  # that each team's policy last had
    while not should_stop():
        # Every exchange is answered before the caller can stop asking.
        answered, has_restarted = list[tuple[Exchange, dict[str, Decision]]](), False
        for exchange in pool.receive():
            has_restarted |= exchange.fresh and exchange.worker in begun and bool(teams)
            begun |= {exchange.worker} if exchange.fresh else set()
            if has_restarted or exchange.worker not in begun:  # Unity resets only once answered
                pool.send(
                    exchange.worker,
                    {n: Actions.idle(s.deciding) for n, s in exchange.steps.items()},
                )
                continue
            reply, decisions = {}, {}
            wanted = seed if exchange.seed is None else exchange.seed
            for name, steps in exchange.steps.items():
                if behavior not in (None, split_name(name)[0]):
                    reply[name] = Actions.idle(steps.deciding)
                    if not teams and next(passed_over) > _PATIENCE:
                        raise TiltyardError(
                            f"No '{behavior}' has appeared, only '{name}'. Check --behavior."
                        )
                    continue
                if name not in teams:
                    teams[name] = Agents(name), make_policy(name, steps.spec)
                agents, policy = teams[name]
                if wanted is not None and wanted != seeds.get(name) and len(steps) > steps.endings:
                    seeds[name] = wanted
                    policy.reseed(derived_seed(wanted, zlib.crc32(name.encode())))
                workers = np.full(len(steps), exchange.worker)
                decisions[name] = agents.decide(policy, workers, steps)
                reply[name] = decisions[name].actions
            pool.send(exchange.worker, reply)
            answered.append((exchange, decisions))
        if has_restarted:
            raise PlayInterruptedError("The game stopped or restarted.")
        for exchange, decisions in answered:
            records = list(_records(exchange, decisions, next(numbers), rows))
            yield from _with_statistics(records, exchange) if exchange.statistics else records


def _records(
    exchange: Exchange, decisions: Mapping[str, Decision], number: int, rows: RowChoice
) -> Iterator[Record]:
    for name, decision in decisions.items():
        steps = exchange.steps[name]
        none = Actions.zeros(steps.spec.actions, steps.endings)
        actions, first = Actions.concatenate([none, decision.actions]), decision.assignment.first
        for row in rows(name, exchange.worker, steps):
            key, one = (
                AgentKey(name, exchange.worker, int(steps.agent_id[row])),
                slice(row, row + 1),
            )
            yield Record(key, steps[one], actions[one], bool(first[row]), number, exchange.seed)


def _with_statistics(records: list[Record], exchange: Exchange) -> Iterator[Record]:
    """Those of no particular agent go to the episodes that end here, or else to all."""
    by_agent = defaultdict(list)
    for statistic in exchange.statistics:
        by_agent[statistic.agent].append(statistic)
    endings = sum(record.steps.endings for record in records)
    sharers = endings or sum(not record.first for record in records)
    for record in records:
        if record.first:
            yield record
            continue
        shared = by_agent[None] if record.steps.endings or not endings else []
        own = by_agent[record.agent.name, record.agent.id]
        yield record._replace(statistics=own + shared, sharers=sharers)


def whole_episodes(
    records: Iterator[Record],
    episodes: int,
    side: Callable[[AgentKey], str | None] = lambda agent: "",
) -> Iterator[Record]:
    """The records of each side's first `episodes` to begin. The first to end would be short ones.

    An agent of no side is passed over.
    """
    playing: set[AgentKey] = set()
    begun: Counter[str] = Counter()
    for record in records:
        if record.first and (name := side(record.agent)) is not None and begun[name] < episodes:
            begun[name] += 1
            playing.add(record.agent)
        if record.agent in playing:
            yield record
            if record.steps.endings:
                playing.remove(record.agent)
                if not playing and min(begun.values()) == episodes:
                    return


def own_games(records: Iterator[Record]) -> Iterator[Record]:
    """For scoring. Where wrappers change rewards or end episodes early, each episode becomes one
    whole game, whose rewards sum to its own score.
    """
    paid: dict[AgentKey, float] = {}
    going_on: set[AgentKey] = set()
    for record in records:
        agent, steps, first = record.agent, record.steps, record.first
        if first and agent in going_on:
            going_on.remove(agent)
            continue
        paid[agent] = 0.0 if first else paid.get(agent, 0.0) + float(steps.reward[0])
        if steps.endings and steps.score is not None and np.isnan(steps.score[0]):
            going_on.add(agent)
            steps = replace(steps, terminated=np.zeros(1, bool), truncated=np.zeros(1, bool))
        elif steps.endings:
            total = paid.pop(agent)
            if steps.score is not None:
                steps = replace(steps, reward=steps.reward + (steps.score - total))
        yield record._replace(steps=steps)


def episode_returns(
    playing_rows: Callable[[RowChoice], Iterator[Record]],
    is_counted: Callable[[str], bool],
    episodes: int,
    longest: int,
) -> tuple[list[float], int]:
    """With the group's reward; and the steps that all agents took meanwhile.

    `is_counted` goes by full behavior names. Some games never end an episode, so one of `longest`
    steps ends them all.
    """
    returns: list[list[float]] = []
    playing: dict[AgentKey, list[float]] = {}
    taken = waited = 0

    def side(agent: AgentKey) -> str | None:
        return "" if is_counted(agent.name) else None

    def rows(name: str, worker: int, steps: Steps) -> Iterable[int]:
        """A record for each of thousands of agents would cost far more than their game."""
        nonlocal taken, waited
        own = [agent.id for agent in playing if agent[:2] == (name, worker)]
        followed = np.flatnonzero(np.isin(steps.agent_id, own))
        taken, waited = taken + len(steps), 0 if len(followed) else waited + len(steps)
        if waited > _PATIENCE * max(longest, 100):
            raise PlayInterruptedError("None of its agents has asked for a decision.")
        return followed if len(returns) == episodes else range(len(steps))

    for agent, steps, _, first, *_ in whole_episodes(own_games(playing_rows(rows)), episodes, side):
        if first:
            returns.append(playing.setdefault(agent, []))
        else:
            playing[agent].append(float(steps.reward[0] + steps.group_reward[0]))
        if steps.endings:
            del playing[agent]
        elif len(playing[agent]) >= longest:
            break
    return [sum(rewards) for rewards in returns], taken


def record_demos(records: Iterator[Record], episodes: int, destination: Path) -> list[Path]:
    """A file for each agent in the folder `destination`, or one agent if that names a .demo file.

    Ctrl+C ends the recording early, and keeps it.
    """
    single = destination.suffix.lower() == ".demo"
    writers: dict[AgentKey, DemoWriter] = {}
    passed_over = count()

    def wanted(agent: AgentKey) -> str | None:
        if not (single and writers) or agent in writers:
            return ""
        if next(passed_over) > _PATIENCE * episodes:
            raise TiltyardError(
                "The recorded agent has not come back. Give --out a folder instead."
            )
        return None

    def new_path(agent: AgentKey) -> Path:
        check_behavior_name(name := split_name(agent.name)[0])
        paths = (destination / f"{name}_{number}.demo" for number in count(len(writers)))
        return destination if single else next(path for path in paths if not path.exists())

    with ExitStack() as stack:
        stack.enter_context(suppress(KeyboardInterrupt))
        for agent, steps, actions, *_ in whole_episodes(records, episodes, wanted):
            if agent not in writers:
                writers[agent] = stack.enter_context(
                    DemoWriter(new_path(agent), agent.name, steps.spec)
                )
            writers[agent].write(steps, actions)
    return [writer.path for writer in writers.values()]
