"""Ratings of several players, from the games of every pair."""

import logging
import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from envs_api.errors import TiltyardError
from envs_api.steps import Array
from trainers.experiments.evaluation import EpisodeLog
from trainers.experiments.playtester import Venue
from trainers.experiments.summaries import summarise
from trainers.rollout.saved_actors import find_run
from trainers.settings.behavior import LONGEST_EPISODE

log = logging.getLogger(__name__)

_ELO = 400 / math.log(10)  # points for a factor of e in the odds
_NEWTON_STEPS = 50
_RESULTS = "wins", "draws", "losses"


def ladder(
    sources: Sequence[str],
    venue: Venue,
    episodes: int,
    *,
    deterministic: bool = False,
    longest: int = LONGEST_EPISODE,
) -> dict[str, dict[str, Any]]:
    """By source, the highest first. Each pair plays `episodes` from each seat."""
    if len(set(sources)) < max(len(sources), 2):
        raise TiltyardError("A ladder needs two players or more, each named once.")
    if episodes < 1:
        raise TiltyardError(f"episodes is {episodes}, and must be at least 1.")
    players = [venue.policy(source, deterministic=deterministic) for source in sources]
    counts = np.zeros((len(sources), len(sources), len(_RESULTS)), int)
    host = next((source for source in sources if find_run(source, venue.results)), sources[0])
    with venue.open(host) as tester:
        if len(seats := {team for _, team in tester.players}) < 2:
            raise TiltyardError("A ladder needs a game with two teams, and this has one.")
        for a, b in combinations(range(len(sources)), 2):
            own = tester.from_seats(
                seats,
                players[a],
                players[b],
                lambda: EpisodeLog(episodes, str, longest),
                venue.game.seed,
            )
            summary = summarise(own, contest=True)
            counts[a, b] = [summary[kind] for kind in _RESULTS]
            counts[b, a] = counts[a, b, ::-1]
            log.info(
                "%s against %s: %d wins, %d draws, %d losses.",
                sources[a],
                sources[b],
                *counts[a, b],
            )
    elos, margins = ratings(counts[..., 0] + counts[..., 1] / 2)

    def results(row: Array) -> dict[str, int]:
        return dict(zip(_RESULTS, row.tolist(), strict=True))

    return {
        sources[a]: {
            "rating": float(elos[a]),
            "ci95": float(margins[a]),
            **results(counts[a].sum(axis=0)),
            "against": {name: results(counts[a, b]) for b, name in enumerate(sources) if b != a},
        }
        for a in np.argsort(-elos, kind="stable")
    }


def ratings(points: Array) -> tuple[Array, Array]:
    """Bradley and Terry's, on Elo's scale and with a mean of 0, and half of their 95% intervals.

    `points[a, b]` is what a won from b. A draw is added for each pair, so that all are finite.
    """
    points = points + (1 - np.eye(len(points))) / 2
    games, strengths = points + points.T, np.zeros(len(points))
    for _ in range(_NEWTON_STEPS):
        chances = 1 / (1 + np.exp(strengths - strengths[:, None]))
        weights = games * chances * (1 - chances)
        covariance = np.linalg.pinv(np.diag(weights.sum(axis=1)) - weights, 1e-10, hermitian=True)
        strengths += (covariance @ (points - games * chances).sum(axis=1)).clip(-1, 1)
    return _ELO * (strengths - strengths.mean()), 1.96 * _ELO * np.sqrt(np.diag(covariance))
