"""One behavior in a run: its experience goes to its learner, its evaluator and its reports."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from trainers.experience import keys
from trainers.experience.trajectory import Trajectories
from trainers.monitoring import statistics
from trainers.monitoring.diagnostics import Diagnostics
from trainers.monitoring.reporter import Reporter
from trainers.monitoring.statistics import Summary
from trainers.runtime.curriculum import Curriculum
from trainers.runtime.evaluator import Evaluator, Game
from trainers.runtime.learner import Learner

log = logging.getLogger(__name__)


@dataclass
class Behavior:
    learner: Learner
    reporter: Reporter
    diagnostics: Diagnostics
    evaluator: Evaluator | None  # unless it only plays
    curriculum: Curriculum
    on_summary: Callable[[Summary], None]
    last_step: int | None  # `max_steps`, unless a sweep pauses it sooner

    @property
    def name(self) -> str:
        return self.learner.name

    @property
    def is_training(self) -> bool:
        state = self.learner.progress.state
        has_steps = self.last_step is None or state.step < self.last_step
        return bool(self.evaluator) and has_steps and not state.stopped_early

    def stop_early(self, reason: str | None) -> None:
        if reason and self.is_training:
            log.info("%s stops training at step %d: %s.", self.name, self.learner.step, reason)
            self.learner.progress.state.stopped_early = True

    def follow_progress(self) -> None:
        if self.evaluator and self.is_training:
            scores, awaits_reward = self.evaluator.scores, self.curriculum.awaits_reward
            reason = self.learner.progress.follow(scores, awaits_reward=awaits_reward)
            self.stop_early(self.evaluator.reason_to_stop or reason)

    def absorb(self, trajectories: Trajectories) -> list[float]:
        """Count new experience and pass it on. Returns the finished episodes' rewards."""
        learner, seen, rewards = self.learner, self.diagnostics.statistics, []
        evaluator = self.evaluator if self.is_training else None
        seen.observe(trajectories)
        in_group = bool(learner.groupmate_columns) or seen.has_group_reward
        episodes = self.reporter.episodes_in(trajectories)
        trajectories.rows.columns.pop(keys.SCORE, None)
        learner.note_observations(trajectories)
        for length, episode in zip(trajectories.lengths.tolist(), episodes, strict=True):
            self.advance(length)
            if not episode:
                continue
            seen.add_episode(earned := episode.reward + episode.group_reward)
            if episode.exploring_steps:  # which says little of the policy
                self.reporter.period.add(statistics.EXPLORING_REWARD, episode.reward)
                continue
            rewards.append(episode.reward)
            self.reporter.add_episode(episode, in_group=in_group)
            if evaluator:
                evaluator.add_episode(earned, int(episode.steps))
        if evaluator and learner.updater:
            evaluator.close_window()
            if self.diagnostics.is_due:
                self.diagnostics.examine(evaluator.collapse)
            self.follow_progress()
            learner.try_new_choices(trajectories)
            learner.updater.submit(trajectories, learner.step)
        return rewards

    def needs_reset(self, since: int) -> bool:
        """Whether the steps `since` that one have passed one of its algorithm's `early_resets`.

        Not in a game that has paid only costs or a constant: its prize may take a whole episode to
        find.
        """
        algorithm, step, seen = (
            self.learner.algorithm,
            self.learner.step,
            self.diagnostics.statistics,
        )
        is_due = algorithm and any(since < mark <= step for mark in algorithm.early_resets)
        return bool(is_due and not seen.episodes and seen.rewards[1] > max(seen.rewards[0], 0))

    def advance(self, steps: int) -> None:
        """Count steps, first writing the summary if they reach its step."""
        learner, frequency = self.learner, self.learner.settings.summary_freq
        if (due := (learner.step + steps) // frequency * frequency) > learner.step:
            training = self.is_training and due <= (learner.settings.max_steps or due)
            summary = self.reporter.summarise(due, learner.pictures(), training=training)
            learner.report_skipped_steps()
            self.diagnostics.remember(summary.statistics)
            if self.evaluator:
                self.evaluator.summarise(due)
            self.on_summary(summary)
        learner.progress.state.step += steps

    def evaluate(self, game: Game, agents: int, *, is_last: bool) -> None:
        evaluator, learner = self.evaluator, self.learner
        assert evaluator
        assert self.reporter.loggers
        score = evaluator.evaluate(game, agents, is_last=is_last)
        if not learner.snapshots and (learner.settings.evaluation or not learner.plays_as_exported):
            self.reporter.loggers.write(score.step, {statistics.EVALUATION_REWARD: score.mean})
            if learner.settings.evaluation or evaluator.is_offline:
                log.info("%s: evaluated at step %d, it earns %s.", self.name, score.step, score)
        if evaluator.is_offline:
            self.reporter.period.add(statistics.REWARD, score.mean)
        self.follow_progress()
