"""Python environments in processes of their own, watched as Unity players are."""

import logging
import multiprocessing
import pickle
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from multiprocessing import connection
from typing import Any

import cloudpickle

from envs_api.adapters.copies import Copy, Restarts
from envs_api.adapters.factory import EnvironmentFactory
from envs_api.adapters.legacy_api import Env
from envs_api.adapters.spaces import Entry
from envs_api.environment import NotReadyError, RestartedError
from envs_api.errors import TiltyardError, blame_user_code
from envs_api.parameters import Sampler
from envs_api.pool import Exchange, Pool
from envs_api.processes import kill_family, spawn
from envs_api.steps import Actions
from envs_api.unity.pool import LaunchOptions

log = logging.getLogger(__name__)

_MOMENT, _CLOSING_SECONDS = 0.25, 3.0


def _serve(pipe: Any, make: bytes, number: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl+C is for the trainer, which then closes us
    with suppress(EOFError, ConnectionError):  # the trainer has gone
        try:
            with closing(served := pickle.loads(make)(number)):
                while request := pipe.recv():
                    pipe.send(getattr(served, request[0])(request[1]))
        except Exception as error:
            pipe.send(blame_user_code(error) or str(error))


@dataclass
class _Worker:
    process: Any
    pipe: Any
    restart_times: list[float] = field(default_factory=list)
    has_played: bool = False
    was_signalled: bool = False
    deadline: float | None = None  # while an answer is owed


class WorkerProcesses:
    """Calls methods of the objects that `make(number)` gives, each in a process of its own."""

    def __init__(
        self, make: Callable[[int], Any], launch: LaunchOptions, *, restarts: bool
    ) -> None:
        self._launch, self._make, self._restarts = launch, cloudpickle.dumps(make), restarts
        self._workers = [_Worker(*self._start(agent)) for agent in range(launch.count)]
        self._asked: tuple[str, list[int]] | None = None
        self._answers: dict[int, Any] = {}

    def __len__(self) -> int:
        return len(self._workers)

    def close(self) -> None:
        for worker in self._workers:
            with suppress(OSError):
                worker.pipe.send(None)
        deadline = time.monotonic() + _CLOSING_SECONDS
        for worker in self._workers:
            worker.process.join(max(deadline - time.monotonic(), 0))
            _kill(worker)

    def _start(self, agent: int) -> tuple[Any, Any]:
        ours, theirs = multiprocessing.Pipe()
        process = spawn(_serve, theirs, self._make, agent)
        theirs.close()
        return process, ours

    def ask(self, method: str, arguments: Mapping[int, Any]) -> list[Any]:
        """After a `NotReadyError`, the same call is to be made again."""
        if self._asked != (request := (method, list(arguments))):
            self._await_answers()  # those to a request that was abandoned
            self._asked, self._answers = request, {}
            for agent, argument in arguments.items():
                (worker := self._workers[agent]).deadline = time.monotonic() + self._launch.timeout
                with suppress(OSError):  # its death shows when the answer is read
                    worker.pipe.send((method, argument))
        self._await_answers()
        self._asked = None
        return [self._answers[agent] for agent in arguments]

    def _await_answers(self) -> None:
        until = time.monotonic() + _MOMENT
        while owing := {a: w for a, w in enumerate(self._workers) if w.deadline is not None}:
            pipes = [worker.pipe for worker in owing.values()]
            ready = connection.wait(pipes, max(until - time.monotonic(), 0))
            for agent, worker in owing.items():
                if worker.pipe in ready:
                    self._read(agent)
                elif not ready and not worker.process.is_alive():  # its child holds the pipe open
                    self._replace(agent)
                elif not ready and time.monotonic() > (worker.deadline or 0):
                    self._replace(
                        agent, f"gave no answer in {self._launch.timeout:g} s (--timeout-wait)"
                    )
            if not ready:
                raise NotReadyError

    def _read(self, agent: int) -> None:
        worker = self._workers[agent]
        try:
            answer = worker.pipe.recv()
        except (EOFError, OSError):
            return self._replace(agent)
        if isinstance(answer, str):
            raise TiltyardError(answer)
        self._answers[agent], worker.deadline, worker.has_played = answer, None, True
        return None

    def _replace(self, agent: int, event: str | None = None) -> None:
        worker, name = self._workers[agent], f"Copy {agent} of {self._launch.path}"
        worker.process.join(0 if event else _CLOSING_SECONDS)
        if (worker.process.exitcode or 0) < 0 and not worker.was_signalled:
            # A scheduler or a closing terminal signals the trainer too. Let it stop first.
            worker.was_signalled = True
            raise NotReadyError
        event = event or f"crashed, with exit code {worker.process.exitcode}"
        _kill(worker)
        worker.deadline = self._asked = None
        if not self._restarts:
            raise TiltyardError(f"{self._launch.path} {event}.")
        if not (worker.has_played or worker.restart_times):
            raise TiltyardError(f"{name} {event} as it started. Try it with --workers none.")
        if limit := self._launch.restart_limit_reached(worker.restart_times):
            raise TiltyardError(f"{name} {event}, and may not restart again: {limit}.")
        log.warning("%s %s. Restarting it.", name, event)
        times = [*worker.restart_times, time.monotonic()]
        self._workers[agent] = _Worker(*self._start(agent), times)
        raise RestartedError


class InWorkers(WorkerProcesses):
    def __init__(self, factory: EnvironmentFactory, first: Env, launch: LaunchOptions) -> None:
        """`first` is only looked at, and may be closed."""
        super().__init__(lambda agent: Copy(factory.make(), agent), launch, restarts=True)
        self.first, self.games = first, [first]

    def step(self, actions: Mapping[int, Any]) -> list[Entry]:
        return self.ask("step", actions)

    def reset(self, restarts: Restarts) -> list[Entry]:
        return self.ask("reset", restarts)


class IsolatedPool(Pool):
    """A pool in a process of its own, whose crash or hang is only an error in this one."""

    def __init__(self, open_pool: Callable[[], Pool], launch: LaunchOptions) -> None:
        one = replace(launch, count=1)
        self._worker = WorkerProcesses(lambda _: _ServedPool(open_pool()), one, restarts=False)
        self._calls: list[tuple[Any, ...]] = []

    def receive(self) -> list[Exchange]:
        with suppress(NotReadyError):
            (exchanges,), self._calls = self._worker.ask("receive", {0: self._calls}), []
            return list(exchanges)
        return []

    def send(self, worker: int, actions: Mapping[str, Actions]) -> None:
        self._calls.append(("send", worker, actions))

    def reset(self) -> None:
        self._calls.append(("reset",))

    def set_parameters(self, samplers: Mapping[str, Sampler]) -> None:
        self._calls.append(("set_parameters", samplers))

    def close(self) -> None:
        self._worker.close()


class _ServedPool:
    def __init__(self, pool: Pool) -> None:
        self._pool, self.close = pool, pool.close

    def receive(self, calls: list[tuple[Any, ...]]) -> list[Exchange]:
        for method, *arguments in calls:
            getattr(self._pool, method)(*arguments)
        return self._pool.receive()


def _kill(worker: _Worker) -> None:
    if worker.process.is_alive():
        kill_family(worker.process.pid)
    worker.process.join()
    worker.pipe.close()
