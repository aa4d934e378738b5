"""`sweep.json`: all that a sweep knows, rewritten whole after every change."""

import json
import math
from enum import StrEnum
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import cattrs
from attrs import define, field

from envs_api.errors import TiltyardError
from envs_api.files import write_atomically
from trainers.settings.sweep import Objective
from trainers.storage.layout import SWEEP

FORMAT_VERSION = 1
#: Added to a last score, this ranks runs that missed the target below all that reached it.
MISSED = -1e12
_LESSON_PENALTY = 1e9


class State(StrEnum):
    RUNNING = "running"
    COMPLETE = "complete"
    PRUNED = "pruned"
    FAILED = "failed"


class Point(NamedTuple):
    step: int
    seconds: float
    score: float
    reached_target: bool
    lessons_left: int

    @property
    def merit(self) -> float:
        """Any score in a later lesson beats any in an earlier one."""
        return self.score - _LESSON_PENALTY * self.lessons_left


@define
class Trial:
    number: int
    parameters: dict[str, Any]  # a number for each range, and YAML text for each choice
    state: State = State.RUNNING
    value: float | None = None  # higher is better, so steps and seconds are negated
    curves: list[list[Point]] = field(factory=list)  # for each seed
    max_steps: int = 1  # of the behavior that is scored
    runs_done: int = 0  # seeds, or a population's rounds
    error: str | None = None
    donor: int | None = None  # the member whose checkpoint this one has yet to take
    history: list[dict[str, Any]] = field(factory=list)  # a member's parameters in earlier rounds

    @property
    def standing(self) -> float:
        """For ranking. A trial without a result comes last."""
        return self.value if self.state is State.COMPLETE and self.value is not None else -math.inf

    def run_name(self, seed: int = 0) -> str:
        return f"trial_{self.number:03}" + (f"_seed_{seed}" if seed else "")


def _seed_range(by_seed: list[float]) -> str:
    return f" ({min(by_seed):,.4g} to {max(by_seed):,.4g} by seed)" * (len(by_seed) > 1)


@define
class SweepState:
    sweep: dict[str, Any]  # the section that it was begun with
    objective: Objective
    base: dict[str, Any]  # and the other settings that its trials share
    initialize_from: str | None = None
    trials: list[Trial] = field(factory=list)
    rounds_done: int = 0

    @property
    def best(self) -> Trial | None:
        scored = [trial for trial in self.trials if trial.state is State.COMPLETE]
        return max(scored, key=lambda trial: trial.standing, default=None)

    def outcome(self, trial: Trial) -> str:
        if trial.state is not State.COMPLETE or trial.value is None:
            return trial.state.value
        if self.objective is Objective.REWARD:
            left = max(curve[-1].lessons_left for curve in trial.curves)
            score = fmean(ends := [curve[-1].score for curve in trial.curves])
            return f"score {score:.4g}{_seed_range(ends)}" + f", {left} lessons short" * bool(left)
        if trial.value < MISSED / (2 * len(trial.curves)):
            return "target missed"
        ends = [
            c[-1].step if self.objective is Objective.STEPS else c[-1].seconds for c in trial.curves
        ]
        return f"{-trial.value:,.6g} {self.objective}{_seed_range(ends)}"

    def save(self, folder: Path) -> None:
        content = {"version": FORMAT_VERSION, **cattrs.unstructure(self)}
        write_atomically(folder / SWEEP, json.dumps(content, indent=1).encode())

    @classmethod
    def load(cls, folder: Path) -> "SweepState":
        try:
            content = json.loads((path := folder / SWEEP).read_bytes())
            if content["version"] > FORMAT_VERSION:
                raise TiltyardError(f"{path} is from a newer Tiltyard. Upgrade Tiltyard.")
            return cattrs.structure(content, cls)
        except (ValueError, KeyError, TypeError, cattrs.BaseValidationError) as error:
            raise TiltyardError(
                f"{path} is damaged. Restore a copy, or start again with --force."
            ) from error
