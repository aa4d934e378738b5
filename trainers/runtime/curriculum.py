"""Environment parameters, and the lessons that change them."""

import logging
from collections import defaultdict, deque
from statistics import fmean
from typing import Any, NamedTuple

from envs_api.parameters import Sampler
from trainers.settings.parameters import CompletionCriteria, Lesson, Measure, ParameterSettings

log = logging.getLogger(__name__)

_SMOOTHING = 0.25


class Advance(NamedTuple):
    samplers: dict[str, Sampler]  # of the parameters that changed; the others keep their sequence
    reset: bool


class Curriculum:
    """Each parameter moves through its own lessons, on the results of the behavior they name."""

    def __init__(self, parameters: dict[str, ParameterSettings], seed: int) -> None:
        self._lessons = {name: parameter.curriculum for name, parameter in parameters.items()}
        self.lesson_numbers = dict.fromkeys(parameters, 0)
        self._smoothed = dict.fromkeys(parameters, 0.0)
        self._progress: dict[str, float] = defaultdict(float)
        self._samplers: dict[str, list[Sampler]] = defaultdict(list)
        windows: dict[str, int] = defaultdict(lambda: 1)
        for name, lessons in self._lessons.items():
            for lesson in lessons:
                value = lesson.value
                own_seed = seed if value.seed == -1 else value.seed
                seed += value.seed == -1
                self._samplers[name].append(Sampler(value.distribution, value.arguments, own_seed))
                if criteria := lesson.completion_criteria:
                    windows[criteria.behavior] = max(
                        windows[criteria.behavior], criteria.min_lesson_length
                    )
        self._returns: dict[str, deque[float]] = {
            b: deque(maxlen=size) for b, size in windows.items()
        }

    @property
    def behaviors(self) -> set[str]:
        """Those whose results count."""
        return set(self._returns)

    @property
    def lessons_left(self) -> int:
        return sum(len(self._lessons[name]) - 1 - n for name, n in self.lesson_numbers.items())

    @property
    def awaits_reward(self) -> bool:
        """Whether a present lesson will end only if the reward rises."""
        present = filter(None, map(self._criteria, self._lessons))
        return any(criteria.measure is Measure.REWARD for criteria in present)

    def samplers(self) -> dict[str, Sampler]:
        return {name: self._samplers[name][number] for name, number in self.lesson_numbers.items()}

    def announce(self, name: str) -> None:
        lesson = self._lesson(name)
        values = ", ".join(f"{value:g}" for value in lesson.value.arguments)
        log.info(
            "Parameter '%s' is in lesson '%s': %s %s.",
            name,
            lesson.name,
            lesson.value.distribution,
            values,
        )

    def observe(self, behavior: str, returns: list[float], progress: float) -> Advance | None:
        """Count a behavior's finished episodes, and move on every parameter that is ready."""
        if behavior not in self._returns:
            return None
        self._progress[behavior] = progress
        judged = {
            n: c for n in self._lessons if (c := self._criteria(n)) and c.behavior == behavior
        }
        window = self._returns[behavior]
        for episode_return in returns if judged else ():
            window.append(episode_return)
            for name in (n for n, c in judged.items() if len(window) >= c.min_lesson_length):
                self._smoothed[name] += (1 - _SMOOTHING) * (fmean(window) - self._smoothed[name])
        ready = [name for name in judged if self.obstacle(name) is None]
        if not ready:
            return None
        for name in ready:
            self.lesson_numbers[name] += 1
            self.announce(name)
        for window in self._returns.values():
            window.clear()
        changed = {name: sampler for name, sampler in self.samplers().items() if name in ready}
        return Advance(changed, any(judged[name].require_reset for name in ready))

    def obstacle(self, name: str) -> str | None:
        """What holds back this parameter's next lesson."""
        criteria = self._criteria(name)
        if criteria is None:
            return "this is the last lesson"
        if criteria.behavior not in self._progress:
            return f"'{criteria.behavior}' has not played yet"
        window = self._returns[criteria.behavior]
        needed = max(criteria.min_lesson_length, criteria.measure is Measure.REWARD)
        if len(window) < needed:
            return f"{len(window)} of {needed} episodes played"
        if criteria.measure is Measure.PROGRESS:
            measured = self._progress[criteria.behavior]
        else:
            measured = self._smoothed[name] if criteria.signal_smoothing else fmean(window)
        if measured > criteria.threshold:
            return None
        return f"{criteria.measure} is {measured:.3g}, and must pass {criteria.threshold:g}"

    def status_lines(self) -> list[str]:
        staged = (name for name, lessons in self._lessons.items() if len(lessons) > 1)
        return [
            f"{name}, lesson '{self._lesson(name).name}': {self.obstacle(name)}" for name in staged
        ]

    def state(self) -> dict[str, Any]:
        returns = {behavior: list(window) for behavior, window in self._returns.items()}
        return {
            "lessons": dict(self.lesson_numbers),
            "smoothed": dict(self._smoothed),
            "returns": returns,
        }

    def restore(self, state: dict[str, Any]) -> None:
        for name, lessons in self._lessons.items():
            stored = int(state.get("lessons", {}).get(name, 0))
            if stored >= len(lessons):
                log.warning(
                    "'%s' was in lesson %d, which is gone; it takes the last.", name, stored
                )
            self.lesson_numbers[name] = min(stored, len(lessons) - 1)
            self._smoothed[name] = state.get("smoothed", {}).get(name, 0.0)
        for behavior, window in self._returns.items():
            window.extend(state.get("returns", {}).get(behavior, ()))

    def _lesson(self, name: str) -> Lesson:
        return self._lessons[name][self.lesson_numbers[name]]

    def _criteria(self, name: str) -> CompletionCriteria | None:
        is_last = self.lesson_numbers[name] == len(self._lessons[name]) - 1
        return None if is_last else self._lesson(name).completion_criteria
