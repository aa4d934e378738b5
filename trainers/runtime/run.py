"""Everything about a run that outlasts it: its learners, their shared state, and saving both."""

import errno
import logging
import secrets
import time
import zlib
from collections import Counter
from collections.abc import Callable
from importlib.metadata import version

import attrs
import numpy as np
import torch

from envs_api.errors import TiltyardError
from envs_api.opening import is_unity
from envs_api.specs import BehaviorSpec
from trainers.engine.context import Context
from trainers.experience.demo_cache import DemonstrationCache
from trainers.export.layers import NotExportableError
from trainers.export.policy import export_policy
from trainers.monitoring.best_model import BestModel
from trainers.monitoring.loggers import LoggedRun, Loggers
from trainers.monitoring.scores import Score
from trainers.monitoring.statistics import Summary
from trainers.monitoring.tensorboard import EventFile
from trainers.monitoring.timing import Stopwatch
from trainers.runtime import hardware, memory_check
from trainers.runtime.choosing import Chooser
from trainers.runtime.curriculum import Curriculum
from trainers.runtime.learner import Learner
from trainers.runtime.self_play import SelfPlay
from trainers.settings.advice import cannot_learn, without_effect
from trainers.settings.auto import NO_LIMIT
from trainers.settings.hyperparameters import OffPolicyHyperparameters
from trainers.settings.loading import flatten, to_yaml
from trainers.settings.run import RunSettings
from trainers.settings.structure import unstructure
from trainers.storage.folder import STATUS_VERSION, RunFolder, check_behavior_name
from trainers.storage.layout import AUTO_HEADING, DIAGNOSES, DIAGNOSES_VERSION, was_chosen_by_auto
from trainers.storage.mlagents_checkpoints import fingerprint
from trainers.storage.restoring import inherit_settings
from trainers.storage.starting import StartingPoints

log = logging.getLogger(__name__)


