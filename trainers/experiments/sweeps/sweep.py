"""What every method of sweeping shares: the folder, the trials' settings, and running them."""

import logging
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import attrs
from filelock import FileLock, Timeout

from envs_api.errors import TiltyardError
from envs_api.files import write_atomically
from trainers.experiments.sweeps import space
from trainers.experiments.sweeps.sweep_state import Point, State, SweepState, Trial
from trainers.experiments.sweeps.worker import Finished, Job, LocalWorker, Progress, Worker
from trainers.settings.behavior import BehaviorSettings
from trainers.settings.fields import settings_of
from trainers.settings.loading import to_yaml
from trainers.settings.run import RunSettings
from trainers.settings.source import SettingsError, split_key
from trainers.settings.structure import unstructure
from trainers.settings.sweep import Objective
from trainers.storage.layout import LOCK, LOGS, SWEEP, has_checkpoint

log = logging.getLogger(__name__)

#: The user's settings, with these further `key=value` overrides.
Resolver = Callable[[Sequence[str]], RunSettings]

BEST = "best.yaml"
_ABSENT = object()
_SHARED, _GAME = (
    ("default_settings", "behaviors", "environment_parameters"),
    ("env_path", "env_args", "seed"),
)
_MAY_CHANGE = ("trials", "parallel", "prune")
_ORPHAN_PATIENCE = 60  # for a killed sweep's trial to finish saving


class InterruptedSweepError(Exception):
    pass


