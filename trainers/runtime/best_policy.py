"""The best checkpoint of a run, and whether it plays better than the newest.

The highest of many scores is partly luck. So scores only choose a candidate, which takes the newest
policy's place only by beating it on fresh episodes.
"""

import math
from collections.abc import Callable

from trainers.experience.scores import SIGNIFICANT, SIGNIFICANT_AMONG_MANY, Score
from trainers.runtime.learner import Learner
from trainers.storage.checkpoints import Checkpoint

#: Gives the returns of at least this many fresh episodes, played as the checkpoint's model would.
Play = Callable[[Checkpoint, int], list[float]]

#: Shares of the run's rise: a lead too small to count, and a loss that is a collapse.
_NEGLIGIBLE, _COLLAPSE = 0.05, 0.5
_ROUNDS = 4  # of a comparison, which doubles its episodes until it is decided
_FEWEST_EPISODES = 5  # whose spread means anything


class BestPolicy:
    def __init__(self, learner: Learner, stored: Checkpoint | None) -> None:
        self._learner, self.checkpoint = learner, stored
        self.score = Score(*stored.state["score"]) if stored else None
        self.is_confirmed = False  # it has beaten the newest policy, which has not caught up since
        self.is_stale = False  # its score may be of another game, until it has played again
        self._awaiting: tuple[Checkpoint, Score | None] | None = None
        if not learner.context.scores.began_untrained:
            self._awaiting = learner.checkpoint(), None

    def follow_training(self, score: Score) -> None:
        """Many updates lie behind a score of training's episodes, and the last may have ruined the
        policy. So the weights between two such scores stand for the mean of both.
        """
        if self._awaiting:
            checkpoint, before = self._awaiting[0], self._awaiting[1] or score
            mean, error = (before.mean + score.mean) / 2, math.hypot(before.error, score.error) / 2
            self.offer(checkpoint, Score(checkpoint.state["step"], mean, error, score.episodes))
        self._awaiting = self._learner.checkpoint(as_playing=True), score

    def offer(self, checkpoint: Checkpoint, score: Score) -> None:
        """By their lower bounds, so that a few lucky episodes count for little."""
        if self.is_stale:
            return
        if not self.score or score.mean - score.error >= self.score.mean - self.score.error:
            self.replace(checkpoint, score)

    def replace(self, checkpoint: Checkpoint, score: Score) -> None:
        if not checkpoint.first_not_finite():
            self.checkpoint, self.score, self.is_confirmed = checkpoint, score, False

    def may_lead(self, newest: Score) -> bool:
        return bool(self.score and self._exceeds(self.score, newest, _NEGLIGIBLE))

    def leads(self, newest: Score) -> bool:
        if not self.score or min(self.score.episodes, newest.episodes) < _FEWEST_EPISODES:
            return False
        return self.may_lead(newest) and self.score.is_above(newest, SIGNIFICANT)

    def is_ahead(self, newest: Score) -> bool:
        return self.is_confirmed or self.leads(newest) or self.has_collapsed(self.score, newest)

    def has_collapsed(self, before: Score | None, now: Score | None) -> bool:
        if not (before and now and before.is_above(now, SIGNIFICANT_AMONG_MANY)):
            return False
        return self._exceeds(before, now, _COLLAPSE)

    def _exceeds(self, high: Score, low: Score, share: float) -> bool:
        lowest = None if self._learner.snapshots else self._learner.context.scores.lowest
        return high.mean - low.mean > max(share * (high.mean - (lowest or high).mean), 0)

    def compare(self, play: Play, episodes: int, may_go_on: Callable[[], bool]) -> Score:
        """Play the newest policy, and this one too if it may be better. Returns the newest's score.

        Under self-play both face the newest, so that they meet head to head.
        """
        newest, step = self._learner.checkpoint(), self._learner.step
        returns = play(newest, episodes)
        ours: list[float] = []
        for number in range(_ROUNDS):
            returns += play(newest, len(returns)) if number else []
            theirs = Score.of(returns, step)
            is_open = ours or self.is_stale or self._learner.snapshots or self.may_lead(theirs)
            if not (self.checkpoint and is_open):
                break
            ours += play(self.checkpoint, max(len(ours), episodes))
            self.score = Score.of(ours, self.checkpoint.state["step"])
            if self.leads(theirs) or not (self.may_lead(theirs) and may_go_on()):
                break
        self.is_confirmed, self.is_stale = bool(ours) and self.leads(theirs), False
        if not self.may_lead(theirs):
            self.replace(newest, theirs)
        return theirs