class Run:
    """`folder` is None in inference, which writes nothing."""

    def __init__(self, settings: RunSettings, folder: RunFolder | None) -> None:
        if settings.env_settings.seed == -1:
            settings = settings.with_env(seed=secrets.randbelow(10_000))
        self.settings, self.folder = settings, folder
        self._device = hardware.best_device(settings.torch_settings)
        self._on_cuda = self._device.type == "cuda"
        self._claimed: Counter[str] = Counter()  # bytes, by replay buffers, on each kind of device
        self.learners: dict[str, Learner] = {}
        self.demonstrations = DemonstrationCache()
        self.stopwatch = Stopwatch()
        self.on_score: Callable[[Score], None] = lambda score: None
        self.on_summary: Callable[[Summary], None] = lambda summary: None
        self.interrupted = False
        self.pause_at = 1.0  # the share of `max_steps` to stop at, with schedules running as usual
        self._starts = StartingPoints(settings)
        self.settings = settings = settings.with_env(flat_sizes=self._starts.vector_sizes)
        self.chooser = Chooser(settings, self.demonstrations)
        state = self._starts.run_state
        self._saves: int = state.get("saves", 0)
        # A resumed run's games get a new seed, or they would deal the same episodes again.
        self.game_seed = (settings.env_settings.seed + 1_000_003 * self._saves) % 2**31
        self.curriculum = Curriculum(settings.environment_parameters or {}, self.game_seed)
        self.curriculum.restore(state.get("curriculum", {}))
        self.self_play = SelfPlay(state.get("learning_team"))
        self._saved_at = time.monotonic()
        torch.manual_seed(self.game_seed)
        if "torch_random" in state:
            torch.set_rng_state(_from_hex(state["torch_random"]))
        if self._on_cuda and state.get("cuda_random"):
            torch.cuda.init()  # or the seed above would come later
            torch.cuda.set_rng_state(_from_hex(state["cuda_random"]), self._device)

    def learner(self, name: str, spec: BehaviorSpec) -> Learner:
        """The learner of a behavior, which is built, loaded and checked when it first appears."""
        if name in self.learners:
            return self.learners[name]
        learner = self.build_learner(name, spec, training=self.folder is not None)
        if self.folder:
            self._begin_training(learner, self.folder)
        self.learners[name], learner.on_summary = learner, self.on_summary
        # After an early kill, a resume must find these weights, not none or a replaced run's.
        if (
            self.folder
            and learner.origin != "resumed"
            and (learner.origin == "initialised" or fingerprint(self.folder.path / name))
        ):
            self.save([learner])
        return learner

    def build_learner(self, name: str, spec: BehaviorSpec, *, training: bool) -> Learner:
        check_behavior_name(name)
        start = self._starts.find(name)
        if start and "spec" in start.checkpoint.state:
            stored = BehaviorSpec.from_json(start.checkpoint.state["spec"])
            if difference := stored.difference_from(spec):
                raise TiltyardError(
                    f"{start.checkpoint.path} was trained with {difference} as '{name}' has now. "
                    "Restore the agent's sensors and actions, or start a new run."
                )
        settings = self.chooser.settle(name, spec, start)
        if stored_only := settings.own_encoders - self.settings.for_behavior(name).own_encoders:
            raise TiltyardError(
                f"The weights of '{name}' need the encoder {min(stored_only)}, whose code is "
                "loaded only if you name it. State it in network_settings again."
            )
        settings = inherit_settings(settings, start.checkpoint, spec) if start else settings
        if training:
            memory_check.check_settings_fit(name, settings, spec)
        seeds = np.random.SeedSequence([self.settings.env_settings.seed, zlib.crc32(name.encode())])
        plan = hardware.plan_for(self.settings.torch_settings, settings, spec)
        random = np.random.default_rng(seeds)
        context = Context(spec, settings, plan.learning, random, self.demonstrations)
        # Weights come from a stream of their own, so they do not depend on when a behavior appears.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(int(seeds.generate_state(1)[0]))
            return Learner(name, context, plan, start, training=training)

    def _begin_training(self, learner: Learner, folder: RunFolder) -> None:
        assert learner.algorithm
        name, settings, actor = learner.name, learner.settings, learner.actor
        try:
            export_policy(actor)  # now, rather than failing after hours
        except NotExportableError as error:
            learner.is_exportable = False
            log.warning(
                "%s trains, and its run can be played, but it gets no .onnx. %s", name, error
            )
        if (replay := learner.algorithm.replay) is not None:
            need = memory_check.check_replay_fits(
                name, learner.spec, actor.memory_size, replay.capacity, self._claimed["cpu"]
            )
            device = learner.plan.learning.device
            fits = memory_check.fits_on(device, need + self._claimed[device.type])
            self._claimed.update(dict.fromkeys({"cpu", device.type if fits else "cpu"}, need))
            if not fits:
                log.info("%s: the replay buffer is too large for the GPU, and stays in RAM.", name)
            if not fits or device.type == "cpu":
                replay.stay_on_host(learner.spec)
            if learner.origin == "resumed" and _saves_replay(learner):
                folder.load_replay(name, replay)
        learner.events = EventFile(folder.open_behavior(name, learner.step), learner.step)
        learner.events.write_text(learner.step, "Hyperparameters", to_yaml(settings))
        start, flat = self.settings.checkpoint_settings, dict(flatten(unstructure(settings)))
        logged = LoggedRun(start.run_id, name, folder.path / name, learner.step, flat)
        learner.loggers = Loggers(logged, start.loggers, learner.events)
        learner.scorer.lessons_left = self.curriculum.lessons_left
        learner.last_step = round(self.pause_at * settings.max_steps)
        learner.run_statistics, learner.on_score = self._statistics, self.on_score
        best, resuming = folder.path / f"{name}-best.onnx", learner.origin == "resumed"
        learner.best = BestModel(best, learner.policy.actor, settings, resuming)
        learner.best.is_exportable = learner.is_exportable
        self.settings = attrs.evolve(
            self.settings, behaviors=self.settings.behaviors | {name: settings}
        )
        # Without `force`, so that running the saved file cannot wipe the run it describes.
        harmless = attrs.evolve(self.settings.checkpoint_settings, force=False)
        by_auto = self.chooser.is_needed or (resuming and was_chosen_by_auto(folder.path))
        text = to_yaml(attrs.evolve(self.settings, checkpoint_settings=harmless))
        folder.write_configuration(AUTO_HEADING * by_auto + text)
        limit = f", to step {settings.max_steps}" if settings.max_steps < NO_LIMIT else ""
        log.info("%s: training with %s %s%s.", name, settings.trainer_type, learner.plan, limit)
        learner.physician.say(cannot_learn(settings, learner.step), learner.step)
        for advice in without_effect(settings, learner.spec):
            log.warning("%s: %s", name, advice.text)

    def _statistics(self) -> dict[str, float]:
        numbers = self.curriculum.lesson_numbers
        shares = {
            f"Time/{name.capitalize()}": share for name, share in self.stopwatch.shares().items()
        }
        return shares | {f"Environment/Lesson Number/{name}": n for name, n in numbers.items()}

    def due_for_saving(self) -> list[Learner]:
        minutes = self.settings.checkpoint_settings.checkpoint_minutes
        if not self.folder:
            return []
        if 0 < 60 * minutes < time.monotonic() - self._saved_at:
            self._saved_at = time.monotonic()
            return [
                learner for learner in self.learners.values() if learner.step != learner.saved_step
            ]
        return [learner for learner in self.learners.values() if _passed_an_interval(learner)]

    def save(self, learners: list[Learner]) -> None:
        """Save in the middle of a run, where a full disk is no reason to lose the rest of it."""
        for learner in learners:
            try:
                self._save(learner)
            except OSError as error:
                log.warning(
                    "Could not save %s (%s). Training goes on; free some space.",
                    learner.name,
                    error,
                )

    def sum_up(self) -> None:
        learners = self.learners.values()
        report = self.stopwatch.report(
            could_overlap=not any(learner.settings.threaded for learner in learners),
            in_unity=is_unity(self.settings.env_settings.env_path),
        )
        if any(learner.step > learner.first_step for learner in learners):
            log.info("%s", report)
        for learner in learners:
            if learner.events:
                learner.events.write_text(learner.step, "Time", report)
            if found := [f"\n  - {each.text}" for each in learner.physician.diagnoses.values()]:
                log.info("%s: what stood in the way of learning:%s", learner.name, "".join(found))

    def close(self) -> None:
        for learner in self.learners.values():
            if learner.best:
                learner.best.close()
            if learner.loggers:
                learner.loggers.close()

    def save_finally(self) -> None:
        """Save every learner that can be saved, and only then raise the first failure."""
        failures = []
        for learner in self.learners.values() if self.folder else ():
            try:
                learner.score(learner.step, last_chance=True)
                if not self.interrupted:
                    learner.examine_finally()
                verb = "Exported" if learner.is_exportable else "Saved"
                log.info("%s %s", verb, self._save(learner))
            except OSError as error:
                problem = (
                    f"Could not save {learner.name}: {error}. The last checkpoint still resumes."
                )
                failures.append(TiltyardError(problem))
            except TiltyardError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def _save(self, learner: Learner) -> str:
        assert learner.updater
        with learner.updater.paused():
            try:
                return self._write(learner)
            except OSError as error:
                if error.errno != errno.ENOSPC or not self.folder or not self.folder.make_room():
                    raise
                log.warning("The disk is full, so all but the two newest checkpoints were removed.")
                return self._write(learner)

    def _write(self, learner: Learner) -> str:
        assert self.folder
        assert learner.algorithm
        if learner.best:
            learner.best.wait()
        learner.report_skipped_steps()
        learner.saved_step = learner.step
        self._saves += 1
        checkpoint = learner.checkpoint()
        checkpoint.state["mlagents_checkpoint"] = fingerprint(self.folder.path / learner.name)
        checkpoint.state["run"] = {
            "saves": self._saves,
            "curriculum": self.curriculum.state(),
            "learning_team": self.self_play.learning_team,
            "torch_random": _to_hex(torch.get_rng_state()),
            "cuda_random": _to_hex(torch.cuda.get_rng_state(self._device))
            if self._on_cuda
            else None,
        }
        model = export_policy(learner.actor).SerializeToString() if learner.is_exportable else None
        keep = learner.settings.keep_checkpoints
        path = self.folder.save_behavior(
            learner.name, learner.step, checkpoint.to_bytes(), model, keep
        )
        if learner.algorithm.replay is not None and _saves_replay(learner):
            self.folder.save_replay(learner.name, learner.algorithm.replay)
        self._write_logs(self.folder)
        return str(path)

    def _write_logs(self, folder: RunFolder) -> None:
        status: dict[str, dict[str, object]] = {
            name: {"lesson_num": number} for name, number in self.curriculum.lesson_numbers.items()
        }
        for name, learner in self.learners.items():
            entry = status.setdefault(name, {})
            entry.update(folder.checkpoint_entries(name, learner.rewards_by_checkpoint))
            if learner.snapshots:
                entry["elo"] = learner.snapshots.elo
        status["metadata"] = {
            "stats_format_version": STATUS_VERSION,
            "tiltyard_version": version("tiltyard"),
            "torch_version": str(torch.__version__),
        }
        folder.write_log("training_status.json", status)
        found = {
            name: [each._asdict() for each in learner.physician.history]
            for name, learner in self.learners.items()
        }
        folder.write_log(DIAGNOSES, {"version": DIAGNOSES_VERSION, "behaviors": found})
        folder.write_log("timers.json", self.stopwatch.tree())


def _to_hex(random_state: torch.Tensor) -> str:
    return random_state.numpy().tobytes().hex()


def _from_hex(text: str) -> torch.Tensor:
    return torch.tensor(list(bytes.fromhex(text)), dtype=torch.uint8)


def _saves_replay(learner: Learner) -> bool:
    tuning = learner.settings.hyperparameters
    return isinstance(tuning, OffPolicyHyperparameters) and tuning.save_replay_buffer


def _passed_an_interval(learner: Learner) -> bool:
    interval = learner.settings.steps_between_checkpoints
    last_step = min(learner.step, learner.settings.max_steps)  # past it, the weights stand still
    return last_step // interval > learner.saved_step // interval
