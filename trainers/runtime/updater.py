"""When an algorithm learns: in turn with the game, or beside it on a thread of its own."""

import copy
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor

from trainers.algorithms.algorithm import Algorithm
from trainers.experience.device import wait_for
from trainers.experience.trajectory import Trajectories
from trainers.networks.actor import Actor
from trainers.networks.precision import set_mixed_precision
from trainers.runtime import hardware


class Publisher:
    """Keeps the actor that plays in step with the one that learns. They may be one and the same."""

    def __init__(self, learning: Actor, device: torch.device, *, separate: bool) -> None:
        self.version = 0  # how many updates the playing actor has had
        self.actor, self._learning, self._device = learning, learning, device
        self._published: deque[tuple[dict[str, Tensor], int]] = deque()
        if separate:
            self.actor = copy.deepcopy(learning).to(device)
            set_mixed_precision(self.actor, on=False)
        self._tensors = self.actor.state_dict()

    def publish(self, version: int, *, weights: bool) -> None:
        """From the learning side: offer the normalisers, and with them perhaps the weights."""
        tensors = {}
        if self.actor is not self._learning:
            source = self._learning.published(weights=weights)
            tensors = {name: tensor.to(self._device, copy=True) for name, tensor in source.items()}
        self._published.append((tensors, version))

    def adopt(self) -> None:
        """From the playing side, between exchanges, so that no action sees half an update."""
        while self._published:
            tensors, self.version = self._published.popleft()
            for name, tensor in tensors.items():
                self._tensors[name].copy_(tensor)


class Updater:
    """Learns in turn with the game, which waits meanwhile."""

    def __init__(self, algorithm: Algorithm, publisher: Publisher, threads: int) -> None:
        self._algorithm, self._publisher, self._threads = algorithm, publisher, threads
        self._state = algorithm.context.progress.state
        self._step = 0
        publisher.version = self._state.updates

    def submit(self, trajectories: Trajectories, step: int) -> None:
        self._observe(trajectories, step)

    def work(self, should_stop: Callable[[], bool]) -> bool:
        """Called once an exchange. Returns whether it took time to learn."""
        if due := self._algorithm.is_due():
            self.update(should_stop)
            wait_for(self._algorithm.context.device)  # or acting would be charged for that time
        self._publisher.adopt()
        return due

    def update(self, should_stop: Callable[[], bool]) -> None:
        """A stop takes effect between two gradient steps, never within one."""
        with hardware.using_threads(self._threads):
            for _ in self._algorithm.update(self._step):
                if should_stop():
                    break
        self._state.updates += 1
        self._publisher.publish(self._state.updates, weights=True)

    def paused(self) -> AbstractContextManager[object]:
        """While this is entered, the algorithm's state stands still."""
        return nullcontext()

    def finish(self, *, abandon: bool) -> None:
        """Take in what has been submitted, learn from it unless told to abandon that, and stop."""
        self._publisher.adopt()

    def _observe(self, trajectories: Trajectories, step: int) -> None:
        self._step = step
        self._algorithm.observe(trajectories, step)
        self._publisher.publish(self._state.updates, weights=False)


class BackgroundUpdater(Updater):
    """`threaded: true`. Play goes on during an update, until too many steps are waiting."""

    def __init__(self, algorithm: Algorithm, publisher: Publisher, threads: int) -> None:
        super().__init__(algorithm, publisher, threads)
        self._backlog, self._waiting_steps = algorithm.tolerable_backlog, 0
        self._waiting: deque[tuple[Trajectories, int]] = deque()
        self._changed = threading.Condition()
        self._working, self._turnstile = threading.Lock(), threading.Lock()
        self._finishing = self._abandoned = False
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="learner", daemon=True)
        self._thread.start()

    def submit(self, trajectories: Trajectories, step: int) -> None:
        with self._changed:
            self._waiting.append((trajectories, step))
            self._waiting_steps += trajectories.steps
            self._changed.notify_all()

    def work(self, should_stop: Callable[[], bool]) -> bool:
        if behind := self._waiting_steps > self._backlog:
            with self._changed:
                while self._waiting_steps > self._backlog and not (self._failure or should_stop()):
                    self._changed.wait(0.25)
        self._raise_failure()
        self._publisher.adopt()
        return behind

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._turnstile, self._working:
            yield

    def finish(self, *, abandon: bool) -> None:
        with self._changed:
            self._finishing, self._abandoned = True, abandon
            self._changed.notify_all()
        self._thread.join()
        self._publisher.adopt()
        self._raise_failure()

    def _raise_failure(self) -> None:
        if failure := self._failure:
            self._failure = None
            raise failure

    def _run(self) -> None:
        try:
            while arrivals := self._take_waiting():
                with self._working:
                    for trajectories, step in arrivals:
                        self._observe(trajectories, step)
                    if self._algorithm.is_due() and not self._abandoned:
                        self.update(self._between_steps)
                    while (
                        not (self._waiting or self._finishing) and self._algorithm.use_spare_time()
                    ):
                        self.update(self._between_steps)
        except BaseException as failure:
            self._failure = failure

    def _take_waiting(self) -> list[tuple[Trajectories, int]]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._finishing)
            arrivals, self._waiting_steps = list(self._waiting), 0
            self._waiting.clear()
            self._changed.notify_all()
        return arrivals

    def _between_steps(self) -> bool:
        # Locks are not fair. The turnstile makes this thread wait its turn behind a pause.
        self._working.release()
        with self._turnstile:
            self._working.acquire()
        return self._abandoned
