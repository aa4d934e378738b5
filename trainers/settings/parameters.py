"""`environment_parameters`. Every form is held as a curriculum of samplers."""

from enum import StrEnum
from typing import ClassVar

from attrs import frozen

from envs_api.parameters import Distribution
from trainers.settings.fields import REQUIRED, InvalidError, Lenient, setting

_FLOAT32 = 3.4e38  # parameters travel as 32-bit floats


def _number(default: float, help: str) -> float:
    return setting(default, help, minimum=-_FLOAT32, maximum=_FLOAT32)  # type: ignore[no-any-return]


@frozen
class SamplerSettings:
    distribution: ClassVar[Distribution]
    seed: int = setting(-1, "-1 derives it from the run's seed.", minimum=-1, maximum=2**31 - 1)

    @property
    def arguments(self) -> tuple[float, ...]:
        raise NotImplementedError


@frozen
class ConstantSettings(SamplerSettings):
    distribution = Distribution.CONSTANT
    value: float = _number(0.0, "The value.")

    @property
    def arguments(self) -> tuple[float, ...]:
        return (self.value,)


@frozen
class UniformSettings(SamplerSettings):
    distribution = Distribution.UNIFORM
    min_value: float = _number(0.0, "The lower end.")
    max_value: float = _number(1.0, "The upper end.")

    def __attrs_post_init__(self) -> None:
        if self.min_value > self.max_value:
            raise InvalidError("min_value", "is above max_value. Swap them.")

    @property
    def arguments(self) -> tuple[float, ...]:
        return self.min_value, self.max_value


@frozen
class GaussianSettings(SamplerSettings):
    distribution = Distribution.GAUSSIAN
    mean: float = _number(1.0, "The mean.")
    st_dev: float = setting(1.0, "The standard deviation.", minimum=0, maximum=_FLOAT32)

    @property
    def arguments(self) -> tuple[float, ...]:
        return self.mean, self.st_dev


@frozen
class MultiRangeSettings(SamplerSettings):
    distribution = Distribution.MULTI_RANGE
    intervals: tuple[tuple[float, ...], ...] = setting(
        ((0.0, 1.0),), "[low, high] pairs, each chosen in proportion to its length."
    )

    def __attrs_post_init__(self) -> None:
        for pair in self.intervals:
            if len(pair) != 2 or not -_FLOAT32 <= pair[0] <= pair[1] <= _FLOAT32:
                raise InvalidError("intervals", f"has {list(pair)}, which is not [low, high].")

    @property
    def arguments(self) -> tuple[float, ...]:
        return tuple(end for pair in self.intervals for end in pair)


SAMPLER_SETTINGS: dict[str, type[SamplerSettings]] = {
    kind.distribution.value: kind
    for kind in (ConstantSettings, UniformSettings, GaussianSettings, MultiRangeSettings)
}


class Measure(StrEnum):
    REWARD = "reward"
    PROGRESS = "progress"


@frozen
class CompletionCriteria(Lenient):
    behavior: str = setting(REQUIRED, "Whose results count.")
    measure: Measure = setting(Measure.REWARD, "Mean reward, or the share of the run that is done.")
    min_lesson_length: int = setting(0, "Episodes needed first.", minimum=0)
    signal_smoothing: bool = setting(True, "Smooth the mean reward over episodes.")
    threshold: float = setting(0.0, "The lesson ends when the measure is above this.")
    require_reset: bool = setting(False, "Reset the game on leaving this lesson.")

    def __attrs_post_init__(self) -> None:
        if self.measure is Measure.PROGRESS and not 0 <= self.threshold <= 1:
            raise InvalidError("threshold", "must be from 0 to 1 when the measure is progress.")


@frozen
class Lesson:
    value: SamplerSettings = setting(REQUIRED, "A number, or a sampler.")
    name: str = setting(REQUIRED, "For the log.")
    completion_criteria: CompletionCriteria | None = setting(None, "Needed on all but the last.")


@frozen
class ParameterSettings:
    curriculum: tuple[Lesson, ...] = setting(REQUIRED, "The lessons, in order.")

    def __attrs_post_init__(self) -> None:
        for lesson in self.curriculum[:-1]:
            if lesson.completion_criteria is None:
                raise InvalidError(
                    "curriculum", f"can never leave '{lesson.name}'. Give it completion_criteria."
                )
