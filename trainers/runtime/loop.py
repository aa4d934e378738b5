"""The one loop: play, hand over what that brought, learn."""

import gc
import logging
import time

from envs_api.errors import TiltyardError
from envs_api.pool import Aggregation, Statistic
from envs_api.specs import BehaviorSpec, split_name
from trainers.algorithms.bc import BC
from trainers.experience.trajectory import Trajectories
from trainers.monitoring import statistics, timing
from trainers.monitoring.display import Bar, ProgressDisplay
from trainers.rollout.source import RolloutSource
from trainers.rollout.team import Team
from trainers.runtime.behavior import Behavior
from trainers.runtime.evaluation_games import EvaluationGames
from trainers.runtime.learner import Learner
from trainers.runtime.run import Run
from trainers.runtime.stopping import StopRequest

log = logging.getLogger(__name__)

_HOUSEKEEPING_SECONDS = 0.25


class Loop:
    def __init__(
        self, run: Run, stop: StopRequest, display: ProgressDisplay, *, in_unity: bool
    ) -> None:
        self._run, self._stop, self._display, self._in_unity = run, stop, display, in_unity
        self._teams: dict[str, Team[Learner]] = {}
        self._housekeeping_due = 0.0
        self._evaluated_at: dict[str, int] = {}  # each behavior's step, at the last evaluation

    def train_offline(self, behavior: Behavior, evaluation: EvaluationGames | None) -> None:
        """Train on demonstrations alone, counting the samples seen as steps. A game, if there is
        one, serves only to evaluate.
        """
        learner, lap = behavior.learner, self._run.stopwatch.lap
        assert isinstance(learner.algorithm, BC)
        assert learner.updater
        assert behavior.evaluator
        lap(timing.START_UP)
        while behavior.is_training and not self._stop.requested:
            with self._stop.shielded():
                learner.updater.update(self._should_stop)
                learner.updater.work(self._should_stop)
            lap(timing.LEARNING)
            behavior.advance(learner.algorithm.state.samples - learner.step)
            behavior.follow_progress()
            if evaluation and (behavior.evaluator.is_due or not behavior.is_training):
                evaluation.evaluate(behavior, agents=1, is_last=not behavior.is_training)
                lap(timing.EVALUATING)
            self._housekeep(progressed=True)

    def play(self, games: RolloutSource, evaluation: EvaluationGames) -> None:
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
            for statistic in rollout.statistics:
                self._report(statistic)
            if rollout.stopped:
                self._save(list(run.behaviors))
            lap(timing.COLLECTING)
            for behavior in list(run.behaviors.values()):
                with self._stop.shielded():
                    if (updater := behavior.learner.updater) and updater.work(self._should_stop):
                        lap(timing.LEARNING)
                if arrivals and self._is_due(behavior):
                    resets.append(evaluation.evaluate(behavior, self._agents_of(behavior)))
                    self._evaluated_at = {n: b.learner.step for n, b in run.behaviors.items()}
                    lap(timing.EVALUATING)
                    if evaluation.has_failed:  # as when the Editor has left play mode
                        self._save(list(run.behaviors))
            if any(resets):
                games.reset()
            self._housekeep(progressed=bool(arrivals))
        self._warn_of_what_never_played()

    def evaluate_finally(self, evaluation: EvaluationGames) -> None:
        self.finish(abandon=(was_stopped := self._stop.requested))
        due = []
        for behavior in self._run.behaviors.values():
            if (evaluator := behavior.evaluator) and not evaluator.is_offline:
                evaluator.close()
                agents = self._agents_of(behavior)
                due += [behavior] * evaluator.is_due_at_the_end(agents, was_stopped=was_stopped)
        if due:  # first, in case the game takes this process with it
            self._save(list(self._run.behaviors))
        for behavior in due:
            evaluation.evaluate(behavior, self._agents_of(behavior), is_last=True)
            self._run.stopwatch.lap(timing.EVALUATING)

    def _report(self, statistic: Statistic) -> None:
        """Unity does not say whose it is, so there it goes to every behavior."""
        run, (tag, value, aggregation, agent) = self._run, statistic
        team = self._teams.get(agent[0]) if agent else None
        if team and run.self_play.is_opponent(team):
            return
        for behavior in [run.behaviors[team.learner.name]] if team else run.behaviors.values():
            behavior.reporter.period.add(tag, value, aggregation)

    def _is_due(self, behavior: Behavior) -> bool:
        """An evaluation drops everybody's open episodes, so one that was not asked for waits until
        the other behaviors have ended enough of theirs.
        """
        if not (behavior.is_training and behavior.evaluator and behavior.evaluator.is_due):
            return False
        return bool(behavior.learner.settings.evaluation) or all(
            other.evaluator.window_began > self._evaluated_at.get(name, other.learner.first_step)
            for name, other in self._run.behaviors.items()
            if other is not behavior and other.is_training and other.evaluator
        )

    def _agents_of(self, behavior: Behavior) -> int:
        teams = (team for team in self._teams.values() if team.learner is behavior.learner)
        return max((team.most_agents for team in teams), default=1)

    def _warn_of_what_never_played(self) -> None:
        run = self._run
        listed = run.settings.behaviors.keys() - run.behaviors.keys()
        if listed and run.behaviors:
            log.warning(
                "The settings of %s had no effect: it never played.", ", ".join(sorted(listed))
            )
        if run.self_play.teams == 1:
            log.warning("self_play had no effect: only one team played. Give the agents Team Ids.")
        if absent := run.curriculum.behaviors - run.behaviors.keys():
            log.warning(
                "A curriculum waited for %s, which never played.", ", ".join(sorted(absent))
            )

    def finish(self, *, abandon: bool) -> None:
        """Wait for any update that is running beside the game."""
        for behavior in self._run.behaviors.values():
            if updater := behavior.learner.updater:
                updater.finish(abandon=abandon)

    def _should_stop(self) -> bool:
        return self._stop.requested

    def _is_finished(self) -> bool:
        behaviors = self._run.behaviors.values()
        return bool(self._run.folder and self._teams) and not any(x.is_training for x in behaviors)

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
            learner = self._run.behavior(split_name(name)[0], spec).learner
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
        behavior, before = run.behaviors[learner.name], learner.step
        returns, reset = behavior.absorb(trajectories), behavior.needs_reset(since=before)
        if snapshots := learner.snapshots:
            reset = run.self_play.count_learner_steps(team, trajectories)
            behavior.reporter.period.add(statistics.ELO, snapshots.elo, Aggregation.MOST_RECENT)
        if advance := run.curriculum.observe(
            learner.name, returns, learner.progress.at(learner.step)
        ):
            games.set_parameters(advance.samplers)
            reset |= advance.reset
            for evaluator in filter(None, (each.evaluator for each in run.behaviors.values())):
                evaluator.start_over()
        return reset

    def _housekeep(self, *, progressed: bool) -> None:
        run, on_the_clock = self._run, time.monotonic() >= self._housekeeping_due
        if (progressed or on_the_clock) and run.saver and (due := run.saver.due()):
            self._save(due)
        if on_the_clock:
            self._housekeeping_due = time.monotonic() + _HOUSEKEEPING_SECONDS
            bars = []
            for name, behavior in run.behaviors.items():
                behavior.follow_progress()
                learner, reward = behavior.learner, behavior.reporter.recent_reward
                progress = learner.progress.at(learner.step) if behavior.evaluator else None
                bars.append(Bar(name, learner.step, progress, reward))
            self._display.show(bars, run.curriculum.status_lines())

    def _save(self, names: list[str]) -> None:
        if self._run.saver:
            with self._stop.shielded():
                self._run.saver.save(names)
            self._run.stopwatch.lap(timing.SAVING)
