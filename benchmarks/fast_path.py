"""An `xqc` update with 2 x 128 layers and a batch of 256, from the tape and eagerly."""

import tempfile
import time
from statistics import median

from trainers.algorithms.xqc import XQC
from trainers.runtime.hardware import using_threads
from trainers.runtime.session import run_session
from trainers.settings.loading import load_settings

_STEPS, _UPDATES, _REPEATS = 2000, 300, 3


def _trained(*, fast_path: bool) -> XQC:
    behavior = {
        "trainer_type": "xqc",
        "hyperparameters": {"batch_size": 256, "buffer_init_steps": _STEPS - 200},
        "network_settings": {"hidden_units": 128, "num_layers": 2},
        "max_steps": _STEPS,
    }
    with tempfile.TemporaryDirectory() as results:
        layer = {
            "default_settings": behavior,
            "env_settings": {"env_path": "scene:balance", "seed": 1},
            "torch_settings": {"device": "cpu", "fast_path": fast_path},
            "checkpoint_settings": {"results_dir": results},
        }
        algorithm = run_session(load_settings([layer])).behaviors["Balance"].learner.algorithm
    assert isinstance(algorithm, XQC)
    return algorithm


def _milliseconds(xqc: XQC) -> float:
    """For each step of the critics, with sampling and the policy's share."""
    started = time.perf_counter()
    for update in range(_UPDATES):
        xqc.gradient_step(batch := xqc.pacer.sample(xqc.tuning.recency))
        if not update % xqc.tuning.actor_interval:
            xqc.policy_step(batch)
    return 1000 * (time.perf_counter() - started) / _UPDATES


def main() -> None:
    both = _trained(fast_path=True), _trained(fast_path=False)
    with using_threads(1):
        times = [[_milliseconds(xqc) for xqc in both] for _ in range(_REPEATS)]
    taped, eager = map(median, zip(*times, strict=True))
    print(f"{taped:.2f} ms from the tape, {eager:.2f} ms eagerly: {eager / taped:.1f} times")


if __name__ == "__main__":
    main()