class Sweep:
    """Hold `lock` to touch the state: each worker has a thread of its own."""

    def __init__(self, resolve: Resolver) -> None:
        self._resolve, self.base = resolve, resolve(())
        if not self.base.sweep:
            raise SettingsError(
                "The configuration has no `sweep` section. Add one, with `parameters`."
            )
        if any(behavior.auto for behavior in self.base.every_behavior()):
            raise SettingsError(
                "Trials would not compare if auto chose anew for each. Run `learn --auto` for a "
                "moment, and sweep from that run's configuration.yaml."
            )
        self.settings, self.folder = self.base.sweep, self.base.checkpoint_settings.folder
        self.seed = max(self.base.env_settings.seed, 0)
        self.lock = threading.RLock()
        whole, source = unstructure(self.base), self.base.checkpoint_settings.initialize_from
        shared = {key: whole[key] for key in _SHARED} | {k: whole["env_settings"][k] for k in _GAME}
        self.state = SweepState(whole["sweep"], self.settings.objective, shared, source)
        self._workers: list[Worker] = []
        self._check()

    @contextmanager
    def opened(self) -> Iterator[None]:
        with ExitStack() as stack:
            self._claim(stack)
            if address := self.base.env_settings.cluster:
                from trainers.experiments.sweeps.remote import RemoteWorker
                from trainers.runtime.cluster.joining import joined

                cluster = stack.enter_context(joined(address))
                self._workers = [RemoteWorker(cluster, n) for n in range(self.settings.parallel)]
            else:
                self._workers = [LocalWorker() for _ in range(self.settings.parallel)]
            self._threads = stack.enter_context(ThreadPoolExecutor(len(self._workers)))
            for worker in self._workers:
                stack.callback(worker.close)
            yield

    def on_every_worker(self, work: Callable[[int], None]) -> None:
        """Call `work` with each worker's number, all at once."""
        pending = {self._threads.submit(work, slot) for slot in range(len(self._workers))}
        while pending:  # with a timeout, or Ctrl+C would not get through on Windows
            done, pending = wait(pending, timeout=1, return_when=FIRST_EXCEPTION)
            for future in done:
                future.result()

    def settings_with(self, parameters: Mapping[str, Any]) -> RunSettings:
        with self.lock, _without_warnings():
            settings = self._resolve([f"{key}={value}" for key, value in parameters.items()])
        env = attrs.evolve(settings.env_settings, cluster=None)
        start = attrs.evolve(
            settings.checkpoint_settings, initialize_from=self.state.initialize_from
        )
        return attrs.evolve(settings, sweep=None, env_settings=env, checkpoint_settings=start)

    def own_values(self) -> dict[str, Any]:
        """The parameters as the configuration itself has them, where those lie in their ranges."""
        own: dict[str, Any] = {}
        unchanged = self.settings_with({})
        for key, span in self.settings.parameters.items():
            value = _look_up(unchanged, key)
            if span.choice:
                for text in space.values_in(span):
                    with suppress(SettingsError):
                        own |= {key: text} if self.settings_with({key: text}) == unchanged else {}
            elif isinstance(value, int | float) and span.bounds[0] <= value <= span.bounds[1]:
                own[key] = round(value) if span.int_uniform else float(value)
        return own

    def train(
        self,
        slot: int,
        trial: Trial,
        seed: int = 0,
        until: float = 1.0,
        goes_on: Callable[[Progress], bool] = lambda progress: True,
        adapt: Callable[[BehaviorSettings], BehaviorSettings] = lambda behavior: behavior,
    ) -> None:
        """Run or resume one of a trial's runs, noting its scores. A failure marks the trial."""
        worker, behavior = self._workers[slot], self.settings.behavior
        with self.lock:
            trial.curves += ([] for _ in range(seed + 1 - len(trial.curves)))
        curve, earlier, latest = trial.curves[seed], None, 0.0
        try:
            news = worker.ask(
                Job(self._run_settings(slot, trial, seed).with_behaviors(adapt), until)
            )
        except SettingsError as error:
            news = Finished(str(error))
        while isinstance(news, Progress):
            answer = True
            if news.behavior == (behavior := behavior or news.behavior):
                with self.lock:
                    # A resumed run goes back to its checkpoint, and its clock starts again.
                    curve[:] = [point for point in curve if point.step < news.step]
                    if earlier is None or news.seconds < latest:
                        earlier = curve[-1].seconds if curve else 0.0
                    curve.append(
                        Point(
                            news.step,
                            earlier + news.seconds,
                            news.score,
                            news.reached_target,
                            news.lessons_left,
                        )
                    )
                    answer, latest = goes_on(news), news.seconds
                    self.save()
            elif not self.settings.behavior:
                raise SettingsError(
                    f"The game has the behaviors {behavior} and {news.behavior}. "
                    "Name the one to score as sweep.behavior."
                )
            news = worker.ask(answer)
        if news.interrupted:
            raise InterruptedSweepError
        if news.error or not curve:
            with self.lock:
                unscored = f"{behavior or 'the agent'} never finished an episode"
                trial.state, trial.error = State.FAILED, news.error or unscored

    def announce(self, trial: Trial, outcome: str) -> None:
        text = f"Trial {trial.number}: {outcome}, with {space.describe(trial.parameters)}."
        if trial.error:
            log.warning("%s %s", text, trial.error)
        else:
            log.info("%s", text)

    def save(self) -> None:
        with self.lock:
            self.state.save(self.folder)

    def write_best(self) -> None:
        if best := self.state.best:
            settings = self.settings_with(best.parameters)
            start = settings.checkpoint_settings
            start = attrs.evolve(start, run_id=f"{start.run_id}-best", resume=False, force=False)
            text = to_yaml(attrs.evolve(settings, checkpoint_settings=start))
            heading = f"# Trial {best.number}: {self.state.outcome(best)}.\n"
            write_atomically(self.folder / BEST, (heading + text).encode())

    def _run_settings(self, slot: int, trial: Trial, seed: int) -> RunSettings:
        settings = self.settings_with(trial.parameters)
        env, torch, name = settings.env_settings, settings.torch_settings, trial.run_name(seed)
        resume = has_checkpoint(self.folder / name)
        start = attrs.evolve(
            settings.checkpoint_settings,
            run_id=f"{settings.checkpoint_settings.run_id}/{name}",
            resume=resume,
            force=not resume,
            initialize_from=None if resume else settings.checkpoint_settings.initialize_from,
        )
        if (lock := self.folder / name / LOGS / LOCK).exists():
            with suppress(Timeout), FileLock(lock, _ORPHAN_PATIENCE):
                pass
        port = env.base_port + slot * env.num_envs * env.base_port_was_chosen
        return attrs.evolve(
            settings,
            checkpoint_settings=start,
            env_settings=attrs.evolve(env, seed=self.seed + seed, base_port=port),
            torch_settings=attrs.evolve(
                torch, threads=torch.threads or (1 if self._workers[1:] else None)
            ),
        )

    def _check(self) -> None:
        if not self.base.env_settings.env_path:
            raise SettingsError("A sweep starts its game again for each trial. Add --env.")
        if self.base.checkpoint_settings.inference:
            raise SettingsError("A sweep trains. Leave out --inference.")
        start, scored = self.base.checkpoint_settings, self.settings.behavior
        sources = [behavior.init_path for behavior in self.base.every_behavior()]
        sources.append(start.initialize_from and f"{start.results_dir}/{start.initialize_from}")
        if any(Path(s).resolve().is_relative_to(self.folder.resolve()) for s in sources if s):
            raise SettingsError(
                f"{self.folder} holds the weights to start from. Choose a new --run-id."
            )
        listed = list(self.base.behaviors.values()) or self.base.every_behavior()
        behaviors = [self.base.for_behavior(scored)] if scored else listed
        targets = [b.early_stopping and b.early_stopping.target_reward for b in behaviors]
        if self.settings.objective is not Objective.REWARD and None in targets:
            raise SettingsError(
                f"sweep.objective is {self.settings.objective}, which is counted to a target. "
                "Give the behavior an early_stopping.target_reward."
            )
        for key, span in self.settings.parameters.items():
            self._check_parameter(key, space.values_in(span))

    def _check_parameter(self, key: str, values: list[Any]) -> None:
        """Some values may make a trial fail, but a key that takes none of them is a mistake."""
        problems = []
        for value in values:
            try:
                settings = self.settings_with({key: value})
            except SettingsError as error:
                problems.append(str(error).removeprefix(f"--set {key}: "))
                continue
            if _look_up(settings, key) is _ABSENT and not key.startswith("environment_parameters."):
                raise SettingsError(
                    f"sweep.parameters has {key}, which is not a setting. Check it."
                )
            return
        raise SettingsError(f"sweep.parameters: {problems[0]}")

    def _claim(self, stack: ExitStack) -> None:
        start, name = self.base.checkpoint_settings, f"'{self.base.checkpoint_settings.run_id}'"
        exists = (self.folder / SWEEP).exists()
        if not exists and any(path.name != LOCK for path in self.folder.glob("*")):
            raise TiltyardError(
                f"{self.folder} holds something that is no sweep. Choose another --run-id."
            )
        if start.resume and not exists:
            raise TiltyardError(f"There is no sweep in {self.folder} to resume. Check --run-id.")
        if exists and not (start.resume or start.force):
            raise TiltyardError(
                f"The sweep {name} exists already. Add --resume to continue it or --force to "
                "replace it, or choose another --run-id."
            )
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(FileLock(self.folder / LOCK, timeout=0))
        except Timeout:
            raise TiltyardError(f"The sweep {name} is in use by another process.") from None
        if start.resume:
            stored, now = SweepState.load(self.folder), self.state
            changed = [
                f"sweep.{k}"
                for k, v in stored.sweep.items()
                if k not in _MAY_CHANGE and v != now.sweep[k]
            ]
            if changed := changed + [key for key, v in stored.base.items() if v != now.base[key]]:
                raise TiltyardError(
                    f"{changed[0]} has changed since {name} began, so its trials would not "
                    "compare. Change it back, or choose another --run-id."
                )
            self.state = stored
        else:
            (self.folder / BEST).unlink(missing_ok=True)
            for folder in self.folder.glob("trial_[0-9]*"):
                if folder.is_dir() and not folder.is_symlink():
                    shutil.rmtree(folder)
        self.save()


def _look_up(settings: RunSettings, key: str) -> Any:
    holder: Any = settings
    for part in split_key(key, settings.behaviors):
        if isinstance(holder, dict):
            holder = holder.get(part, _ABSENT)
        else:
            known = attrs.has(kind := type(holder)) and part in settings_of(kind)
            holder = getattr(holder, part) if known else _ABSENT
    return holder


@contextmanager
def _without_warnings() -> Iterator[None]:
    """They were shown once, as the user's settings were first read."""
    logger = logging.getLogger("trainers.settings")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
