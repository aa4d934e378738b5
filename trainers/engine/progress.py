"""How far a run has come, from 0 to 1. Every schedule, curriculum and fading term reads this."""

import time

from attrs import define

from trainers.experience.scores import ScoreHistory
from trainers.settings.behavior import BehaviorSettings, StoppingSettings

_PLATEAU_STEPS = 30_000  # the shortest, once the score has risen. Before that, ten times as many
_PLATEAU_SCORES = 3  # the fewest


@define
class ProgressState:
    step: int = 0
    updates: int = 0
    seconds: float = 0.0  # of training, over all resumes
    minutes_began: float = 0.0  # the `seconds` from which `max_minutes` counts
    reached: float = 0.0  # by the clock or the plateau
    plateau_step: int | None = None
    plateau_reason: str = ""
    stopped_early: bool = False


class Progress:
    """It follows whichever limit will end the run first: its steps, its minutes or a plateau."""

    def __init__(self, settings: BehaviorSettings, state: ProgressState) -> None:
        self.state, self._max_steps = state, settings.max_steps
        self._stopping = settings.early_stopping or StoppingSettings()
        self._clock: float | None = None

    def at(self, step: int) -> float:
        if self._max_steps is None:
            return self.state.reached
        return max(step / self._max_steps, self.state.reached) if step < self._max_steps else 1.0

    def cooled(self, step: int) -> float:
        """How much of the `cooldown` has passed."""
        share = self._stopping.cooldown
        return max(1 - (1 - self.at(step)) / share, 0) if share else 0.0

    def follow(self, scores: ScoreHistory, *, awaits_reward: bool) -> str | None:
        """Read the clock and the scores. Returns why training must end, if it must.

        While a lesson `awaits_reward`, a plateau takes as long as if the score had never risen.
        """
        state, minutes, now = self.state, self._stopping.max_minutes, time.monotonic()
        state.seconds, self._clock = state.seconds + now - (self._clock or now), now
        if minutes is not None:
            end = state.minutes_began + 60 * minutes
            state.reached = max(state.reached, min(state.seconds / end, 1) if end else 1)
            if state.seconds >= end:
                return f"its {minutes:g} minutes are up"
        if self._stopping.plateau:
            towards = self._towards_plateau(scores, scores.has_risen and not awaits_reward)
            state.reached = max(state.reached, min(towards, 1))
            if towards >= 1 and state.plateau_step:
                return state.plateau_reason
        return None

    def renew(self) -> None:
        """For a run that goes on past its end, or under another budget."""
        self.state.reached, self.state.plateau_step, self.state.stopped_early = 0.0, None, False
        self.state.minutes_began = self.state.seconds

    def _towards_plateau(self, scores: ScoreHistory, has_risen: bool) -> float:
        """Until there is one, the share of the steps that the run would take with no more gain."""
        state, cooldown = self.state, self._stopping.cooldown
        if not state.plateau_step:
            least = max(
                _PLATEAU_STEPS * (1 if has_risen else 10), _PLATEAU_SCORES * scores.interval
            )
            due = scores.gained_at + max(least, (scores.gained_at - scores.first_step) // 2)
            if not scores.latest or scores.latest.step < due:
                return (1 - cooldown) * min(state.step / due, 1)
            state.plateau_step = state.step
            state.plateau_reason = f"as of step {state.step}, {scores.describe_stall()}"
            state.plateau_reason += ", and its learning rate has since fallen to 0" * bool(cooldown)
        return state.step / state.plateau_step - cooldown
