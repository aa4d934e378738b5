"""One behavior's summaries: on the console, and for its loggers."""

import logging
import time
from collections import deque
from collections.abc import Callable
from math import isnan
from statistics import fmean
from typing import NamedTuple

import numpy as np

from envs_api.pool import Aggregation
from envs_api.steps import Array
from trainers.engine.context import Context
from trainers.experience import keys
from trainers.experience.trajectory import EpisodeTotals, Trajectories
from trainers.monitoring import statistics
from trainers.monitoring.loggers import Loggers
from trainers.monitoring.statistics import Period, Summary

log = logging.getLogger(__name__)

_RECENT_EPISODES = 100


class Episode(NamedTuple):
    reward: float
    group_reward: float
    steps: float
    exploring_steps: float


class Reporter:
    def __init__(
        self,
        name: str,
        context: Context,
        loggers: Loggers | None,
        run_statistics: Callable[[], dict[str, float]],
    ) -> None:
        self._name, self._metrics = name, context.metrics
        self.loggers, self._run_statistics = loggers, run_statistics
        self.period, self._totals = Period(), EpisodeTotals()
        self._recent_rewards: deque[float] = deque(maxlen=_RECENT_EPISODES)
        self._going_on: set[int] = set()  # agents whose game has outlasted an ending
        self._started = time.monotonic()
        self._last_summary = context.progress.state.step, self._started

    @property
    def recent_reward(self) -> float | None:
        return fmean(self._recent_rewards) if self._recent_rewards else None

    def episodes_in(self, trajectories: Trajectories) -> list[Episode | None]:
        """For each trajectory, the episode that it ends: the game's own, if wrappers change it."""
        rows = trajectories.rows
        columns = [rows[keys.REWARD], rows[keys.GROUP_REWARD], trajectories.is_step]
        columns.append(rows.columns.get(keys.EXPLORING, np.zeros(len(rows))))
        self._metrics.add_values("Policy/Entropy", rows[keys.ENTROPY][trajectories.is_step])
        sums = trajectories.sums(np.array(columns).T)
        if keys.SCORE not in rows:
            totals = self._totals.add(trajectories.outline(), sums)
            return [None if each is None else Episode(*each.tolist()) for each in totals]
        scores, outline = trajectories.at_end(keys.SCORE).tolist(), []
        for (agent, first, ended), score in zip(trajectories.outline(), scores, strict=True):
            outline.append(
                (agent, first and agent not in self._going_on, ended and not isnan(score))
            )
            if ended:
                (self._going_on.add if isnan(score) else self._going_on.discard)(agent)
        pairs = zip(self._totals.add(outline, sums), scores, strict=True)
        return [
            None if each is None else Episode(score, *each[1:].tolist()) for each, score in pairs
        ]

    def add_episode(self, episode: Episode, *, in_group: bool) -> None:
        self._recent_rewards.append(episode.reward)
        self.period.add(statistics.REWARD, episode.reward, Aggregation.HISTOGRAM)
        self.period.add(statistics.EPISODE_LENGTH, episode.steps)
        if in_group:
            self.period.add(statistics.GROUP_REWARD, episode.group_reward, Aggregation.HISTOGRAM)

    def summarise(self, step: int, pictures: dict[str, Array], *, training: bool) -> Summary:
        period, self.period = self.period, Period()
        scalars = period.scalars() | self._metrics.take_means() | self._run_statistics()
        seconds = (now := time.monotonic()) - self._started
        (earlier_step, earlier), self._last_summary = self._last_summary, (step, now)
        scalars[statistics.SPEED] = (step - earlier_step) / max(now - earlier, 1e-6)
        log.info("%s", period.console_line(self._name, step, seconds, scalars, training=training))
        if self.loggers:
            self.loggers.events.attach(period.histograms(), pictures)
            self.loggers.write(step, scalars)
        return Summary(self._name, step, seconds, scalars.get(statistics.REWARD), scalars)
