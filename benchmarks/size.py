"""Ten times the agents, input that cannot fit, and many trials in one process."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import gymnasium
import numpy as np
import psutil

from benchmarks.harness import SCRIPTS, Trainer
from envs_api.unity import codec
from tiltyard import ActionSpec, BehaviorSpec, ObservationSpec
from tiltyard.demos import DemoWriter
from trainers.experiments.sweeps.worker import Finished, Job, LocalWorker
from trainers.settings.loading import load_settings

_MILLION, _CAP_KIB, _TRIALS = 10**6, 4_000_000, 20


def groups() -> None:
    """The trainer's CPU time for a step, the scene's included."""
    changes = ["max_steps=1e9", "summary_freq=100000", "time_horizon=8"]
    changes += ["hyperparameters.batch_size=4096", "hyperparameters.buffer_size=80000"]
    changes += ["hyperparameters.num_epoch=1"]
    for config, scene in ("poca/coop", "coop"), ("ppo/duel", "duel"):
        costs = []
        for agents in 1002, 10_020:
            flags = [f"--set=behaviors.{scene.title()}.{change}" for change in changes]
            flags += ["--set=behaviors.Duel.self_play.team_change=1e9"] * (scene == "duel")
            flags += ["--seed=1", "--env", f"scene:{scene}", "--env-args", "--agents", str(agents)]
            curve = Trainer("", SCRIPTS / "learn").run(
                Path(f"config/{config}.yaml"), flags, lambda point: point.step >= 800_000
            )
            first, last = curve.span(200_000, 800_000)
            costs.append(1e6 * (last.cpu_seconds - first.cpu_seconds) / (last.step - first.step))
            print(f"{config}, {agents:,} agents: {costs[-1]:.1f} µs, {last.megabytes:.0f} MiB")
        print(f"{config}: {costs[1] / costs[0]:.2f} times the cost a step")


class LargeCamera(gymnasium.Env[object, object]):
    observation_space = gymnasium.spaces.Box(0, 255, (3, 512, 512), np.uint8)
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, **_: object) -> tuple[object, dict[str, object]]:
        return self.observation_space.sample(), {}


def _boastful_recording(path: Path) -> Path:
    """One action in each record, and a million declared."""
    spec, declare = BehaviorSpec((ObservationSpec((4,)),), ActionSpec(1)), codec.encode_action_spec

    def boast(name: str, _: ActionSpec, **rest: bool) -> object:
        return declare(name, ActionSpec(_MILLION), **rest)

    with mock.patch.object(codec, "encode_action_spec", boast), DemoWriter(path, "A", spec) as demo:
        for _ in range(4000):
            demo.step([[0] * 4], continuous=[0])
    return path


def refusals() -> None:
    """Under a 4 GB limit on the address space, which needs Linux."""
    with tempfile.TemporaryDirectory() as scratch:
        aliases = Path(scratch, "aliases.yaml")
        aliases.write_text(f"env_settings:\n  env_args: [&a {'x' * 10**5}{', *a' * 10**5}]")
        learn = ["learn", "--force", f"--results-dir={scratch}", "--env"]
        balance, camera = [*learn, "scene:balance"], [*learn, "gym:benchmarks.size:LargeCamera"]
        commands = {
            "buffer_size": [
                *camera,
                f"--set=default_settings.hyperparameters.buffer_size={_MILLION}",
            ],
            **{
                key: [*balance, f"--set=default_settings.network_settings.{key}={_MILLION}"]
                for key in ("hidden_units", "memory.memory_size", "num_layers")
            },
            "num_envs": [*balance, f"--num-envs={100 * _MILLION}"],
            "aliases": [*balance, str(aliases)],
            "demo": ["demo", "info", str(_boastful_recording(Path(scratch, "boast.demo")))],
        }
        capped = ["sh", "-c", f'ulimit -v {_CAP_KIB} && exec "$@"', "sh", str(SCRIPTS / "tiltyard")]
        for name, words in commands.items():
            started = time.perf_counter()
            done = subprocess.run([*capped, *words], capture_output=True, text=True, check=False)
            seconds = time.perf_counter() - started
            print(
                f"{name}: exit {done.returncode} in {seconds:.1f} s. {done.stderr.strip()[-300:]}"
            )


def trials() -> None:
    """Each fills a buffer of 40 MB."""
    behavior = {
        "max_steps": 2000,
        "hyperparameters": {"batch_size": 250, "buffer_size": 1900, "num_epoch": 1},
    }
    worker, sizes = LocalWorker(), []
    with tempfile.TemporaryDirectory() as results:
        for trial in range(_TRIALS):
            layer = {
                "default_settings": behavior,
                "env_settings": {"env_path": "scene:grid", "seed": trial},
                "checkpoint_settings": {"results_dir": results, "run_id": str(trial)},
            }
            news = worker.ask(Job(load_settings([layer])))
            while not isinstance(news, Finished):
                news = worker.ask(True)
            if news.error:
                raise RuntimeError(news.error)
            sizes.append(max(child.memory_info().rss for child in psutil.Process().children()))
        worker.close()
    print("MiB after each trial:", *(size >> 20 for size in sizes))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (groups, refusals, trials)}
    for name in sys.argv[1:] or parts:
        parts[name]()
