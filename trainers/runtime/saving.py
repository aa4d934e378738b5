"""When a run is saved, and all that is written then."""

import errno
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from envs_api.errors import TiltyardError
from trainers.export.layers import NotExportableError
from trainers.export.policy import export_policy
from trainers.monitoring.timing import Stopwatch
from trainers.runtime.behavior import Behavior
from trainers.runtime.curriculum import Curriculum
from trainers.storage.checkpoints import Checkpoint
from trainers.storage.folder import STATUS_VERSION, RunFolder
from trainers.storage.layout import DIAGNOSES, DIAGNOSES_VERSION
from trainers.storage.mlagents_checkpoints import fingerprint
from trainers.storage.origin import stamp
from trainers.storage.replay import ReplayStore

log = logging.getLogger(__name__)


@dataclass
class _Saved:
    behavior: Behavior
    replay: ReplayStore | None
    is_exportable: bool
    step: int
    progress: float
    rewards: dict[str, float | None]  # by each checkpoint's step


class Saver:
    def __init__(
        self,
        folder: RunFolder,
        minutes: float,
        curriculum: Curriculum,
        stopwatch: Stopwatch,
        run_state: Callable[[str], dict[str, Any]],
    ) -> None:
        """`run_state` gives what the run adds to a behavior's checkpoint."""
        self._folder, self._seconds, self._run_state = folder, 60 * minutes, run_state
        self._curriculum, self._stopwatch = curriculum, stopwatch
        self._saved: dict[str, _Saved] = {}
        self._saved_at = time.monotonic()

    def add(self, behavior: Behavior, resumed: Checkpoint | None) -> None:
        learner, name = behavior.learner, behavior.name
        assert learner.algorithm
        buffer, replay = learner.algorithm.replay, None
        if buffer is not None and getattr(learner.algorithm.tuning, "save_replay_buffer", True):
            replay = ReplayStore(self._folder.path / name, buffer, resuming=bool(resumed))
        progress = learner.progress.at(learner.step)
        rewards = resumed.state.get("rewards", {}) if resumed else {}
        self._saved[name] = _Saved(behavior, replay, True, learner.step, progress, rewards)
        self._model(self._saved[name], learner.checkpoint())  # now, rather than failing after hours

    @property
    def models(self) -> dict[str, Path]:
        exported = (name for name, saved in self._saved.items() if saved.is_exportable)
        return {name: self._folder.path / f"{name}.onnx" for name in exported}

    def due(self) -> list[str]:
        if 0 < self._seconds < time.monotonic() - self._saved_at:
            self._saved_at = time.monotonic()
            return [
                n for n, saved in self._saved.items() if saved.behavior.learner.step != saved.step
            ]
        return [name for name, saved in self._saved.items() if _passed_an_interval(saved)]

    def save(self, names: list[str]) -> None:
        """In the middle of a run, where a full disk is no reason to lose the rest of it."""
        for name in names:
            try:
                self._save(self._saved[name])
            except OSError as error:
                log.warning(
                    "Could not save %s (%s). Training goes on; free some space.", name, error
                )

    def save_finally(self) -> None:
        """Save every behavior that can be saved, and only then raise the first failure."""
        failures = []
        for name, saved in self._saved.items():
            try:
                path = self._save(saved)
                log.info("%s %s", "Exported" if path.suffix == ".onnx" else "Saved", path)
            except OSError as error:
                problem = f"Could not save {name}: {error}. The last checkpoint still resumes."
                failures.append(TiltyardError(problem))
            except TiltyardError as error:
                failures.append(error)
        for saved in self._saved.values():
            if saved.replay:
                saved.replay.close()
        if failures:
            raise failures[0]

    def _save(self, saved: _Saved) -> Path:
        """On a full disk the oldest experience makes room. Checkpoints never do."""
        while True:
            try:
                return self._write(saved)
            except OSError as error:
                stores = (each.replay for each in self._saved.values() if each.replay)
                is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                if not (is_full and any(store.remove_oldest() for store in stores)):
                    raise

    def _write(self, saved: _Saved) -> Path:
        behavior, folder = saved.behavior, self._folder
        learner, evaluator, name = behavior.learner, behavior.evaluator, behavior.name
        assert evaluator
        assert behavior.reporter.loggers
        folder.rewrite_if_removed(name)
        behavior.reporter.loggers.rewrite_if_removed()
        learner.report_skipped_steps()
        saved.step, keep = learner.step, learner.settings.keep_checkpoints
        saved.rewards[str(learner.step)] = behavior.reporter.recent_reward
        saved.rewards = dict(list(saved.rewards.items())[-max(keep, 0) :])
        saved.progress = learner.progress.at(learner.step)
        best_model = None
        if best := evaluator.best.checkpoint:  # first, since the newest may refer to it
            best.state |= {"score": evaluator.best.score, "run_id": folder.run_id}
            best_model = self._model(saved, best)
        folder.save_best(name, best.to_bytes() if best else None, best_model)
        folder.save_earlier(name, evaluator.earlier.checkpoints)
        checkpoint = learner.checkpoint()
        if tensor := checkpoint.first_not_finite():
            raise TiltyardError(
                f"{name}: {tensor} is not finite, so no checkpoint was written and the last "
                "good one stands. Lower the learning_rate, and --resume."
            )
        checkpoint.state |= self._run_state(name) | {
            "run_id": folder.run_id,
            "rewards": saved.rewards,
            "evaluator": evaluator.state(),
            "diagnoses": behavior.diagnostics.history,
            "mlagents_checkpoint": fingerprint(folder.path / name),
        }
        model = self._model(saved, checkpoint)
        shipped = best_model if evaluator.best.is_confirmed else model
        path = folder.save_behavior(name, learner.step, checkpoint.to_bytes(), model, shipped, keep)
        self._write_logs()
        if saved.replay:
            with learner.paused():
                saved.replay.begin_saving()
        return path

    def _model(self, saved: _Saved, checkpoint: Checkpoint) -> bytes | None:
        actor, record = (
            saved.behavior.learner.exported_policy(checkpoint).actor,
            checkpoint.state.get("game_record"),
        )
        try:
            exported = export_policy(actor, record, checkpoint.observations)
            model = stamp(exported, checkpoint, self._curriculum.samplers()).SerializeToString()
        except NotExportableError as error:
            if saved.is_exportable:
                name = saved.behavior.name
                log.warning(
                    "%s trains, and its run can be played, but it gets no .onnx. %s", name, error
                )
            model = None
        saved.is_exportable = model is not None
        return model

    def _write_logs(self) -> None:
        numbers, folder, found = self._curriculum.lesson_numbers, self._folder, {}
        status: dict[str, dict[str, object]] = {n: {"lesson_num": x} for n, x in numbers.items()}
        for name, saved in self._saved.items():
            entry = status.setdefault(name, {})
            entry.update(folder.checkpoint_entries(name, saved.rewards))
            if snapshots := saved.behavior.learner.snapshots:
                entry["elo"] = snapshots.elo
            found[name] = [each._asdict() for each in saved.behavior.diagnostics.history]
        status["metadata"] = {
            "stats_format_version": STATUS_VERSION,
            "tiltyard_version": version("tiltyard"),
            "torch_version": str(torch.__version__),
        }
        folder.write_log("training_status.json", status)
        folder.write_log(DIAGNOSES, {"version": DIAGNOSES_VERSION, "behaviors": found})
        folder.write_log("timers.json", self._stopwatch.tree())


def _passed_an_interval(saved: _Saved) -> bool:
    learner = saved.behavior.learner
    settings, progress = learner.settings, learner.progress
    if settings.even_checkpoints and (count := settings.keep_checkpoints) > 0:
        return int(count * progress.at(learner.step)) > int(count * saved.progress)
    last_step = min(
        learner.step, settings.max_steps or learner.step
    )  # the weights then stand still
    return last_step // settings.checkpoint_interval > saved.step // settings.checkpoint_interval
