"""What a stop costs: Hopper's score when it is stopped half-way, and the pause for a large save."""

import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import gymnasium
import numpy as np

from benchmarks.harness import SCRIPTS, evaluate
from tiltyard import train

_GAME, _STEPS = "gym:Hopper-v5", 60_000
_FLOATS, _FULL = 2**14, 2**15  # in an observation; and the steps that make 2 GiB of them


def _hopper(seed: int, *, stopped: bool) -> float:
    with tempfile.TemporaryDirectory() as results:
        words = [str(SCRIPTS / "learn"), "--auto", f"--set=default_settings.max_steps={_STEPS}"]
        words += [f"--seed={seed}", "--torch-threads=1", "--results-dir", results, "--env", _GAME]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as trainer:
            for line in trainer.stdout or ():
                if stopped and f"Step: {_STEPS // 2}." in line:
                    trainer.send_signal(signal.SIGINT)
        if stopped:
            subprocess.check_output([*words, "--resume"])
        return evaluate(Path(results, "ppo", "Hopper-v5.onnx"), _GAME, 30)


def hopper() -> None:
    for stopped, title in ((False, "Uninterrupted"), (True, "Stopped and resumed")):
        scores = [_hopper(seed, stopped=stopped) for seed in (1, 2, 3)]
        each = ", ".join(f"{score:,.0f}" for score in scores)
        print(f"{title}: {each}; median {median(scores):,.0f}", flush=True)


class _Wide(gymnasium.Env[Any, Any]):
    """Notes when each step is asked for."""

    def __init__(self) -> None:
        self.observation_space = gymnasium.spaces.Box(0, 1, (_FLOATS,))
        self.action_space, self.times = gymnasium.spaces.Discrete(2), list[float]()

    def reset(self, **_: Any) -> Any:
        return self.np_random.random(_FLOATS, np.float32), {}

    def step(self, action: Any) -> Any:
        self.times.append(time.perf_counter())
        return self.reset()[0], 0.0, not len(self.times) % 64, False, {}


def saving() -> None:
    """All 2 GiB are new at the checkpoint, and the game plays on until they are written."""
    tuning = {"buffer_size": 2 * _FULL, "steps_per_update": 64, "batch_size": 32}
    behavior = {"trainer_type": "sac", "hyperparameters": tuning, "max_steps": 2 * _FULL}
    behavior |= {"checkpoint_interval": _FULL, "network_settings": {"hidden_units": 16}}
    with tempfile.TemporaryDirectory() as results:
        written = []

        def is_writing(summary: Any) -> bool:
            written.append(sum(p.stat().st_size for p in Path(results).glob("*/*/replay/*.npz")))
            return written[-1] < 2**31

        settings = {"default_settings": behavior | {"summary_freq": 500}}
        train(settings, env=(game := _Wide()), results_dir=results, callbacks=[is_writing])
    pauses = np.diff(game.times[_FULL - 100 : 500 * len(written)])
    print(
        f"{written[-1] / 2**30:.2f} GiB were written in {pauses.sum():.1f} s, and the game waited "
        f"{pauses.max():.2f} s at most."
    )
    if pauses.max() >= 1 or written[-1] < 2**31:
        sys.exit("That is too slow.")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (hopper, saving)}
    for name in sys.argv[1:] or parts:
        parts[name]()
