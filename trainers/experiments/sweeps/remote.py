"""A sweep's worker on a cluster's node. Run folders travel there and back, so none is shared."""

import logging
import shutil
import tempfile
from pathlib import Path
from typing import cast

import attrs

from envs_api.files import write_atomically
from trainers.experiments.sweeps.worker import Finished, Job, LocalWorker, Progress
from trainers.runtime.cluster.joining import Cluster, NodeLostError, Resident
from trainers.settings.run import is_inside_path

log = logging.getLogger(__name__)

Files = dict[str, bytes]

_ATTEMPTS = 4


def _names_in(folder: Path) -> set[str]:
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "lock")
    return {path.relative_to(folder).as_posix() for path in files}


def _pack(folder: Path) -> Files:
    return {name: (folder / name).read_bytes() for name in _names_in(folder)}


def _unpack(files: Files, folder: Path) -> None:
    for name in filter(is_inside_path, files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, files[name])
    for name in _names_in(folder) - files.keys():
        (folder / name).unlink()


class Host(Resident):
    def __init__(self) -> None:
        self._worker, self._scratch = LocalWorker(), tempfile.TemporaryDirectory()

    def ask(self, message: Job | bool, files: Files) -> tuple[Progress | Finished, Files]:
        folder = Path(self._scratch.name, "run")
        if isinstance(message, Job):
            shutil.rmtree(folder, ignore_errors=True)
            _unpack(files, folder)
            start = message.settings.checkpoint_settings
            source = start.initialize_from and str(
                Path(start.results_dir, start.initialize_from).absolute()
            )
            start = attrs.evolve(
                start, results_dir=self._scratch.name, run_id="run", initialize_from=source
            )
            message = Job(attrs.evolve(message.settings, checkpoint_settings=start), message.until)
        news = self._worker.ask(message)
        return news, _pack(folder) if isinstance(news, Finished) else {}


class RemoteWorker:
    """If its node is lost, the job starts again on another, from the folder as it was sent."""

    def __init__(self, cluster: Cluster, number: int) -> None:
        self._cluster, self._number, self._closed = cluster, number, False
        self._host = cluster.place(Host, number)

    def ask(self, message: Job | bool) -> Progress | Finished:
        if isinstance(message, Job):
            self._job = message
        folder = self._job.settings.checkpoint_settings.folder
        for _ in range(_ATTEMPTS):
            try:
                sent = _pack(folder) if isinstance(message, Job) else {}
                news, files = self._cluster.result(self._host.ask.remote(message, sent))
            except NodeLostError:
                if self._closed:
                    return Finished(interrupted=True)
                log.warning("%s was lost with its node, and starts again elsewhere.", folder.name)
                self._host, message = self._cluster.place(Host, self._number), self._job
                continue
            if files:
                _unpack(files, folder)
            return cast(Progress | Finished, news)
        return Finished("it keeps dying on the cluster")

    def close(self) -> None:
        self._closed = True
        self._cluster.ray.kill(self._host)
