"""What `tiltyard eval` and `evaluate` do."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from envs_api.demos.video import check_video_path
from envs_api.errors import TiltyardError, did_you_mean
from envs_api.files import refuse_to_overwrite
from envs_api.specs import BehaviorSpec, split_name
from trainers.experiments.evaluation import Episode, EpisodeLog, behavior_of
from trainers.experiments.film import Film, Pick, write_film
from trainers.experiments.playtester import Venue
from trainers.experiments.requirements import Requirement, unmet
from trainers.experiments.summaries import rows_of, summarise, write_table
from trainers.rollout.playing import Record
from trainers.rollout.policy import Policy, PolicyMaker
from trainers.settings.behavior import LONGEST_EPISODE

log = logging.getLogger(__name__)

_FRAME_RATE = 15

Results = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Evaluation:
    """The flags of `tiltyard eval`."""

    source: str
    episodes: int = 100
    behavior: str | None = None
    deterministic: bool = False
    against: str | None = None
    team: int = 0
    parameters: Mapping[str, Sequence[float]] = field(default_factory=dict)
    sums: Collection[str] = ()
    longest: int = LONGEST_EPISODE
    table: Path | None = None
    video: Path | None = None
    pick: Pick = Pick.FIRST

    def __post_init__(self) -> None:
        if min(self.episodes, self.longest) < 1:
            raise TiltyardError("episodes and max_episode_steps must be at least 1.")
        if not all(map(len, self.parameters.values())):
            raise TiltyardError("A parameter has no values. Give it one or more.")

    def is_ours(self, name: str) -> bool:
        return not self.against or split_name(name)[1] == self.team


def evaluate(asked: Evaluation, venue: Venue) -> tuple[Results, bool]:
    """By behavior, or against a rival by team, and on a grid by point. Also whether it ran to its
    end: after Ctrl+C, the episodes that had ended count.
    """
    if asked.video:
        check_video_path(asked.video)
    for path in filter(None, (asked.table, asked.video)):
        refuse_to_overwrite(path)
        path.parent.mkdir(parents=True, exist_ok=True)
    make_policy, is_whole = _policies(asked, venue), True
    grid = [
        dict(zip(asked.parameters, v, strict=True)) for v in product(*asked.parameters.values())
    ]
    played: list[dict[str, list[Episode]]] = []
    film = Film(asked.pick) if asked.video else None

    def watch(episode: Episode, record: Record) -> None:
        if film and asked.is_ours(record.agent.name):
            film.watch(episode, record)

    def play(points: Sequence[Mapping[str, float]]) -> None:
        with venue.open(asked.source, rendering=bool(film)) as tester:
            if film:
                film.move_to(tester.pool)
            for point in points:
                side = str if asked.against else behavior_of
                episodes = EpisodeLog(asked.episodes, side, asked.longest, asked.sums, watch)
                played.append(episodes.episodes)
                tester.fix(point)
                tester.play(make_policy, episodes, venue.game.seed, asked.behavior)

    try:  # each point in a game of its own, so that it repeats without the others
        for points in [[point] for point in grid] if venue.can_reopen(asked.source) else [grid]:
            play(points)
    except KeyboardInterrupt:
        log.warning("Stopped early. Only episodes that had ended count, which favours short ones.")
        is_whole = False
    if asked.against and is_whole:
        _require_contest(list(played[0]), asked.team)
    results, rows = _summaries(asked, grid, played, venue.game.seed)
    if asked.table:
        write_table(rows, asked.table)
    if film and film.episode and asked.video:
        write_film(film.frames, asked.video, _FRAME_RATE)
        which = f"{asked.pick} episode" + " of the one agent that is drawn" * film.has_missed_some
        log.info("%s shows the %s, which earned %.4g.", asked.video, which, film.episode.total)
    return results, is_whole


def judge(results: Results, asked: Evaluation, requirements: Sequence[Requirement]) -> None:
    """Give each result of the source's own the list `unmet`. Also refuses a sum that is unknown."""
    known = {name for result in results.values() for name in result.get("info", ())}
    if unknown := [name for name in asked.sums if name not in known]:
        hint = did_you_mean(unknown[0], sorted(known)) if known else "Put it in its info."
        raise TiltyardError(f"The game reported no '{unknown[0]}' to sum. {hint}")
    points: dict[str, list[dict[str, Any]]] = {}
    for name, result in results.items() if requirements else ():
        if asked.is_ours(name.removesuffix(label := _label(result.get("parameters", {})))):
            points.setdefault(label, []).append(result)
    for point, failures in zip(
        points.values(), unmet(requirements, [*points.values()]), strict=True
    ):
        for result, own in zip(point, failures, strict=True):
            result["unmet"] = own


def _summaries(
    asked: Evaluation,
    grid: Sequence[Mapping[str, float]],
    played: Sequence[Mapping[str, list[Episode]]],
    seed: int,
) -> tuple[Results, list[dict[str, Any]]]:
    results, rows = {}, list[dict[str, Any]]()
    for point, sides in zip(grid, played, strict=False):
        varied = {name: value for name, value in point.items() if len(asked.parameters[name]) > 1}
        for name, episodes in sides.items():
            summary = summarise(episodes, contest=bool(asked.against))
            results[name + _label(varied)] = summary | ({"parameters": varied} if varied else {})
            for row in rows_of(episodes, seed):
                stated = {f"parameter/{n}" if n in row else n: v for n, v in point.items()}
                rows.append({"behavior": name, **stated, **row})
    return results, rows


def _label(parameters: Mapping[str, float]) -> str:
    return "".join(f" {name}={value:.12g}" for name, value in parameters.items())


def _policies(asked: Evaluation, venue: Venue) -> PolicyMaker:
    home = venue.policy(asked.source, deterministic=asked.deterministic)
    away = venue.policy(asked.against, deterministic=asked.deterministic) if asked.against else home

    def make(name: str, spec: BehaviorSpec) -> Policy:
        return (home if asked.is_ours(name) else away)(name, spec)

    return make


def _require_contest(names: list[str], team: int) -> None:
    teams = sorted({split_name(name)[1] for name in names})
    if team not in teams or len(teams) < 2:
        raise TiltyardError(
            f"--against needs team {team} and another, but the game's teams are {teams}. "
            "Use a game with two teams, and name the first model's with --team."
        )
