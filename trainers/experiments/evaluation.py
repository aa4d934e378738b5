"""Scoring a policy over whole episodes."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec, split_name
from trainers.experiments.intervals import half_width
from trainers.rollout.playing import AgentKey, Record, own_games, whole_episodes
from trainers.rollout.policy import Policy, PolicyMaker

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 30


@dataclass
class Episode:
    group: int
    reward: float = 0.0
    group_reward: float = 0.0
    length: int = 0
    outcome: float = 0.0  # the last step's reward, whose sign says who won, as in self-play
    is_last_of_group: bool = True  # to finish. True for an agent with no group
    group_total: float = 0.0  # the largest group return among its members


def behavior_of(name: str) -> str:
    return split_name(name)[0]


def play_episodes(
    records: Iterator[Record], count: int, side: Callable[[str], str] = behavior_of
) -> dict[str, list[Episode]]:
    """`count` whole episodes of each side, or at Ctrl+C those that have ended."""
    episodes: dict[str, list[Episode]] = defaultdict(list)
    playing: dict[AgentKey, Episode] = {}
    try:
        records = _with_progress(records, episodes, side)
        chosen = whole_episodes(own_games(records), count, lambda agent: side(agent.name))
        for agent, steps, _, first in chosen:
            if first:
                playing[agent] = Episode(int(steps.group_id[0]))
                continue
            episode = playing[agent]
            episode.length += 1
            episode.reward += (reward := float(steps.reward[0]))
            episode.group_reward += (group_reward := float(steps.group_reward[0]))
            if steps.endings:
                episode.outcome = (reward + group_reward) * bool(steps.terminated[0])
                episodes[side(agent.name)].append(playing.pop(agent))
                episode.group_total = max(episode.group_total, episode.group_reward, key=abs)
                for other, mate in playing.items() if episode.group else ():
                    if other[:2] == agent[:2] and mate.group == episode.group:
                        episode.is_last_of_group = False
                        mate.group_total = max(mate.group_total, episode.group_total, key=abs)
    except KeyboardInterrupt:
        log.warning("Stopped early. Only episodes that had ended count, which favours short ones.")
    return {name: played for name, played in episodes.items() if played}


def _with_progress(
    records: Iterator[Record], episodes: dict[str, list[Episode]], side: Callable[[str], str]
) -> Iterator[Record]:
    """Log the episode counts now and then, since some behaviors never end an episode."""
    due, names = time.monotonic() + _PROGRESS_SECONDS, set()
    for record in records:
        names.add(record.agent.name)
        if time.monotonic() > due:
            due += _PROGRESS_SECONDS
            counts = ", ".join(f"{s} {len(episodes[s])}" for s in sorted(set(map(side, names))))
            log.info("Episodes so far: %s. Ctrl+C reports them; --behavior picks one.", counts)
        yield record


def summarise(episodes: list[Episode], *, contest: bool = False) -> dict[str, Any]:
    """Each `ci95` is half the width of its interval, or None for a single episode."""

    def mean_of(values: list[float], prefix: str = "") -> dict[str, Any]:
        margin = float(half_width(values)) if len(values) > 1 else None
        return {f"{prefix}mean": fmean(values), f"{prefix}ci95": margin}

    summary = mean_of([e.reward for e in episodes])
    summary |= {"episodes": len(episodes), "length": fmean(e.length for e in episodes)}
    matches = [episode for episode in episodes if episode.is_last_of_group]
    if any(e.group_total for e in matches):
        summary |= mean_of([e.group_total for e in matches], "group_")
    if contest:
        wins, losses = (sum(sign * e.outcome > 0 for e in matches) for sign in (1, -1))
        summary |= {"wins": wins, "draws": len(matches) - wins - losses, "losses": losses}
    return summary


def opposed(home: PolicyMaker, away: PolicyMaker, team: int) -> PolicyMaker:
    def make(name: str, spec: BehaviorSpec) -> Policy:
        return (home if split_name(name)[1] == team else away)(name, spec)

    return make


def require_contest(names: list[str], team: int) -> None:
    teams = sorted({split_name(name)[1] for name in names})
    if team not in teams or len(teams) < 2:
        raise TiltyardError(
            f"--against needs team {team} and another, but the game's teams are {teams}. "
            "Use a game with two teams, and name the first model's with --team."
        )
