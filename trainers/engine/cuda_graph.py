"""A function as a CUDA graph: the GPU's counterpart of a tape."""

import threading
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any
from weakref import WeakSet

import torch
from torch import Tensor

from trainers.engine.recording import phase

Function = Callable[[], dict[str, Tensor]]

_LAUNCHING = threading.RLock()
_GRAPHS: dict[int, WeakSet[Any]] = defaultdict(WeakSet)  # by device. They share one memory pool


@contextmanager
def device_lock(device: torch.device) -> Iterator[None]:
    """Graphs use the thread's current device, and a capture monopolises the random generator."""
    with _LAUNCHING, torch.cuda.device(device.index if device.index is not None else -1):
        yield


def warm_up(function: Function) -> dict[str, Tensor]:
    """Libraries set themselves up on first use, which a capture forbids. So run it, and undo that.

    Returns tensors like its results.
    """
    from trainers.engine.recorder import DryRun

    dry_run = DryRun()
    try:
        with phase("recording"), dry_run:
            results = function()
        return {name: value.detach().clone() for name, value in results.items()}
    finally:
        dry_run.undo()


def capture(function: Function) -> Function:
    """A replay of the function, which is not run. If this raises, nothing has changed."""
    device = torch.cuda.current_device()
    stream, graph = _side_stream(device), torch.cuda.CUDAGraph()
    pool = next((other.pool() for other in _GRAPHS[device]), None)
    stream.wait_stream(torch.cuda.current_stream())
    # Not `torch.cuda.graph`, which leaves the thread on the side stream if a capture fails.
    with torch.cuda.stream(stream):
        try:
            with torch.random.fork_rng(devices=[device]):
                results = warm_up(function)
        finally:
            stream.synchronize()
        torch.cuda.empty_cache()  # the pool cannot use what the warm-up has freed
        with _capturing(graph, pool), phase("recording"):
            # Results must lie outside the pool, where any other graph's replay may write.
            for name, value in function().items():
                results[name].copy_(value.detach())
    _GRAPHS[device].add(graph)

    def replay() -> dict[str, Tensor]:
        graph.replay()
        return results

    return replay


@cache
def _side_stream(device: int) -> Any:
    return torch.cuda.Stream(device)  # a pool's memory is reused only on the stream that freed it


@contextmanager
def _capturing(graph: Any, pool: Any) -> Iterator[None]:
    try:
        graph.capture_begin(pool, capture_error_mode="thread_local")
        yield
        graph.capture_end()
    except BaseException:
        if torch.cuda.is_current_stream_capturing():
            with suppress(RuntimeError):
                graph.capture_end()
        # Older torch releases the random generator only as a capture succeeds.
        with warnings.catch_warnings(action="ignore"):  # that it is empty
            (empty := torch.cuda.CUDAGraph()).capture_begin(capture_error_mode="thread_local")
            empty.capture_end()
        raise
