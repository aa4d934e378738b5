"""How well a behavior plays as it will be shipped: its scores, its best policy, and when to stop.

Training's own episodes give the scores wherever they are played as the exported model plays. Fresh
episodes with frozen weights give the rest, and settle whatever luck could have decided.
"""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from trainers.experience.scores import Score
from trainers.runtime.best_policy import BestPolicy
from trainers.runtime.curriculum import Curriculum
from trainers.runtime.earlier_policies import EarlierPolicies
from trainers.runtime.learner import Learner
from trainers.settings.behavior import StoppingSettings
from trainers.settings.hyperparameters import BCHyperparameters
from trainers.storage.checkpoints import Checkpoint

log = logging.getLogger(__name__)

_WINDOW_SHARE, _WINDOW_STEPS = 0.05, (1000, 25_000)  # of the run so far; the fewest and the most
_EVALUATION_SHARE = 0.1  # of training's steps, for the evaluations that were not asked for
_TARGET_SHARE = 0.5  # likewise, for those that may confirm the target, and so end the run
_COMPARISON_SHARE = 0.5  # likewise, after which an undecided comparison ends
_RECENT_SHARE = 0.25  # of the run. Episodes that ended before it say little of the last policy
_FEWEST_EPISODES, _MOST_AGENTS = 10, 100
# A frozen policy may never end an episode: times training's longest, and the fewest steps.
_CUT_OFF, _LEAST_CUT_OFF = 10, 1000
_OFFLINE_EVALUATIONS = 8

#: Plays a checkpoint for some episodes, each cut off at some length. Gives their returns, and the
#: steps that this took.
Game = Callable[[Checkpoint, int, int], tuple[list[float], int]]


class ScoreReport(NamedTuple):
    """What a sweep is told."""

    behavior: str
    step: int
    seconds: float  # since the run began or resumed
    score: float
    reached_target: bool
    lessons_left: int
    max_steps: int | None


