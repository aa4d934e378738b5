"""Cloning and GAIL: against the expert, and beside ML-Agents on the same file and settings."""

import argparse
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.harness import (
    SCRIPTS,
    SETTINGS,
    Trainer,
    add_trainer_arguments,
    player,
    recorded,
    trainers,
)
from envs_api.demos.reader import open_demos
from envs_api.pool import LocalPool
from envs_api.scenes import SCENES
from tiltyard import Actions, ActionSpec, BehaviorSpec, ObservationSpec, Steps
from tiltyard.demos import DemoWriter
from trainers.experience.demonstrations import load_demonstrations
from trainers.experiments import evaluation
from trainers.rollout import playing
from trainers.rollout.policies import OnnxPolicy
from trainers.rollout.policy import FunctionPolicy, Policy, RandomPolicy

_OURS = Trainer("tiltyard", SCRIPTS / "learn")
_THEIR_LOADER = """
import sys, timeit
from mlagents.trainers.demo_loader import demo_to_buffer
print(min(timeit.repeat(lambda: demo_to_buffer(sys.argv[1], 1), number=1, repeat=3)))
"""
_MEASURED_LOAD = """
import psutil, sys, threading, time
from pathlib import Path
from envs_api.demos.reader import open_demos
from trainers.experience.demonstrations import load_demonstrations
from trainers.experience.update_buffer import UpdateBuffer
held, sizes = [], [psutil.Process().memory_info().rss]
def load():
    held.append(UpdateBuffer.holding(load_demonstrations(open_demos(Path(sys.argv[1])))))
(loader := threading.Thread(target=load)).start()
while loader.is_alive():
    time.sleep(0.002)
    sizes.append(psutil.Process().memory_info().rss)
print(max(sizes) - sizes[0])
"""


def score(policy: Policy, scene: str, episodes: int) -> float:
    records = playing.play(LocalPool([SCENES[scene](seed=999)]), lambda *_: policy)
    (log := evaluation.EpisodeLog(episodes)).follow(records)
    (played,) = log.episodes.values()
    return fmean(episode.reward for episode in played)


def _report(title: str, scene: str, results: Path, baseline: float) -> None:
    episodes = 1000 if scene == "grid" else 60
    expert = score(FunctionPolicy(SCENES[scene]().expert), scene, episodes)
    for deterministic in (False, True):
        model = OnnxPolicy(
            results / "ppo" / f"{SCENES[scene].behavior}.onnx", deterministic=deterministic
        )
        reward = score(model, scene, episodes)
        manner = "deterministic" if deterministic else "sampled"
        share = (reward - baseline) / (expert - baseline)
        print(
            f"{title} on {scene}, {manner}: {reward:.3f}, "
            f"{share:.1%} of the way from {baseline:.3g} to {expert:.3f}"
        )


def cloning(_: argparse.Namespace) -> None:
    if not Path("demos/grid").exists():
        record = "demo record --from expert --env scene:grid --episodes 4000 --out demos/grid"
        subprocess.run([SCRIPTS / "tiltyard", *record.split()], check=True)
    for scene in ("balance", "grid"):
        with tempfile.TemporaryDirectory() as results:
            _OURS.run(
                Path(f"config/imitation/{scene}_bc.yaml"), ["--seed", "1"], results=Path(results)
            )
            _report("Offline cloning", scene, Path(results), baseline=0)


def gail(_: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as results:
        flags = ["--seed", "1", "--env", "scene:limbs"]
        _OURS.run(Path("config/imitation/limbs_gail.yaml"), flags, results=Path(results))
        _report("GAIL alone", "limbs", Path(results), score(RandomPolicy(0), "limbs", 60))


def peer(arguments: argparse.Namespace) -> None:
    for workload in ("limbs_cloning", "limbs_gail"):
        for trainer in trainers(arguments):
            curves = [
                recorded(
                    f"imitation-{workload}-{trainer.name}-{seed}",
                    partial(
                        trainer.run,
                        SETTINGS / f"{workload}.yaml",
                        ["--seed", str(seed), *player("limbs")],
                    ),
                    rerun=arguments.only in (None, trainer.name),
                )
                for seed in (1, 2, 3)
            ]
            if finals := [curve.points[-1].reward or 0 for curve in curves if curve]:
                print(f"{workload}, {trainer.name}: {finals}, mean {fmean(finals):.1f}", flush=True)


def loading(arguments: argparse.Namespace) -> None:
    if path := arguments.demo:
        ours = min(timeit.repeat(lambda: load_demonstrations(open_demos(path)), number=1, repeat=3))
        print(f"Loading {path.name}: tiltyard {ours * 1000:.0f} ms")
        if arguments.mlagents:
            command = [arguments.mlagents.with_name("python"), "-c", _THEIR_LOADER, path]
            theirs = float(subprocess.check_output(command, text=True).split()[-1])
            print(f"Loading it: ml-agents {theirs * 1000:.0f} ms, {theirs / ours:.0f} times")
    for dtype in ("uint8", "float32"):
        spec = BehaviorSpec((ObservationSpec((3, 84, 84), dtype=dtype),), ActionSpec(1))
        pixels = np.random.default_rng(0).integers(
            256, size=(100, 3, 84, 84)
        )  # noise does not compress
        steps = Steps.of(spec, np.zeros(100), [pixels if dtype == "uint8" else pixels / 255])
        with tempfile.TemporaryDirectory() as scratch:
            with DemoWriter(path := Path(scratch, "large.demo"), "Camera", spec) as writer:
                frames = 0
                while path.stat().st_size < 10**9:
                    writer.write(steps, Actions.idle(steps))
                    frames += pixels.size
            used = int(subprocess.check_output([sys.executable, "-c", _MEASURED_LOAD, path]))
        kind = "PNG" if dtype == "uint8" else "uncompressed"
        print(f"A 1 GB {kind} recording: {used / 1e6:.0f} MB, {used / frames:.1%} of its frames")


def main() -> None:
    parts = {part.__name__: part for part in (cloning, gail, peer, loading)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--demo", type=Path, help="a recording whose loading is timed")
    add_trainer_arguments(parser)
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments)


if __name__ == "__main__":
    main()
