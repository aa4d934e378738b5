"""A process that trains one run after another, so that a crash costs only the run in hand."""

import _thread
import gc
import logging
import multiprocessing
import signal
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from envs_api.errors import TiltyardError
from envs_api.processes import spawn
from trainers.settings.run import RunSettings
from trainers.storage.layout import LOGS

LOG_FILE = "trial.log"
_CLOSING_PATIENCE = 60


@dataclass(frozen=True)
class Job:
    settings: RunSettings
    until: float = 1.0  # the share of `max_steps` to pause at


@dataclass(frozen=True)
class Progress:
    behavior: str
    step: int
    seconds: float
    score: float
    reached_target: bool
    lessons_left: int
    max_steps: int | None


@dataclass(frozen=True)
class Finished:
    error: str | None = None
    interrupted: bool = False


class Worker(Protocol):
    def ask(self, message: Job | bool) -> Progress | Finished:
        """Begin a job, or say whether the one in hand goes on. Waits for its next news."""

    def close(self) -> None:
        """Have the job in hand save and stop. Safe from any thread."""


class LocalWorker:
    def __init__(self) -> None:
        self._process: Any = None
        self._closed = False

    def ask(self, message: Job | bool) -> Progress | Finished:
        if self._closed:
            return Finished(interrupted=True)
        if not (self._process and self._process.is_alive()) and isinstance(message, Job):
            self._launch()
        try:
            self._line.send(message)
            news: Progress | Finished = self._line.recv()
        except (EOFError, OSError):
            self._process.join()
            return Finished(f"its process died, with code {self._process.exitcode}", self._closed)
        return news

    def close(self) -> None:
        self._closed = True
        if self._process:
            self._keep_alive.close()
            self._process.join(_CLOSING_PATIENCE)
            self._process.kill()

    def _launch(self) -> None:
        (self._line, line), (self._keep_alive, keep_alive) = (
            multiprocessing.Pipe(),
            multiprocessing.Pipe(),
        )
        self._process = spawn(_serve, line, keep_alive, patience=_CLOSING_PATIENCE)
        line.close()
        keep_alive.close()


def _serve(line: Any, keep_alive: Any) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    cancelled, training = threading.Event(), threading.Event()

    def watch() -> None:
        """The pipe closes when the sweep ends, however it ends, so no trial is left running."""
        with suppress(EOFError, OSError):
            keep_alive.recv()
        cancelled.set()
        if training.is_set():
            _thread.interrupt_main()

    threading.Thread(target=watch, daemon=True).start()
    with suppress(EOFError, OSError, KeyboardInterrupt):
        while not cancelled.is_set():
            if line.poll(0.25):
                training.set()
                news = (
                    Finished(interrupted=True)
                    if cancelled.is_set()
                    else _train(line.recv(), line, cancelled)
                )
                training.clear()
                line.send(news)
                gc.collect()  # or the next run would freeze this one's buffers with all else


def _train(job: Job, line: Any, cancelled: threading.Event) -> Finished:
    # The sweep itself has no use for torch, so only its workers load it.
    from trainers.runtime.evaluator import ScoreReport
    from trainers.runtime.hardware import keep_freed_memory
    from trainers.runtime.run import Caller
    from trainers.runtime.session import run_session

    def report(score: ScoreReport) -> str | None:
        with suppress(EOFError, OSError):
            if not cancelled.is_set():
                line.send(Progress(*score))
                return None if _answer(line, cancelled) else "the sweep has pruned it"
        return None

    keep_freed_memory()
    start = job.settings.checkpoint_settings
    (start.folder / LOGS).mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(start.folder / LOGS / LOG_FILE, encoding="utf-8")
    logging.basicConfig(
        format="[%(levelname)s] %(message)s", level="INFO", handlers=[handler], force=True
    )
    try:
        run = run_session(job.settings, caller=Caller(on_score=report, pause_at=job.until))
    except (TiltyardError, OSError) as error:
        logging.error("%s", error)
        return Finished(str(error))
    except Exception as error:
        logging.exception("The trial failed.")
        return Finished(repr(error))
    finally:
        handler.close()
    return Finished(interrupted=run.interrupted)


def _answer(line: Any, cancelled: threading.Event) -> bool:
    while not line.poll(0.25):
        if cancelled.is_set():
            return True
    return bool(line.recv())
