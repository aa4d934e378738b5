"""How well a behavior is doing, and whether to stop early."""

import math
import time
from statistics import fmean
from typing import NamedTuple

from trainers.settings.behavior import StoppingSettings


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
        self.returns = []
        if value > self.record[0] + settings.min_improvement:
            self.record = value, step
        if reached:
            self._verdict = f"its score of {value:.3f} has reached the target"
        elif settings.patience and step - self.record[1] >= settings.patience:
            self._verdict = f"its score has not improved since step {self.record[1]}"
        return score

    def reason_to_stop(self) -> str | None:
        minutes = self._settings.max_minutes
        if minutes is not None and time.monotonic() - self._started > 60 * minutes:
            return f"its {minutes:g} minutes are up"
        return self._verdict
