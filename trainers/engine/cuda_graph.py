"""A function as a CUDA graph: the GPU's counterpart of a tape."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from trainers.engine.tape import Recorder

_LAUNCHING = threading.RLock()


@contextmanager
def alone_on(device: torch.device) -> Iterator[None]:
    """Graphs use the thread's current device, and a capture monopolises the random generator."""
    with _LAUNCHING, torch.cuda.device(device.index if device.index is not None else -1):
        yield


def capture(
    function: Callable[[], dict[str, Tensor]],
) -> tuple[Callable[[], None], dict[str, Tensor]]:
    """How to replay the function, and the tensors that then hold its results. It is not run.

    Raises RuntimeError, with nothing changed, if it cannot be captured.
    """
    # Libraries set themselves up on first use, which a capture forbids. So rehearse, and undo.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        recorder = Recorder(for_tape=False)
        try:
            with recorder:
                function()
        finally:
            recorder.undo()
    torch.cuda.current_stream().wait_stream(stream)
    if recorder.obstacle:
        raise RuntimeError(recorder.obstacle)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        results = {name: value.detach() for name, value in function().items()}
    return graph.replay, results
