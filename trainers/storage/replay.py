"""A replay buffer on disk: files of whole trajectories, each written once.

`<first>-<stop>.npz` holds the rows numbered from `first` up to `stop`. Any of the files may be
missing, so a kill at any moment leaves a buffer that loads.
"""

import logging
import re
import shutil
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from envs_api.errors import TiltyardError
from envs_api.files import replacing
from envs_api.steps import Array
from trainers.experience import keys
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.priorities import PrioritizedReplay
from trainers.experience.trajectory import Trajectories
from trainers.experience.update_buffer import UpdateBuffer
from trainers.storage.layout import REPLAY, make_folder

log = logging.getLogger(__name__)

REPLAY_VERSION = 2
_PRIORITIES = "priorities.npz"  # apart from the rows, since they keep changing
_FILE_BYTES, _FEWEST_FILES = 2**24, 16  # the most in a file; and for a whole buffer
_DISK_SHARE = 0.9  # of the free space. The rest is left for checkpoints, and for other programs
_UNREADABLE = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile


class ReplayStore:
    def __init__(self, behavior_folder: Path, buffer: UpdateBuffer, *, resuming: bool) -> None:
        self._folder, self._buffer = behavior_folder / REPLAY, buffer
        self._single_file = self._folder.with_suffix(".npz")  # format 1
        self._offset = 0  # from a row's number in the buffer to its number on disk
        self._writer = ThreadPoolExecutor(1, "replay")
        self._writing: Future[None] | None = None
        if resuming:
            self._load()
        else:
            clear_replay(behavior_folder)

    def begin_saving(self) -> None:
        """Write what is new, in the background. The buffer must stand still only for this call."""
        buffer, held = self._buffer, self._buffer.held
        if held:
            stops = held.start + 1 + np.flatnonzero(buffer.column(keys.CLOSING, held))
            priorities = buffer.priorities() if isinstance(buffer, PrioritizedReplay) else None
            if self._writing:
                self._writing.cancel()  # if it has not begun, this one does its work
            self._writing = self._writer.submit(self._save, np.r_[held.start, stops], priorities)

    def close(self) -> None:
        """Waits until all is written."""
        self._writer.shutdown()

    def remove_oldest(self) -> bool:
        """To make room. Returns whether there was any."""
        for path in list(self._files().values())[:1]:
            path.unlink(missing_ok=True)
            return True
        return False

    def _files(self) -> dict[range, Path]:
        """By their rows' numbers in the buffer, oldest first."""
        names = (re.fullmatch(r"(\d+)-(\d+)\.npz", path.name) for path in self._folder.glob("*"))
        return {
            range(first - self._offset, stop - self._offset): self._folder / name
            for first, stop, name in sorted((int(m[1]), int(m[2]), m[0]) for m in names if m)
        }

    def _path(self, rows: range) -> Path:
        return self._folder / f"{rows.start + self._offset}-{rows.stop + self._offset}.npz"

    def _save(self, bounds: Array, priorities: Array | None) -> None:
        """`bounds` are the row numbers between which trajectories lie."""
        held, problem = int(bounds[-1] - bounds[0]), "The disk has too little room"
        try:
            make_folder(self._folder)
            taken = sum(path.stat().st_size for path in self._files().values())
            room = _DISK_SHARE * (taken + shutil.disk_usage(self._folder).free)
            fitting = bounds[bounds >= bounds[-1] - room // self._buffer.row_bytes]
            for rows, path in self._files().items():
                if rows.stop <= fitting[0]:
                    path.unlink()
            if priorities is not None:
                stop = np.array(bounds[-1] + self._offset)
                _write(self._folder / _PRIORITIES, {"stop": stop, "values": priorities})
            for rows in self._unsaved(fitting):
                self._save_rows(rows)
            self._single_file.unlink(missing_ok=True)
            if len(fitting) == len(bounds):
                return
        except (OSError, TiltyardError) as error:
            problem = f"Could not write to the disk ({error})"
        kept = min(sum(map(len, self._files())), held)
        log.warning(
            "%s, so %s holds only the newest %.0f%% of the replay buffer. Free some space.",
            *(problem, self._folder, 100 * kept / held),
        )

    def _unsaved(self, bounds: Array) -> Iterator[range]:
        """Newest first, in files of a size."""
        saved = list(self._files())
        size = min(_FILE_BYTES // self._buffer.row_bytes, (bounds[-1] - bounds[0]) // _FEWEST_FILES)
        stop = int(bounds[-1])
        while stop > bounds[0]:
            older = saved[-1].stop if saved else -1
            if older >= stop:
                stop = min(stop, saved.pop().start)
                continue
            first = bounds[min(bounds.searchsorted(stop - size), bounds.searchsorted(stop) - 1)]
            yield (rows := range(max(int(first), older), stop))
            stop = rows.start

    def _save_rows(self, rows: range) -> None:
        if (copied := self._buffer.copy_rows(rows)) is None:  # overwritten meanwhile
            return
        while True:
            try:
                return _write(self._path(rows), dict(copied.columns.items()))
            except OSError:
                if next(iter(self._files()), rows).start >= rows.start or not self.remove_oldest():
                    raise

    def _load(self) -> None:
        for leftover in self._folder.glob("*.partial"):
            leftover.unlink()
        files, loaded = self._files(), []
        priorities = _read(self._folder / _PRIORITIES) if files else None
        if not files:
            self._append_single_file(_read(self._single_file) or {})
        for rows, path in files.items():
            if not (columns := _read(path)) or len(columns.get(keys.CLOSING, ())) != len(rows):
                path.replace(path.with_suffix(".damaged"))
                continue
            if priorities and rows.stop <= priorities["stop"]:
                values = priorities["values"]
                places = np.array(rows) - priorities["stop"] + len(values)
                columns[keys.PRIORITY] = values[places.clip(min=0)]
            self._buffer.append(Trajectories(AgentBuffer(columns)))
            loaded.append((rows, path))
        stop = self._buffer.held.stop
        self._offset = loaded[-1][0].stop - stop if loaded else 0
        for rows, path in reversed(loaded):  # close any gaps, as the buffer has
            path.replace(self._path(range(stop - len(rows), stop)))
            stop -= len(rows)
        if self._buffer.steps:
            log.info("Restored %s steps of replay.", f"{self._buffer.steps:,}")

    def _append_single_file(self, arrays: Mapping[keys.Key, Array]) -> None:
        """Its arrays are `<first row>/<column>`, cut with no regard to trajectories."""
        chunks: dict[int, dict[keys.Key, Array]] = defaultdict(dict)
        for name, values in arrays.items():
            first, _, key = name.partition("/")
            chunks[int(first)][keys.Key(key)] = values
        if chunks:
            rows = AgentBuffer.concatenate([AgentBuffer(chunks.pop(n)) for n in sorted(chunks)])
            self._buffer.append(Trajectories(rows))


def clear_replay(behavior_folder: Path) -> None:
    if (folder := behavior_folder / REPLAY).is_symlink():
        folder.unlink()
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".npz").unlink(missing_ok=True)


def _write(path: Path, arrays: Mapping[Any, Any]) -> None:
    with replacing(path) as file:
        np.savez(file, version=np.array(REPLAY_VERSION), **arrays)


def _read(path: Path) -> dict[Any, Array] | None:
    try:
        with np.load(path, allow_pickle=False) as arrays:
            if arrays["version"] > REPLAY_VERSION:
                raise TiltyardError(f"{path} is from a newer Tiltyard. Upgrade Tiltyard.")
            return {name: arrays[name] for name in arrays.files if name != "version"}
    except FileNotFoundError:
        return None
    except _UNREADABLE as error:
        log.warning("%s is unreadable, so replay goes on without it: %s", path, error)
        return None
