"""A run's folder, in ML-Agents' layout. Every write is atomic, and stays inside the folder."""

import json
import logging
import os
import re
import shutil
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from envs_api.errors import TiltyardError
from envs_api.files import PARTIAL_SUFFIX, write_atomically
from trainers.settings.run import CheckpointSettings, is_inside_path
from trainers.storage import checkpoints
from trainers.storage.layout import (
    BACKUP,
    BEST,
    CHECKPOINT_SUFFIX,
    CONFIGURATION,
    EARLIER,
    EVENT_FILES,
    LOCK,
    LOGS,
    SWEEP,
    TABLE,
    best_checkpoint,
    make_folder,
)
from trainers.storage.mlagents_backup import back_up_mlagents_files
from trainers.storage.replay import clear_replay

log = logging.getLogger(__name__)

STATUS_VERSION = "0.3.0"


def check_behavior_name(name: str) -> None:
    """The name comes from the game, and becomes a folder's."""
    if not is_inside_path(name) or re.search(r"[/\\]", name) or name in (LOGS, BACKUP):
        raise TiltyardError(f"The behavior name {name!r} cannot be a folder's name. Rename it.")


class RunFolder:
    """Open for writing from `claim` to `release`, by one process at a time."""

    def __init__(self, settings: CheckpointSettings) -> None:
        self._settings = settings
        self.path, self.run_id = settings.folder, settings.run_id
        self.logs = self.path / LOGS
        self._lock = FileLock(self.logs / LOCK)
        self._replaced, self._configuration = False, ""

    def holds_a_run(self) -> bool:
        """False too for what a launch that never reached an agent leaves behind."""
        return self.path.is_dir() and any(entry.name != LOGS for entry in self.path.iterdir())

    def claim(self) -> None:
        settings, run = self._settings, f"The run '{self._settings.run_id}'"
        if settings.resume and not (self.holds_a_run() or self.logs.is_dir()):
            raise TiltyardError(
                f"{run} cannot be resumed: there is nothing in {self.path}. "
                "Check --run-id and --results-dir, or leave out --resume."
            )
        if (self.path / SWEEP).exists():
            raise TiltyardError(f"{self.path} holds a sweep. Choose another --run-id.")
        self._take_lock()
        if self.holds_a_run() and not (settings.resume or settings.force):
            self.release()
            raise TiltyardError(
                f"{run} exists already, in {self.path}. Add --resume to continue it or --force to "
                "replace it, or choose another --run-id."
            )
        back_up_mlagents_files(self.path)

    def release(self) -> None:
        self._lock.release()

    def _take_lock(self) -> None:
        make_folder(self.logs)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise TiltyardError(
                f"The run '{self._settings.run_id}' is in use by another process. Stop that, or "
                "choose another --run-id."
            ) from None
        self._lock_file = (self.logs / LOCK).stat()

    def rewrite_if_removed(self, name: str) -> None:
        """What a save would otherwise take for granted."""
        lock = self.logs / LOCK
        if not (lock.exists() and os.path.samestat(lock.stat(), self._lock_file)):
            log.warning("%s was removed, and is written again.", self.path)
            self._lock.release(force=True)
            self._take_lock()
        make_folder(self.path / name)
        if not (self.path / CONFIGURATION).exists():
            self.write_configuration(self._configuration)

    def open_behavior(self, name: str, step: int = 0, replaces: Sequence[Path] = ()) -> Path:
        """Make a behavior's folder. Under --force the old run, and any others that it
        `replaces`, go only as the new one begins.
        """
        if not (self._settings.resume or self._replaced):
            self._replaced = True
            for other in filter(Path.is_dir, replaces):
                _remove_run(other)
            _clear_behaviors(self.path)
        folder = make_folder(self.path / name)
        for leftover in folder.glob(f"*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        for later_step, path in checkpoints.list_checkpoints(folder):
            if later_step > step:  # resuming passed over it, and it must not pose as a fallback
                path.replace(path.with_suffix(".damaged"))
                path.with_suffix(".onnx").unlink(missing_ok=True)
        return folder

    def save_behavior(
        self,
        name: str,
        step: int,
        checkpoint: bytes,
        model: bytes | None,
        shipped: bytes | None,
        keep: int,
    ) -> Path:
        """Write a checkpoint, its model and the `shipped` model. Only then do old ones go."""
        folder = self.path / name
        path = folder / f"{name}-{step}{CHECKPOINT_SUFFIX}"
        write_atomically(path, checkpoint)
        latest = self.path / f"{name}.onnx"
        if model is None or shipped is None:
            latest.unlink(missing_ok=True)  # a replaced run's
        else:
            if not path.with_suffix(".pt").exists():  # or the model of this step is ML-Agents' own
                write_atomically(path.with_suffix(".onnx"), model)
            write_atomically(latest, shipped)
        if keep > 0:  # never under 2, for one to fall back on
            for _, spare in checkpoints.list_checkpoints(folder)[: -max(keep, 2)]:
                _remove_checkpoint(spare)
        return path if model is None else latest

    def save_best(self, name: str, checkpoint: bytes | None, model: bytes | None) -> None:
        path = best_checkpoint(self.path / name)
        if (onnx := path.with_suffix(".onnx")).exists() and not path.exists():
            kept = onnx.replace(onnx.with_name(f"{name}-earlier{BEST}.onnx"))
            log.info("%s has no checkpoint, and is kept as %s.", onnx.name, kept.name)
        if checkpoint:
            write_atomically(path, checkpoint)
        if model:
            write_atomically(onnx, model)
        for stale in [onnx] * (not model) + [path] * (not checkpoint):
            stale.unlink(missing_ok=True)

    def save_earlier(self, name: str, kept: Sequence[checkpoints.Checkpoint]) -> None:
        """Each is written once, and then has its `path`."""
        folder = self.path / name
        for checkpoint in kept:
            if not (checkpoint.path and checkpoint.path.exists()):
                checkpoint.state["run_id"], step = self.run_id, checkpoint.state["step"]
                path = make_folder(folder / EARLIER) / f"{name}-{step}{CHECKPOINT_SUFFIX}"
                write_atomically(path, checkpoint.to_bytes())
                checkpoint.path = path
        _remove_earlier(folder, but={checkpoint.path for checkpoint in kept})

    def write_configuration(self, text: str) -> None:
        self._configuration = text
        write_atomically(self.path / CONFIGURATION, text.encode())

    def write_log(self, name: str, content: dict[str, Any]) -> None:
        write_atomically(self.logs / name, json.dumps(content, indent=4).encode())

    def checkpoint_entries(self, name: str, rewards: dict[str, float | None]) -> dict[str, Any]:
        """A behavior's entry in `training_status.json`. `rewards` are by step."""
        entries = [
            {
                "steps": step,
                "file_path": str(path.with_suffix(".onnx")),
                "reward": rewards.get(str(step)),
                "creation_time": path.stat().st_mtime,
                "auxillary_file_paths": [str(path)],  # ML-Agents' spelling
            }
            for step, path in checkpoints.list_checkpoints(self.path / name)
        ]
        final = {"file_path": str(self.path / f"{name}.onnx"), "creation_time": time.time()}
        return {
            "checkpoints": entries,
            "final_checkpoint": entries[-1] | final if entries else None,
        }


def _clear_behaviors(run: Path) -> None:
    """Only of what we wrote."""
    for folder in [f for f in run.iterdir() if f.is_dir() and not f.is_symlink()]:
        stored, best = checkpoints.list_checkpoints(folder), best_checkpoint(folder)
        for _, path in stored:
            _remove_checkpoint(path)
        clear_replay(folder)
        _remove_earlier(folder)
        ends = ("", BEST, f"-earlier{BEST}") if stored else (BEST,)
        models = (run / f"{folder.name}{end}.onnx" for end in ends)
        for path in (*folder.glob(EVENT_FILES), folder / TABLE, *models, best):
            path.unlink(missing_ok=True)


def _remove_earlier(folder: Path, but: Collection[Path | None] = ()) -> None:
    if (folder / EARLIER).is_symlink():
        return
    for _, path in checkpoints.list_checkpoints(folder, EARLIER):
        if path not in but:
            path.unlink()
    with suppress(OSError):  # unless something is left
        (folder / EARLIER).rmdir()


def _remove_run(run: Path) -> None:
    other = RunFolder(CheckpointSettings(results_dir=str(run.parent), run_id=run.name, force=True))
    other.claim()
    _clear_behaviors(run)
    (run / CONFIGURATION).unlink(missing_ok=True)
    other.release()
    shutil.rmtree(other.logs)
    for folder in (*run.iterdir(), run):
        with suppress(OSError):  # unless the user has put something there
            folder.rmdir()


def _remove_checkpoint(path: Path) -> None:
    if not path.with_suffix(".pt").exists():
        path.with_suffix(".onnx").unlink(missing_ok=True)
    path.unlink()
