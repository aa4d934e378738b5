"""On a card: run the CUDA tests, and race CUDA against the CPU. It stops within eight minutes."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import torch

from benchmarks.harness import SCRIPTS, Point, follow

_TESTS_SECONDS, _RACE_SECONDS = 150, 6
_WIDE = "--set=default_settings.network_settings.hidden_units=512"
_XQC = "--set=default_settings.trainer_type=xqc"
_MEMORY = "--set=default_settings.network_settings.memory.sequence_length=16"
_KEYPOINTS = "--set=default_settings.network_settings.vis_encode_type=keypoints"
_SWARM = "--env=gym:benchmarks.swarm:Swarm", "--env-args", "device={device}"
_RACES = {
    "`hallway`, PPO, memory": ["--env=scene:hallway", _MEMORY],
    "4,096 agents in torch, `--auto`": ["--auto", *_SWARM],
    "`grid`, XQC": ["--env=scene:grid", _XQC, _KEYPOINTS],
    "`limbs`, XQC, 512 wide, bfloat16": ["--env=scene:limbs", _WIDE, _XQC, "--mixed-precision"],
    "`limbs`, XQC": ["--env=scene:limbs", _XQC],
    "`grid`, PPO": ["--env=scene:grid"],
    "`balance`, PPO": ["--env=scene:balance"],
}


def _steps_a_second(flags: list[str], device: str) -> float:
    """Once it has begun to learn."""
    eager = [
        "hyperparameters.buffer_init_steps=0"
        if _XQC in flags
        else "hyperparameters.buffer_size=2048"
    ]
    paced = ["summary_freq=65536"] if "--auto" in flags else [*eager, "summary_freq=256"]
    sets = [f"--set=default_settings.{s}" for s in (*paced, "max_steps=1e9")]
    times: list[float] = []

    def is_over(point: Point) -> bool:
        times.append(point.seconds)
        return len(times) > 8 and point.seconds > times[2] + _RACE_SECONDS

    with tempfile.TemporaryDirectory() as results:
        words = [*sets, f"--torch-device={device}", f"--results-dir={results}"]
        words += [flag.format(device=device) for flag in flags]
        curve = follow([str(SCRIPTS / "learn"), *words], None, is_over)
    return curve.steps_per_second(curve.points[len(curve.points) // 3].step, curve.points[-1].step)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This torch sees no CUDA device.")
    deadline, status = time.monotonic() + 7 * 60, None
    with suppress(subprocess.TimeoutExpired):
        folder = str(Path(__file__).parents[1] / "tests" / "engine")
        tests = [sys.executable, "-m", "pytest", "-q", "-n4", "-m", "cuda", "--slow", folder]
        status = subprocess.run(tests, check=False, timeout=_TESTS_SECONDS).returncode
    print(f"{torch.cuda.get_device_name()}\n| Steps a second | CPU | CUDA |\n|---|---|---|")
    for name, flags in _RACES.items():
        if time.monotonic() < deadline:
            speeds = " | ".join(f"{_steps_a_second(flags, d):,.0f}" for d in ("cpu", "cuda"))
            print(f"| {name} | {speeds} |", flush=True)
    sys.exit("The tests ran out of time." if status is None else status)


if __name__ == "__main__":
    main()
