"""Grid, random and TPE search. Optuna proposes and prunes; `SweepState` remembers."""

from functools import partial
from statistics import fmean
from typing import Any

from trainers.experiments.sweeps import space
from trainers.experiments.sweeps.sweep import Sweep
from trainers.experiments.sweeps.sweep_state import MISSED, Point, State, Trial
from trainers.experiments.sweeps.worker import Progress
from trainers.settings.sweep import Method, Objective

_DEFAULT_TRIALS, _STARTUP_TRIALS = 20, 5
_STAGES, _WARM_UP_STAGES = 10, 3  # a run is compared with others at each tenth of its steps
_HOPELESS = 2.0  # times the best trial's steps or seconds
_EARLY_FAILURES = 5


class Search:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._settings, self._state = sweep, sweep.settings, sweep.state
        self._optuna = optuna = space.load_optuna()
        self._distributions = space.distributions(self._settings.parameters)
        trials = self._state.trials
        seed = sweep.seed + 1000 * len(trials)  # or a resumed search would propose the same again
        sampler = optuna.samplers.RandomSampler(seed)
        if self._settings.method is Method.TPE:
            sampler = optuna.samplers.TPESampler(n_startup_trials=_STARTUP_TRIALS, seed=seed)
        pruner = optuna.pruners.MedianPruner(
            n_startup_trials=_STARTUP_TRIALS - 1, n_warmup_steps=_WARM_UP_STAGES
        )
        self._study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
        for trial in trials:
            if trial.state is State.FAILED:  # the cause may have been mended
                trial.state, trial.error, trial.runs_done = (
                    State.RUNNING,
                    None,
                    max(len(trial.curves) - 1, 0),
                )
        self._unfinished = [trial for trial in trials if trial.state is State.RUNNING]
        self._grid, self._inherited = None, len(trials)
        if self._settings.method is Method.GRID:
            tried = [trial.parameters for trial in trials]
            self._grid = (p for p in space.grid(self._settings.parameters) if p not in tried)
        for trial in trials:
            if trial.state is not State.RUNNING:
                self._tell(self._ask(trial.parameters), trial)

    def run(self) -> None:
        self._sweep.on_every_worker(self._work)

    def _work(self, slot: int) -> None:
        while pair := self._next():
            handle, trial = pair
            while trial.state is State.RUNNING and trial.runs_done < self._settings.seeds:
                goes_on = partial(self._goes_on, handle, trial)
                self._sweep.train(slot, trial, trial.runs_done, goes_on=goes_on)
                trial.runs_done += 1
            with self._sweep.lock:
                if trial.state is State.RUNNING:
                    trial.state = State.COMPLETE
                    trial.value = fmean(map(self._value, trial.curves))
                self._tell(handle, trial)
                self._sweep.write_best()
                self._sweep.save()
                self._sweep.announce(trial, self._state.outcome(trial))

    def _next(self) -> tuple[Any, Trial] | None:
        with self._sweep.lock:
            trials = self._state.trials
            if self._unfinished:
                trial = self._unfinished.pop(0)
                return self._ask(trial.parameters), trial
            wanted = self._settings.trials or (None if self._grid else _DEFAULT_TRIALS)
            baseline = {} if trials else self._sweep.own_values()
            fixed = next(self._grid, None) if self._grid else baseline
            if fixed is None or len(trials) >= (wanted or len(trials) + 1) or self._is_doomed():
                return None
            handle = self._ask(fixed)
            trials.append(trial := Trial(len(trials), handle.params))
            self._sweep.save()
            return handle, trial

    def _is_doomed(self) -> bool:
        """The same failure at every random draw is not about the parameters."""
        errors = [trial.error for trial in self._state.trials[self._inherited :]]
        alike = len(errors) >= _EARLY_FAILURES and len(set(errors)) == 1 and errors[0] is not None
        return alike and not self._grid

    def _ask(self, fixed: dict[str, Any]) -> Any:
        if fixed:
            self._study.enqueue_trial(fixed)
        return self._study.ask(self._distributions)

    def _tell(self, handle: Any, trial: Trial) -> None:
        self._report(handle, trial)
        states = self._optuna.trial.TrialState
        if trial.state is State.COMPLETE:
            self._study.tell(handle, trial.value)
        else:
            self._study.tell(
                handle, state=states.PRUNED if trial.state is State.PRUNED else states.FAIL
            )

    def _report(self, handle: Any, trial: Trial) -> None:
        """Give Optuna the first seed's score at each stage that it has reached."""
        if (
            self._settings.objective is not Objective.REWARD
            or not trial.curves
            or trial.max_steps == 1
        ):
            return
        known = self._study.trials[handle.number].intermediate_values
        stages = {
            _STAGES * point.step // trial.max_steps: point.merit for point in trial.curves[0][::-1]
        }
        for stage in sorted(stages.keys() - known.keys()):
            handle.report(stages[stage], stage)

    def _goes_on(self, handle: Any, trial: Trial, progress: Progress) -> bool:
        trial.max_steps = progress.max_steps or 1
        if not self._settings.prune or progress.step >= (progress.max_steps or 0):
            return trial.state is State.RUNNING
        if self._settings.objective is Objective.REWARD:
            self._report(handle, trial)
            behind = len(trial.curves) == 1 and handle.should_prune()
        else:
            best = self._state.best
            spent = fmean(self._cost(curve[-1]) for curve in trial.curves)
            behind = bool(best and best.value and spent > -_HOPELESS * best.value)
        if behind and not progress.reached_target:
            trial.state = State.PRUNED
        return trial.state is State.RUNNING

    def _cost(self, point: Point) -> float:
        return point.step if self._settings.objective is Objective.STEPS else point.seconds

    def _value(self, curve: list[Point]) -> float:
        if self._settings.objective is Objective.REWARD:
            return curve[-1].merit
        reached = (point for point in curve if point.reached_target)
        return next((-self._cost(point) for point in reached), MISSED + curve[-1].merit)
