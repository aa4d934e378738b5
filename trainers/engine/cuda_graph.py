"""A function as a CUDA graph: the GPU's counterpart of a tape."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from trainers.engine.recording import phase

_LAUNCHING = threading.RLock()


@contextmanager
def alone_on(device: torch.device) -> Iterator[None]:
    """Graphs use the thread's current device, and a capture monopolises the random generator."""
    with _LAUNCHING, torch.cuda.device(device.index if device.index is not None else -1):
        yield


def capture(function: Callable[[], dict[str, Tensor]]) -> Callable[[], dict[str, Tensor]]:
    """A replay of the function, which is not run. If this raises, nothing has changed."""
    from trainers.engine.recorder import Recorder

    # Libraries set themselves up on first use, which a capture forbids. So rehearse, and undo.
    stream, recorder = torch.cuda.Stream(), Recorder()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        try:
            with phase("recording"), recorder:
                function()
        finally:
            recorder.undo()
            stream.synchronize()
    graph = torch.cuda.CUDAGraph()
    capturing = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
    with phase("recording"), capturing:
        results = {name: value.detach() for name, value in function().items()}

    def replay() -> dict[str, Tensor]:
        graph.replay()
        return results

    return replay
