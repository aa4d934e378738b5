"""Record the operators that a function runs, once, and replay them without the framework.

For a small network, a gradient step spends most of its time in Python, autograd and allocation
rather than in arithmetic. A tape is the CPU's counterpart of a CUDA graph: it holds the forward
pass, the backward pass and the optimiser as a flat list of kernels on fixed tensors. Views cost
nothing on replay, and constant or unused results are never computed again.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from trainers.engine.kernels import bind, run
from trainers.engine.recorder import Call, Recorder, address, tensors_in
from trainers.engine.recording import phase

MAX_BYTES = 2**26  # a step with more intermediates than this is bound by arithmetic anyway
_CHECKS = 8  # on inputs that never change. One check on new inputs counts for them all


class Tape:
    """Calls a function of fixed `inputs`. If a call raises, it has changed nothing.

    Until the tape is trusted, each call runs the function, undoes that, and checks a replay against
    it. The replay is kept, so the first calls round exactly as later ones do, and a resumed run
    matches one that never stopped.
    """

    def __init__(
        self, function: Callable[[], dict[str, Tensor]], inputs: Callable[[], list[Tensor]]
    ) -> None:
        self._function, self._inputs = function, inputs
        self._program: list[str] | None = None
        self._checks_left, self._has_mismatched = _CHECKS, False

    def __call__(self) -> dict[str, Tensor]:
        if self._checks_left <= 0:
            run(self._kernels)
            return self._results
        recorder, random_state = Recorder(MAX_BYTES), torch.get_rng_state()
        try:
            with phase("recording"), recorder:
                results = {name: value.detach() for name, value in self._function().items()}
            if self._program is None:
                self._bind(recorder, results)
            return self._check(recorder, {name: value.clone() for name, value in results.items()})
        except Exception:
            recorder.undo()
            torch.set_rng_state(random_state)
            raise

    def _bind(self, recorder: Recorder, results: dict[str, Tensor]) -> None:
        self._program, self._results = recorder.program, results
        self._first_inputs = [tensor.clone() for tensor in self._inputs()]
        self._calls = calls = _without_constants(_without_unused(recorder, results))
        self._kernels = [bind(call.op, call.args, call.kwargs, call.results) for call in calls]
        written = {storage for call in calls for storage in call.writes}
        self._intermediates = [t for storage, t in recorder.created.items() if storage in written]

    def _check(self, eager: Recorder, expected: dict[str, Tensor]) -> dict[str, Tensor]:
        if eager.program != self._program:
            raise ValueError("its operators or constants change from call to call")
        written = [(tensor, tensor.clone()) for tensor, _ in eager.overwritten.values()]
        eager.undo()
        effects = [(tensor, tensor.clone(), after) for tensor, after in written]
        self._replay_poisoned([call.noise for call in eager.calls if call.noise])
        if all(_close(self._results[n], v, 0, 1e-2, 1e-4) for n, v in expected.items()) and all(
            _close(tensor, after, before, 5e-2, 1e-6) for tensor, before, after in effects
        ):
            same_inputs = all(map(torch.equal, self._inputs(), self._first_inputs))
            self._checks_left -= 1 if same_inputs else _CHECKS
            return self._results
        # Rounding can tip a discrete choice, so one difference costs only more checks.
        if self._has_mismatched:
            raise ValueError("its replay came out differently")
        self._has_mismatched, self._checks_left = True, 2 * _CHECKS
        for tensor, _, after in effects:
            tensor.copy_(after)
        return expected

    def _replay_poisoned(self, noises: list[list[Tensor]]) -> None:
        """Replay with the eager run's noise, over NaNs that expose an unwritten result."""
        for tensor in self._intermediates:
            tensor.fill_(torch.nan if tensor.is_floating_point() else 0)
        draws = iter(noises)
        with torch.random.fork_rng(devices=[]):
            for call, kernel in zip(self._calls, self._kernels, strict=True):
                run([kernel])
                if call.noise:
                    for drawn, noise in zip(tensors_in(call.results), next(draws), strict=True):
                        drawn.copy_(noise.where(~drawn.isnan(), drawn))


def _close(got: Tensor, wanted: Tensor, origin: Tensor | int, rtol: float, atol: float) -> bool:
    """Within `rtol` of how far `wanted` is from `origin`, beyond float32's own rounding."""
    got, wanted, start = (
        torch.as_tensor(t).double().nan_to_num(1e99, 1e99, -1e99) for t in (got, wanted, origin)
    )
    # Sizes are sums, not roots of squares: Adam gives full steps to a few gradients of pure noise.
    margin = rtol * (wanted - start).abs() + 1e-6 * wanted.abs()
    return bool((got - wanted).abs().sum() <= margin.sum() + atol)


def _without_unused(recorder: Recorder, results: dict[str, Tensor]) -> list[Call]:
    """The calls needed to refresh the results and to repeat every lasting effect."""
    needed, kept = set(map(address, results.values())), []
    for call in reversed(recorder.calls):
        if call.noise or call.writes & needed or call.writes - recorder.created.keys():
            kept.append(call)
            needed |= call.reads
    return kept[::-1]


def _without_constants(calls: list[Call]) -> list[Call]:
    mutated = {storage for call in calls for storage in call.writes & call.reads}
    constant: set[int] = set()
    kept = []
    for call in calls:
        shape_only = call.op.overloadpacket.__name__ in ("ones_like", "zeros_like", "new_zeros")
        if (shape_only or call.reads <= constant) and not (call.noise or call.writes & mutated):
            constant |= call.writes
        else:
            kept.append(call)
    return kept
