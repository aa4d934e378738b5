"""A run's folder, in ML-Agents' layout. Every write is atomic, and stays inside the folder."""

import json
import logging
import re
import time
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from envs_api.errors import TiltyardError
from envs_api.files import PARTIAL_SUFFIX, replacing, write_atomically
from trainers.experience.update_buffer import UpdateBuffer
from trainers.settings.run import CheckpointSettings, is_inside_path
from trainers.storage import checkpoints
from trainers.storage.layout import (
    BACKUP,
    CHECKPOINT_SUFFIX,
    CONFIGURATION,
    EVENT_FILES,
    LOCK,
    LOGS,
    REPLAY,
    SWEEP,
    TABLE,
    make_folder,
)
from trainers.storage.mlagents_backup import back_up_mlagents_files

log = logging.getLogger(__name__)

STATUS_VERSION, REPLAY_VERSION = "0.3.0", 1


def check_behavior_name(name: str) -> None:
    """The name comes from the game, and becomes a folder's."""
    if not is_inside_path(name) or re.search(r"[/\\]", name) or name in (LOGS, BACKUP):
        raise TiltyardError(f"The behavior name {name!r} cannot be a folder's name. Rename it.")


class RunFolder:
    """Open for writing from `claim` to `release`, by one process at a time."""

    def __init__(self, settings: CheckpointSettings) -> None:
        self._settings = settings
        self.path = settings.folder
        self.logs = self.path / LOGS
        self._lock = FileLock(self.logs / LOCK)
        self._replaced = False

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
        make_folder(self.logs)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise TiltyardError(
                f"{run} is in use by another process. Stop that, or choose another --run-id."
            ) from None
        if self.holds_a_run() and not (settings.resume or settings.force):
            self.release()
            raise TiltyardError(
                f"{run} exists already, in {self.path}. Add --resume to continue it or --force to "
                "replace it, or choose another --run-id."
            )
        back_up_mlagents_files(self.path)

    def release(self) -> None:
        self._lock.release()

    def open_behavior(self, name: str, step: int = 0) -> Path:
        """Make a behavior's folder. Under --force the old run goes only as the new one begins."""
        if not (self._settings.resume or self._replaced):
            self._replaced = True
            for folder in self.path.iterdir():
                if folder.is_dir() and not folder.is_symlink():
                    self._clear_behavior(folder)
        folder = make_folder(self.path / name)
        for leftover in folder.glob(f"*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        for later_step, path in checkpoints.list_checkpoints(folder):
            if later_step > step:  # resuming passed over it, and it must not pose as a fallback
                path.replace(path.with_suffix(".damaged"))
                path.with_suffix(".onnx").unlink(missing_ok=True)
        return folder

    def save_behavior(
        self, name: str, step: int, checkpoint: bytes, model: bytes | None, keep: int
    ) -> Path:
        """Write a checkpoint and its model, and only then let old ones go."""
        folder = self.path / name
        path = folder / f"{name}-{step}{CHECKPOINT_SUFFIX}"
        write_atomically(path, checkpoint)
        latest = self.path / f"{name}.onnx"
        if model is None:
            latest.unlink(missing_ok=True)  # a replaced run's
        else:
            if not path.with_suffix(".pt").exists():  # or the model of this step is ML-Agents' own
                write_atomically(path.with_suffix(".onnx"), model)
            write_atomically(latest, model)
        if keep > 0:
            _prune(folder, keep)
        return path if model is None else latest

    def make_room(self) -> bool:
        """Remove every checkpoint that can be spared, and say whether there was any."""
        folders = (f for f in self.path.iterdir() if f.is_dir() and not f.is_symlink())
        return sum(_prune(folder, keep=1) for folder in folders) > 0

    def save_replay(self, name: str, replay: UpdateBuffer) -> None:
        arrays: dict[str, Any] = {"version": np.array(REPLAY_VERSION), **replay.arrays()}
        with replacing(self.path / name / REPLAY) as file:
            np.savez(file, **arrays)

    def load_replay(self, name: str, replay: UpdateBuffer) -> None:
        path = self.path / name / REPLAY
        try:
            with np.load(path, allow_pickle=False) as arrays:
                if arrays["version"] > REPLAY_VERSION:
                    raise TiltyardError(f"{path} is from a newer Tiltyard. Upgrade Tiltyard.")
                arrays.files.remove("version")
                replay.append_arrays(arrays)
            log.info("Restored %s steps of replay.", f"{replay.steps:,}")
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            log.warning("The replay buffer is refilled, since %s is unreadable: %s", path, error)

    def write_configuration(self, text: str) -> None:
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

    def _clear_behavior(self, folder: Path) -> None:
        for _, path in checkpoints.list_checkpoints(folder):
            _remove_checkpoint(path)
        for path in (*folder.glob(EVENT_FILES), folder / REPLAY, folder / TABLE):
            path.unlink(missing_ok=True)


def _prune(folder: Path, keep: int) -> int:
    spare = checkpoints.list_checkpoints(folder)[: -max(keep, 2)]  # 2, for one to fall back on
    for _, path in spare:
        _remove_checkpoint(path)
    return len(spare)


def _remove_checkpoint(path: Path) -> None:
    if not path.with_suffix(".pt").exists():
        path.with_suffix(".onnx").unlink(missing_ok=True)
    path.unlink()
