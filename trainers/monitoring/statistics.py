"""One behavior's statistics over a summary period, under ML-Agents' tags."""

import math
import re
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

import numpy as np

from envs_api.pool import Aggregation
from trainers.algorithms.bc import VALIDATION_LOSS

REWARD = "Environment/Cumulative Reward"
GROUP_REWARD = "Environment/Group Cumulative Reward"
EXPLORING_REWARD = "Environment/Exploring Cumulative Reward"
EPISODE_LENGTH = "Environment/Episode Length"
ELO = "Self-play/ELO"
EVALUATION_REWARD = "Evaluation/Mean Reward"
SPEED = "Performance/Steps Per Second"
EXPLORING = "Exploring/"  # before the tags of what the game says of exploring episodes
SUCCESS = re.compile(r"(^|/)(is_?)?success(es|[ _]?rate)?$", re.IGNORECASE)


def is_success_rate(tag: str) -> bool:
    return bool(SUCCESS.search(tag)) and not tag.startswith(EXPLORING)


class Summary(NamedTuple):
    """One behavior's statistics, every `summary_freq` steps."""

    behavior: str
    step: int
    seconds: float
    reward: float | None  # the mean of the episodes that have ended since the last
    statistics: dict[str, float]  # by their tags in TensorBoard


class Period:
    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)
        self._aggregations: dict[str, Aggregation] = {}

    def add(self, tag: str, value: float, aggregation: Aggregation = Aggregation.AVERAGE) -> None:
        if math.isfinite(value):
            self._values[tag].append(value)
            self._aggregations[tag] = aggregation

    def scalars(self) -> dict[str, float]:
        return {tag: self._summarise(tag) for tag in self._values}

    def histograms(self) -> dict[str, list[float]]:
        tags = (tag for tag, kind in self._aggregations.items() if kind is Aggregation.HISTOGRAM)
        return {f"{tag}_hist": self._values[tag] for tag in tags}

    def console_line(
        self, behavior: str, step: int, seconds: float, scalars: dict[str, float], *, training: bool
    ) -> str:
        """As ML-Agents prints it, since users' scripts parse this. Ours goes at the end."""
        parts = [behavior, f"Step: {step}", f"Time Elapsed: {seconds:.3f} s"]
        if rewards := self._values.get(REWARD):
            parts.append(f"Mean Reward: {fmean(rewards):.3f}")
            if GROUP_REWARD in self._values:
                parts.append(f"Mean Group Reward: {scalars[GROUP_REWARD]:.3f}")
            else:
                parts.append(f"Std of Reward: {np.std(rewards):.3f}")
        elif EXPLORING_REWARD in scalars:
            parts.append("Only exploring episodes were completed since last summary")
        elif VALIDATION_LOSS in scalars:
            parts.append(f"Validation Loss: {scalars[VALIDATION_LOSS]:.5f}")
        else:
            parts.append("No episode was completed since last summary")
        parts.append("Training" if training else "Not Training")
        if ELO in self._values:
            parts.append(f"ELO: {scalars[ELO]:.3f}")
        rates = (t for t, how in self._aggregations.items() if how is not Aggregation.SUM)
        if success := next(filter(is_success_rate, rates), None):
            parts.append(f"Success Rate: {scalars[success]:.3f}")
        return ". ".join(parts) + "."

    def _summarise(self, tag: str) -> float:
        values, aggregation = self._values[tag], self._aggregations[tag]
        if aggregation is Aggregation.MOST_RECENT:
            return values[-1]
        return math.fsum(values) if aggregation is Aggregation.SUM else fmean(values)
