"""Mean returns with their uncertainty, and how they have moved over a run."""

import math
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from attrs import define

from trainers.settings.behavior import StoppingSettings

#: In standard errors, a difference that chance does not explain: between two scores of fresh
#: episodes, and where one was picked from many, which chance alone spreads over about five.
SIGNIFICANT, SIGNIFICANT_AMONG_MANY = 3, 6
_PLATEAU_GAIN = 0.02  # of the rise so far


class Score(NamedTuple):
    """The mean return of some episodes, the group's reward included. In self-play, the ELO."""

    step: int
    mean: float
    error: float  # the mean's standard error
    episodes: int

    @classmethod
    def of(cls, returns: Sequence[float], step: int) -> "Score":
        spread = stdev(returns) if returns[1:] else 0.0
        return cls(step, fmean(returns), spread / math.sqrt(len(returns)), len(returns))

    def is_above(self, other: "Score", errors: float) -> bool:
        return self.mean - other.mean > errors * math.hypot(self.error, other.error) + 1e-9

    def __str__(self) -> str:
        return f"{self.mean:.4g} ± {2 * self.error:.2g}"


@define
class ScoreHistory:
    """The scores since the game or the lesson last changed. The evaluator alone writes to it."""

    began_untrained: bool = True  # or else a score that does not rise may simply be the best
    first_step: int = 0
    count: int = 0
    latest: Score | None = None
    lowest: Score | None = None
    interval: int = 0  # steps between the last two
    has_risen: bool = False
    last_gain: Score | None = None
    least_gain: float = 0.0  # by which a score must pass `last_gain` to be one

    def add(self, score: Score, settings: StoppingSettings) -> None:
        self.interval = score.step - (self.latest.step if self.latest else self.first_step)
        self.latest, self.count = score, self.count + 1
        self.last_gain = self.last_gain or score
        if not self.lowest or score.mean < self.lowest.mean:
            self.lowest = score
            if settings.plateau and not self.has_risen:  # many runs dip first, and rise from there
                self.last_gain = score._replace(step=self.last_gain.step)
        self.has_risen |= score.is_above(self.lowest, SIGNIFICANT_AMONG_MANY)
        rise = (self.last_gain.mean - self.lowest.mean) * settings.plateau
        self.least_gain = max(settings.min_improvement, _PLATEAU_GAIN * rise)
        if score.mean > self.last_gain.mean + self.least_gain:
            self.last_gain = score

    def start_over(self, step: int) -> None:
        self.began_untrained, self.first_step, self.has_risen = False, step, False
        self.latest = self.lowest = self.last_gain = None
        self.count = self.interval = 0

    @property
    def gained_at(self) -> int:
        return self.last_gain.step if self.last_gain else self.first_step

    def describe_stall(self) -> str:
        assert self.last_gain
        margin = f" by more than {self.least_gain:.2g}" if self.least_gain else ""
        return f"its score has not improved since step {self.gained_at}{margin}"
