"""The one loop: play, hand over what that brought, learn."""

import gc
import logging
import time

from envs_api.errors import TiltyardError
from envs_api.pool import Pool
from envs_api.specs import BehaviorSpec, split_name
from trainers.experience.trajectory import Trajectories
from trainers.monitoring import timing
from trainers.monitoring.display import Bar, ProgressDisplay
from trainers.rollout.source import RolloutSource
from trainers.rollout.team import Team
from trainers.runtime.auditions import Auditions
from trainers.runtime.evaluator import Evaluator
from trainers.runtime.learner import Learner
from trainers.runtime.run import Run
from trainers.runtime.stopping import StopRequest
from trainers.settings.auto import NO_LIMIT

log = logging.getLogger(__name__)

_HOUSEKEEPING_SECONDS = 0.25


class Loop:
    def __init__(
        self, run: Run, stop: StopRequest, display: ProgressDisplay, *, in_unity: bool
    ) -> None:
        self._run, self._stop, self._display, self._in_unity = run, stop, display, in_unity
        self._teams: dict[str, Team[Learner]] = {}
        self._housekeeping_due = 0.0

    def train_offline(self, learner: Learner, pool: Pool | None) -> None:
        """Train on demonstrations alone, counting the samples seen as steps. In a game, if there
        is one, the weights only audition.
        """
        assert learner.algorithm
        assert learner.updater
        self._run.stopwatch.lap(timing.START_UP)
        counters = learner.algorithm.context.counters
        auditions = Auditions(learner, pool, self._should_stop) if pool else None
        while learner.is_training and not self._stop.requested:
            with self._stop.shielded():
                learner.updater.update(self._should_stop)
                learner.updater.work(self._should_stop)
            self._run.stopwatch.lap(timing.LEARNING)
            learner.advance(int(counters["seen"]) - learner.step)
            if auditions:
                auditions.hold_if_due()
                self._run.stopwatch.lap(timing.GAME)
            self._housekeep(progressed=True)

    def play(self, games: RolloutSource, evaluator: Evaluator) -> None:
        """Run until every behavior that has appeared is done, or a stop is requested."""
        run, lap = self._run, self._run.stopwatch.lap
        games.set_parameters(run.curriculum.samplers())
        for name in run.curriculum.lesson_numbers:
            run.curriculum.announce(name)
        while not (self._stop.requested or self._is_finished()):
            rollout = games.play()
            arrivals = [(self._teams[name], cut) for name, cut in rollout.trajectories]
            # Experience is sorted before any of it is used, since using it can change the sides.
            sides = [run.self_play.is_opponent(team) for team, _ in arrivals]
            with self._stop.shielded():  # a half-updated normaliser must never be saved
                resets = [
                    self._deliver(games, *a, opposing=s)
                    for a, s in zip(arrivals, sides, strict=True)
                ]
            if any(resets):
                games.reset()
            for statistic in rollout.statistics:
                for learner in run.learners.values():
                    learner.period.add(*statistic)
            if rollout.stopped:
                self._save(list(run.learners.values()))
            lap(timing.COLLECTING)
            for learner in run.learners.values():
                with self._stop.shielded():
                    if learner.updater and learner.updater.work(self._should_stop):
                        lap(timing.LEARNING)
            if arrivals and evaluator.evaluate_if_due():
                lap(timing.EVALUATING)
            self._housekeep(progressed=bool(arrivals))
        evaluator.evaluate_if_due()
        listed = run.settings.behaviors.keys() - run.learners.keys()
        if listed and run.learners:
            log.warning(
                "The settings of %s had no effect: it never played.", ", ".join(sorted(listed))
            )
        if run.self_play.teams == 1:
            log.warning("self_play had no effect: only one team played. Give the agents Team Ids.")
        if absent := run.curriculum.behaviors - run.learners.keys():
            log.warning(
                "A curriculum waited for %s, which never played.", ", ".join(sorted(absent))
            )

    def finish(self, *, abandon: bool) -> None:
        """Wait for any update that is running beside the game."""
        for learner in self._run.learners.values():
            if learner.updater:
                learner.updater.finish(abandon=abandon)

    def _should_stop(self) -> bool:
        return self._stop.requested

    def _is_finished(self) -> bool:
        learners = self._run.learners.values()
        return bool(self._run.folder and self._teams) and not any(x.is_training for x in learners)

    def team(self, name: str, spec: BehaviorSpec) -> Team[Learner]:
        """The team of a full behavior name, which is made when it first appears."""
        if name in self._teams:
            return self._teams[name]
        network = self._run.settings.for_behavior(split_name(name)[0]).network_settings
        if network.reads_previous and self._run.folder and self._in_unity:
            raise TiltyardError(
                f"{name} has previous_action or previous_reward, which Unity cannot feed to the "
                "exported model. Remove them, and have the agent observe those values instead."
            )
        with self._stop.shielded():
            learner = self._run.learner(split_name(name)[0], spec)
        team = self._teams[name] = Team(name, learner, len(self._teams))
        if learner.snapshots:
            self._run.self_play.register(team)
        elif learner.algorithm and sum(t.learner is learner for t in self._teams.values()) == 2:
            log.warning(
                "%s has several teams and no self_play, so they all learn as one. If they compete, "
                "add `self_play: {}` directly under the behavior's name.",
                learner.name,
            )
        gc.freeze()  # or each full collection would walk all of torch, while the game waits
        self._run.stopwatch.lap(timing.START_UP)
        return team

    def _deliver(
        self,
        games: RolloutSource,
        team: Team[Learner],
        trajectories: Trajectories,
        *,
        opposing: bool,
    ) -> bool:
        """Give trajectories to whatever counts them. Returns whether the games must be reset."""
        run, learner = self._run, team.learner
        if opposing:
            return run.self_play.count_opponent_steps(team, trajectories.steps)
        returns = learner.absorb(trajectories)
        reset = bool(learner.snapshots) and run.self_play.count_learner_steps(team, trajectories)
        progress = learner.step / max(learner.settings.max_steps, 1)
        if advance := run.curriculum.observe(learner.name, returns, progress):
            games.set_parameters(advance.samplers)
            reset |= advance.reset
            for each in run.learners.values():
                each.begin_lesson(run.curriculum.lessons_left)
        return reset

    def _housekeep(self, *, progressed: bool) -> None:
        on_the_clock = time.monotonic() >= self._housekeeping_due
        if (progressed or on_the_clock) and (due := self._run.due_for_saving()):
            self._save(due)
        if on_the_clock:
            self._housekeeping_due = time.monotonic() + _HOUSEKEEPING_SECONDS
            for learner in self._run.learners.values():
                learner.stop_early(learner.scorer.reason_to_stop())
            bars = (
                Bar(
                    name,
                    x.step,
                    x.last_step if x.algorithm and x.last_step < NO_LIMIT else None,
                    x.recent_reward,
                )
                for name, x in self._run.learners.items()
            )
            self._display.show(bars, self._run.curriculum.status_lines())

    def _save(self, learners: list[Learner]) -> None:
        if self._run.folder:
            with self._stop.shielded():
                self._run.save(learners)
            self._run.stopwatch.lap(timing.SAVING)
