"""The `sweep` section, which `tiltyard sweep` reads and `learn` ignores."""

from enum import StrEnum
from typing import Any

from attrs import frozen

from trainers.settings.fields import REQUIRED, InvalidError, setting, settings_of


class Method(StrEnum):
    TPE = "tpe"
    RANDOM = "random"
    GRID = "grid"
    PBT = "pbt"


class Objective(StrEnum):
    REWARD = "reward"
    STEPS = "steps"
    SECONDS = "seconds"


@frozen
class Range:
    choice: tuple[Any, ...] | None = setting(None, "One of these values.", ours=True)
    uniform: tuple[float, ...] | None = setting(None, "`[low, high]`.", ours=True)
    log_uniform: tuple[float, ...] | None = setting(
        None, "The same, on a log scale.", minimum=1e-300, ours=True
    )
    int_uniform: tuple[int, ...] | None = setting(None, "The same, in whole numbers.", ours=True)

    def __attrs_post_init__(self) -> None:
        stated = [name for name in settings_of(Range) if getattr(self, name)]
        if len(stated) != 1:
            raise ValueError(f"needs exactly one of {', '.join(settings_of(Range))}.")
        if not self.choice and (len(self.bounds) != 2 or self.bounds[0] >= self.bounds[1]):
            raise InvalidError(stated[0], "must be [low, high], with low below high.")

    @property
    def bounds(self) -> tuple[float, ...]:
        return self.uniform or self.log_uniform or self.int_uniform or ()


@frozen
class SweepSettings:
    parameters: dict[str, Range] = setting(REQUIRED, "A range for each dotted key, as in `--set`.")
    method: Method = setting(Method.TPE, "How settings are chosen. `pbt` trains a population.")
    trials: int | None = setting(
        None, "How many to run. Null is 20, the whole grid, or a population of 8.", minimum=1
    )
    seeds: int = setting(1, "Runs in each trial, whose results are averaged.", minimum=1)
    parallel: int = setting(1, "Trials to run at once.", minimum=1)
    prune: bool = setting(True, "Stop trials that fall well behind. Not for `pbt`.")
    objective: Objective = setting(
        Objective.REWARD,
        "The highest last score, or the fewest steps or seconds to `early_stopping.target_reward`.",
    )
    behavior: str | None = setting(None, "The one to score, if the game has several.")
    rounds: int = setting(
        10, "For `pbt`: equal parts of `max_steps`, ranked after each.", minimum=1
    )

    def __attrs_post_init__(self) -> None:
        if not self.parameters:
            raise InvalidError("parameters", "is empty. Give at least one setting a range.")
        if self.method is Method.GRID and any(
            span.uniform or span.log_uniform for span in self.parameters.values()
        ):
            raise InvalidError("method", "is grid, so every range must be a choice or int_uniform.")
        if self.method is Method.PBT and (self.seeds > 1 or self.objective is not Objective.REWARD):
            raise InvalidError(
                "method", "is pbt, which ranks single runs by reward. Remove seeds and objective."
            )
