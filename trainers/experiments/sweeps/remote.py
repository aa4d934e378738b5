"""A sweep's worker on a cluster's node. Run folders travel there and back, so none is shared."""

import logging
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import cast

import attrs

from envs_api.files import PARTIAL_SUFFIX, write_atomically
from trainers.experiments.sweeps.worker import Finished, Job, LocalWorker, Progress
from trainers.runtime.cluster.joining import Cluster, NodeLostError, RayActor
from trainers.settings.run import is_inside_path
from trainers.storage.layout import CHECKPOINT_SUFFIX, LOCK, has_checkpoint

log = logging.getLogger(__name__)

Files = dict[str, bytes]

_ATTEMPTS = 4


def _names_in(folder: Path) -> set[str]:
    files = (p for p in folder.rglob("*") if p.is_file() and p.suffix != PARTIAL_SUFFIX)
    return {path.relative_to(folder).as_posix() for path in files if path.name != LOCK}


def _pack(folder: Path) -> Files:
    files = {}
    for name in _names_in(folder):
        with suppress(FileNotFoundError):  # old replay is removed in the background
            files[name] = (folder / name).read_bytes()
    return files


def _unpack(files: Files, folder: Path) -> None:
    for name in filter(is_inside_path, files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, files[name])
    for name in _names_in(folder) - files.keys():
        (folder / name).unlink()


class Host(RayActor):
    def __init__(self) -> None:
        self._worker, self._scratch = LocalWorker(), tempfile.TemporaryDirectory()
        self._sent: set[str] = set()

    def ask(self, message: Job | bool, files: Files) -> tuple[Progress | Finished, Files]:
        folder = Path(self._scratch.name, "run")
        if isinstance(message, Job):
            shutil.rmtree(folder, ignore_errors=True)
            _unpack(files, folder)
            start = message.settings.checkpoint_settings
            source = start.initialize_from and str(
                Path(start.results_dir, start.initialize_from).absolute()
            )
            resume = has_checkpoint(folder)  # perhaps one from a node that was lost
            start = attrs.evolve(start, resume=resume, force=not resume)
            start = attrs.evolve(
                start,
                results_dir=self._scratch.name,
                run_id="run",
                initialize_from=None if resume else source,
            )
            message = Job(attrs.evolve(message.settings, checkpoint_settings=start), message.until)
        news = self._worker.ask(message)
        # The job stands still until it is answered, so its files are whole.
        known, self._sent = (
            self._sent,
            {n for n in _names_in(folder) if n.endswith(CHECKPOINT_SUFFIX)},
        )
        return news, _pack(folder) if isinstance(news, Finished) or self._sent - known else {}


class RemoteWorker:
    """If its node is lost, the job resumes on another, from its last checkpoint."""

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