class Evaluator:
    def __init__(
        self,
        learner: Learner,
        curriculum: Curriculum,
        on_score: Callable[[ScoreReport], None],
        stored: dict[str, Any],
        best: Checkpoint | None,
        earlier: Sequence[Checkpoint],
        *,
        has_game_changed: bool,
    ) -> None:
        """`stored` is from `state`, if it resumes."""
        self._learner, self._curriculum, self._on_score = learner, curriculum, on_score
        self._stopping = learner.settings.early_stopping or StoppingSettings()
        self.scores, self.best = learner.context.scores, BestPolicy(learner, best)
        self.best.is_confirmed = bool(best and stored.get("ships_best"))
        self.earlier = EarlierPolicies(() if has_game_changed else earlier)
        self.newest = Score(*stored["newest"]) if stored.get("newest") else None
        self._evaluated: Score | None = None  # the latest score of frozen weights
        self.reason_to_stop: str | None = None
        self._window: list[float] = []  # the returns that the next score is made of
        #: The step at which each of the last episodes ended, and its return.
        self._latest: deque[tuple[int, float]] = deque(maxlen=self._stopping.min_episodes)
        self._unreported: list[float] = []
        self.window_began = self._evaluated_at = learner.step
        self._longest = self._steps_played = 0
        self._has_new_window = self._claims_target = False
        self._has_reported = self._has_reached_target = False
        self._earlier_seconds = learner.progress.state.seconds
        self._evaluated_progress = learner.progress.at(learner.step)
        if has_game_changed:
            log.info(
                "%s: the game's settings have changed, so its scores start over.", learner.name
            )
            self.scores.start_over(learner.step)
            self.newest = None
        # Its own code may have changed too, so a best policy that is shipped must win again.
        self.best.is_stale = bool(best) and (has_game_changed or self.best.is_confirmed)
        if self.best.is_stale and not learner.settings.seeks_game_reward:
            self.best = BestPolicy(learner, None)

    def add_episode(self, earned: float, steps: int) -> None:
        self._window.append(earned)
        self._latest.append((self._learner.step, earned))
        self._unreported.append(earned)
        self._longest = max(self._longest, steps)

    def close_window(self, *, is_last: bool = False) -> None:
        """Take a score of training's episodes, if there have been enough since the last."""
        learner, step = self._learner, self._learner.step
        usual = min(max(_WINDOW_SHARE * step, _WINDOW_STEPS[0]), _WINDOW_STEPS[1])
        if not is_last and step - self.window_began < min(usual, learner.settings.summary_freq):
            return
        if len(self._window) < (
            1 if is_last and not self.scores.count else self._stopping.min_episodes
        ):
            return
        score, self._window, self.window_began = Score.of(self._window, step), [], step
        self._has_new_window = True
        if learner.snapshots:
            self._add(score._replace(mean=learner.snapshots.elo))
        elif learner.plays_as_exported:
            self._add(score)
            self.newest = score
            self.best.follow_training(score)
            self.best.is_confirmed &= self.best.is_stale or self.best.may_lead(score)

    def close(self) -> None:
        """Count the episodes that are left, as training ends."""
        self.close_window(is_last=True)
        self.summarise(self._learner.step, is_last=True)

    def summarise(self, step: int, *, is_last: bool = False) -> None:
        """Sweeps and the target go by all the episodes since the last summary that had enough."""
        learner = self._learner
        fewest = 1 if is_last and not self._has_reported else self._stopping.min_episodes
        if len(self._unreported) < fewest:
            return
        mean, self._unreported = fmean(self._unreported), []
        if learner.snapshots:
            self._report(step, learner.snapshots.elo, may_reach=True)
        elif learner.plays_as_exported:
            self._claims_target = self._reaches_target(mean)
            self._report(step, mean, may_reach=False)

    def start_over(self) -> None:
        """Scores from another game or lesson do not compare."""
        self.scores.start_over(self._learner.step)
        self.best, self.newest = BestPolicy(self._learner, None), None
        self.earlier = EarlierPolicies()
        self._window, self._unreported, self._claims_target = [], [], False
        self._latest.clear()

    @property
    def is_due(self) -> bool:
        """Whether to `evaluate` now, in the middle of training."""
        learner, since = self._learner, self._evaluated_at
        if self.is_offline:
            marks = self._evaluated_progress, learner.progress.at(learner.step)
            return len({int(_OFFLINE_EVALUATIONS * mark) for mark in marks}) > 1
        stated = learner.settings.evaluation
        if stated and learner.step // stated.interval > since // stated.interval:
            return True
        share = _TARGET_SHARE if self._claims_target else _EVALUATION_SHARE
        if self._steps_played > share * (learner.step - learner.first_step):
            return False
        is_unscored = not stated and bool(learner.snapshots or not learner.plays_as_exported)
        return self._claims_target or (
            self._has_new_window and (is_unscored or self._needs_comparing)
        )

    def is_due_at_the_end(self, agents: int, *, was_stopped: bool) -> bool:
        """The last updates have played no episode yet. They do if that is cheap, or may matter, as
        in a run that `was_stopped` before its learning rate had fallen.
        """
        learner, step = self._learner, self._learner.step
        may_be_behind = bool(self.newest and self.best.may_lead(self.newest))
        may_be_behind |= self.best.is_stale
        may_be_behind &= learner.settings.seeks_game_reward
        if step == self._evaluated_at:
            return step > learner.first_step and may_be_behind and not self.best.is_confirmed
        if learner.settings.evaluation or self.is_offline or self._claims_target:
            return True
        is_outdated = self._latest and self._latest[0][0] < (1 - _RECENT_SHARE) * step
        affordable = step * (1 if is_outdated else _EVALUATION_SHARE)
        is_cheap = self._episodes(agents) * self._longest <= affordable
        may_matter = was_stopped or may_be_behind or not learner.plays_as_exported
        return bool(self._longest) and (is_cheap or may_matter)

    def evaluate(self, game: Game, agents: int, *, is_last: bool = False) -> Score:
        """Score the newest policy on fresh episodes, and the best beside it if there is cause."""
        learner, began_at = self._learner, self._steps_played
        self._evaluated_at, self._has_new_window, self._claims_target = learner.step, False, False

        self._evaluated_progress = learner.progress.at(learner.step)

        def play(checkpoint: Checkpoint, episodes: int) -> list[float]:
            returns, steps = game(checkpoint, episodes, self._cut_off)
            self._steps_played += steps
            return returns

        def may_go_on() -> bool:
            return self._steps_played - began_at < _COMPARISON_SHARE * learner.step

        recorded, episodes = self.best.score, self._episodes(agents)
        is_compared = is_last or self._needs_comparing or learner.snapshots
        if is_compared and learner.settings.seeks_game_reward:
            score = self.best.compare(play, episodes, may_go_on)
        else:
            score = Score.of(play(checkpoint := learner.checkpoint(), episodes), learner.step)
            self.best.offer(checkpoint, score)
            self.best.is_confirmed &= self.best.may_lead(score)
        self.newest = self._evaluated = score
        if not learner.snapshots:
            if self.best.has_collapsed(recorded, self.best.score):
                log.info(
                    "%s: its best policy no longer earns %s, as if the game had changed, so scores "
                    "start over.",
                    *(learner.name, recorded),
                )
                self.scores.start_over(learner.step)
            self._add(score)
            if not learner.plays_as_exported or self._reaches_target(score.mean):
                self._report(learner.step, score.mean, may_reach=True)
        return score

    def conclude(self) -> None:
        """Unless the best policy is clearly ahead, the newest is the best."""
        learner, best = self._learner, self.best
        if best.is_stale:  # it has had no game to win in again
            best.is_confirmed &= not (self.is_offline and learner.step > learner.first_step)
        elif self.newest and not best.is_ahead(self.newest):
            # The last episodes say more of the newest policy than an old score does.
            is_outdated = self._window and self.newest.step < learner.step and not learner.snapshots
            if is_outdated and learner.plays_as_exported:
                self.newest = Score.of([earned for _, earned in self._latest], learner.step)
            best.replace(learner.checkpoint(), self.newest)

    @property
    def is_offline(self) -> bool:
        return isinstance(self._learner.settings.hyperparameters, BCHyperparameters)

    @property
    def shipped(self) -> Score | None:
        """The score of `<Behavior>.onnx`."""
        if self._learner.snapshots:
            return self.scores.latest
        return self.best.score if self.best.is_confirmed else self.newest

    @property
    def collapse(self) -> tuple[Score, Score] | None:
        """The best policy's score and the newest's, once fresh episodes have shown one."""
        best, newest = self.best.score, self.newest
        has_collapsed = self.best.is_confirmed and self.best.has_collapsed(best, newest)
        return (best, newest) if has_collapsed and best and newest else None

    def state(self) -> dict[str, Any]:
        return {"ships_best": self.best.is_confirmed, "newest": self.newest, "score": self.shipped}

    def say_outcome(self) -> None:
        name, best, newest = self._learner.name, self.best.score, self.newest
        rival = " against the newest" * bool(self._learner.snapshots)
        if (
            best
            and newest
            and self.best.is_ahead(newest)
            and self._learner.settings.seeks_game_reward
        ):
            fall = "has collapsed" if self.best.has_collapsed(best, newest) else "has fallen behind"
            where = (
                f"{name}.onnx and the run's id give the best, and --resume goes on from the newest"
            )
            if not self.best.is_confirmed:
                where = f"It has not played fresh episodes, so only {name}-best.onnx has it"
            log.info(
                "%s: the newest policy %s. It earns %s, and the best, of step %d, earns %s%s. %s.",
                *(name, fall, newest, best.step, best, rival, where),
            )
        elif newest and not rival:
            when = " while it trained" * (newest is not self._evaluated)
            log.info(
                "%s: its score is %s, over %d episodes%s.", name, newest, newest.episodes, when
            )
        target, score = self._stopping.target_reward, self.shipped
        is_met = self._has_reached_target or (score and self._reaches_target(score.mean))
        if target is not None and not is_met:
            why = f"its score is {score.mean:.4g}" if score else "it has no score yet"
            why += ", before the last lesson" * bool(self._curriculum.lessons_left)
            log.warning("%s has not reached its target_reward of %g: %s.", name, target, why)

    @property
    def _needs_comparing(self) -> bool:
        has_fallen = self.best.has_collapsed(self.best.score, self.newest)
        is_open = has_fallen and not self.best.is_confirmed
        return self._learner.settings.seeks_game_reward and (self.best.is_stale or is_open)

    def _episodes(self, agents: int) -> int:
        """In one evaluation. Every agent plays one anyway."""
        tuning, stated = self._learner.settings.hyperparameters, self._learner.settings.evaluation
        if isinstance(tuning, BCHyperparameters):
            return tuning.audition_episodes
        usual = max(self._stopping.min_episodes, _FEWEST_EPISODES, min(agents, _MOST_AGENTS))
        return stated.episodes if stated else usual

    @property
    def _cut_off(self) -> int:
        stated, algorithm = self._learner.settings.evaluation, self._learner.algorithm
        longest = getattr(algorithm, "longest_episode", self._longest)
        if stated:  # never short of training's episodes, whose scores must compare
            return max(stated.longest_episode, longest)
        return max(_CUT_OFF * longest, _LEAST_CUT_OFF)

    def _reaches_target(self, mean: float) -> bool:
        target = self._stopping.target_reward
        return target is not None and mean >= target and not self._curriculum.lessons_left

    def _add(self, score: Score) -> None:
        self.scores.add(score, self._stopping)
        self.earlier.offer(score, partial(self._learner.checkpoint, as_playing=True))
        if (patience := self._stopping.patience) and score.step - self.scores.gained_at >= patience:
            self.reason_to_stop = self.scores.describe_stall()

    def _report(self, step: int, mean: float, *, may_reach: bool) -> None:
        learner, self._has_reported = self._learner, True
        if reached := may_reach and self._reaches_target(mean):
            self.reason_to_stop = f"its score of {mean:.3f} has reached the target"
            self._has_reached_target = True
        facts = reached, self._curriculum.lessons_left, learner.settings.max_steps
        seconds = learner.progress.state.seconds - self._earlier_seconds
        self._on_score(ScoreReport(learner.name, step, seconds, mean, *facts))
