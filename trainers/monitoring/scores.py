"""How well a behavior is doing, and whether to stop early."""

import math
import time
from statistics import fmean, pstdev
from typing import NamedTuple

from trainers.settings.behavior import StoppingSettings

_PLATEAU_STEPS = 30_000  # the shortest, once the score has risen. Before that, ten times as many
_PLATEAU_GAIN = 0.02  # of the rise so far
_CLEAR_RISE = 8  # standard errors. Chance alone spreads many scores over about five


class Score(NamedTuple):
    """The mean episode reward, the group's included, since the last score. In self-play, ELO."""

    behavior: str
    step: int
    seconds: float  # since the behavior first appeared in this process
    value: float
    reached_target: bool
    lessons_left: int


class Scorer:
    def __init__(self, behavior: str, settings: StoppingSettings | None, step: int) -> None:
        self._behavior, self._settings = behavior, settings or StoppingSettings()
        self._started = time.monotonic()
        self.lessons_left = 0  # the target counts only in the last
        self._verdict: str | None = None
        self.start_over(step)

    def start_over(self, step: int) -> None:
        self.returns: list[float] = []
        self.record = -math.inf, step  # the last score that counted as a gain, and its step
        self.lowest, self._first_step = math.inf, step
        self._plateau_at: int | None = None
        self._has_risen = False

    def take(self, step: int, elo: float | None, *, last_chance: bool = False) -> Score | None:
        """A new score, if enough episodes have ended."""
        fewest = 1 if last_chance and self.record[0] == -math.inf else self._settings.min_episodes
        if len(self.returns) < fewest:
            return None
        value, settings = fmean(self.returns) if elo is None else elo, self._settings
        target = settings.target_reward
        reached = not self.lessons_left and target is not None and value >= target
        seconds = time.monotonic() - self._started
        score = Score(self._behavior, step, seconds, value, reached, self.lessons_left)
        noise, self.returns = pstdev(self.returns) / math.sqrt(len(self.returns)), []
        if value < self.lowest and settings.plateau and not self._has_risen:
            self.record = value, self.record[1]  # many runs dip first, and rise from there
        self.lowest = min(self.lowest, value)
        self._has_risen |= value - self.lowest > _CLEAR_RISE * noise and not self.lessons_left
        rise = max(self.record[0] - self.lowest, 0) * settings.plateau
        if value > self.record[0] + max(settings.min_improvement, _PLATEAU_GAIN * rise):
            self.record = value, step
        if reached:
            self._verdict = f"its score of {value:.3f} has reached the target"
        elif settings.patience and step - self.record[1] >= settings.patience:
            self._verdict = f"its score has not improved since step {self.record[1]}"
        elif settings.plateau and not self._plateau_at:
            least = _PLATEAU_STEPS * (1 if self._has_risen else 10)
            wait = max(least, (self.record[1] - self._first_step) // 2)
            self._plateau_at = step if step - self.record[1] >= wait else None
        return score

    def cooled(self, step: int) -> float:
        """How far the learning rate has fallen towards a coming stop, from 0 to 1."""
        share, minutes, cooled = self._settings.cooldown, self._settings.max_minutes, 0.0
        if self._plateau_at:
            if step >= (1 + share) * self._plateau_at:
                self._verdict = f"its score has stopped rising since step {self.record[1]}"
            cooled = (step / self._plateau_at - 1) / share if share else 0.0
        if minutes and share:
            cooled = max(
                cooled, 1 + ((time.monotonic() - self._started) / (60 * minutes) - 1) / share
            )
        return min(cooled, 1.0)

    def reason_to_stop(self) -> str | None:
        minutes = self._settings.max_minutes
        if minutes is not None and time.monotonic() - self._started > 60 * minutes:
            return f"its {minutes:g} minutes are up"
        return self._verdict
