"""Scoring a policy over whole episodes."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec, split_name
from trainers.experiments.intervals import half_width
from trainers.experiments.playing import AgentKey, Record
from trainers.experiments.policies import PolicyMaker
from trainers.runtime.policy import Policy


@dataclass
class Episode:
    reward: float = 0.0
    group_reward: float = 0.0
    length: int = 0
    outcome: float = 0.0  # the last step's reward, whose sign says who won, as in self-play


def behavior_of(name: str) -> str:
    return split_name(name)[0]


def play_episodes(
    records: Iterator[Record], count: int, side: Callable[[str], str] = behavior_of
) -> dict[str, list[Episode]]:
    """The first `count` episodes of each side to begin. The first to end would be short ones."""
    episodes: dict[str, list[Episode]] = defaultdict(list)
    playing: dict[AgentKey, Episode] = {}
    for agent, steps, _, first in records:
        if first and len(begun := episodes[side(agent.name)]) < count:
            begun.append(playing.setdefault(agent, Episode()))
        elif not first and (episode := playing.get(agent)):
            episode.length += 1
            episode.reward += (reward := float(steps.reward[0]))
            episode.group_reward += (group_reward := float(steps.group_reward[0]))
            if steps.endings:
                episode.outcome = (reward + group_reward) * bool(steps.terminated[0])
                del playing[agent]
                if not playing and all(len(begun) == count for begun in episodes.values()):
                    break
    return episodes


def summarise(episodes: list[Episode], *, contest: bool = False) -> dict[str, Any]:
    """Each `ci95` is half the width of its interval, or None for a single episode."""

    def mean_of(values: list[float], prefix: str = "") -> dict[str, Any]:
        margin = float(half_width(values)) if len(values) > 1 else None
        return {f"{prefix}mean": fmean(values), f"{prefix}ci95": margin}

    summary = mean_of([e.reward for e in episodes])
    summary |= {"episodes": len(episodes), "length": fmean(e.length for e in episodes)}
    if any(e.group_reward for e in episodes):
        summary |= mean_of([e.group_reward for e in episodes], "group_")
    if contest:
        wins, losses = (sum(sign * e.outcome > 0 for e in episodes) for sign in (1, -1))
        summary |= {"wins": wins, "draws": len(episodes) - wins - losses, "losses": losses}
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
