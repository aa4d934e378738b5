"""Runs a trainer as a black box, and reads its progress from the console."""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

SETTINGS = Path(__file__).parent / "settings"
RECORDS = Path("results", "benchmarks")
SCRIPTS = Path(sys.executable).parent

_WITH_THREADS = "import mlagents.trainers.learn as m, torch; torch.set_num_threads({}); m.main()"
_SUMMARY = re.compile(r"Step: (\d+)\. Time Elapsed: ([\d.]+) s\.")
_REWARD = re.compile(r"Mean (?:Group )?Reward: (-?\d+\.\d+)")


class Point(NamedTuple):
    step: int
    seconds: float  # since the command was launched
    reward: float | None  # the group reward if there is one
    cpu_seconds: float  # of the trainer and its helpers, without the players
    megabytes: float = 0  # likewise


@dataclass
class Curve:
    points: list[Point]
    peak_megabytes: float

    def solved_at(self, reward: float) -> Point | None:
        return next((p for p in self.points if p.reward is not None and p.reward >= reward), None)

    def span(self, first_step: int, last_step: int) -> tuple[Point, Point]:
        by_step = {point.step: point for point in self.points}
        return by_step[first_step], by_step[last_step]

    def steps_per_second(self, first_step: int, last_step: int) -> float:
        first, last = self.span(first_step, last_step)
        return (last.step - first.step) / (last.seconds - first.seconds)


@dataclass(frozen=True)
class Trainer:
    name: str
    program: Path
    threads: int | None = None

    def run(
        self,
        config: Path,
        arguments: Sequence[str],
        until: Callable[[Point], bool] = lambda point: False,
        results: Path | None = None,
    ) -> Curve:
        """Train until the run ends or a summary satisfies `until`."""
        program = [str(self.program)]
        if self.threads:  # ML-Agents sets its own count as it loads, so this comes after
            program = [
                str(self.program.with_name("python")),
                "-c",
                _WITH_THREADS.format(self.threads),
            ]
        with tempfile.TemporaryDirectory() as scratch:
            command = [*program, "--results-dir", str(results or scratch), str(config), *arguments]
            return follow(command, self.threads, until)


def follow(command: list[str], threads: int | None, until: Callable[[Point], bool]) -> Curve:
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    if threads:
        environment["OMP_NUM_THREADS"] = environment["MKL_NUM_THREADS"] = str(threads)
    curve, output, started = Curve([], 0), [], time.perf_counter()
    with psutil.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        for line in process.stdout:
            output.append(line)
            if line.startswith("[WARNING]") and command[0] == str(SCRIPTS / "learn"):
                print(line, end="", file=sys.stderr)  # a healthy run brings none
            if not (summary := _SUMMARY.search(line)):
                continue
            seconds, rewards = time.perf_counter() - started, _REWARD.findall(line)
            cpu, megabytes = _usage(process)
            reward = float(rewards[-1]) if rewards else None
            curve.points.append(Point(int(summary[1]), seconds, reward, cpu, megabytes))
            curve.peak_megabytes = max(curve.peak_megabytes, megabytes)
            if until(curve.points[-1]):
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.Error):
                        member.kill()
                return curve
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{''.join(output[-30:])}")
    return curve


def _usage(trainer: psutil.Process) -> tuple[float, float]:
    cpu = memory = 0.0
    for process in [trainer, *trainer.children(recursive=True)]:
        with suppress(psutil.Error):
            if "--mlagents-port" not in process.cmdline():
                cpu += sum(process.cpu_times()[:2])
                # A forked helper shares most pages with the trainer: count only its own.
                own = process is trainer
                memory += process.memory_info().rss if own else process.memory_full_info().uss
    return cpu, memory / 2**20


def evaluate(
    source: Path, game: str, episodes: int, *flags: str, deterministic: bool = False
) -> float:
    """The mean reward of a run or a model, or of its first team, on seeds that no run trains on."""
    words = [str(source), "--env", game, "--seed", "1000", "--episodes", str(episodes), "--json"]
    command = [
        str(SCRIPTS / "tiltyard"),
        "eval",
        *words,
        *flags,
        *["--deterministic"] * deterministic,
    ]
    results = json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    return float(results[min(results)]["mean"])


def player(scene: str, *options: str) -> list[str]:
    """The flags that have either trainer launch a built-in scene. They must come last."""
    return ["--env", str(SCRIPTS / "tiltyard"), "--env-args", "scene", scene, *options]


def add_trainer_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--mlagents", type=Path, help="mlagents-learn, in its own environment")
    parser.add_argument("--only", choices=["tiltyard", "ml-agents"], help="rerun just this side")


def trainers(arguments: argparse.Namespace, peer_threads: int = 1) -> list[Trainer]:
    ours = [Trainer("tiltyard", SCRIPTS / "learn")]
    peer = [Trainer("ml-agents", arguments.mlagents, peer_threads)] if arguments.mlagents else []
    return ours + peer


def recorded(name: str, measure: Callable[[], Curve], *, rerun: bool) -> Curve | None:
    """Measure a curve and keep it under `name`, or else fetch the one kept last."""
    path = RECORDS / f"{name}.json"
    if rerun:
        curve = measure()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(curve)))
    return load_curve(path) if path.exists() else None


def load_curve(path: Path) -> Curve:
    stored = json.loads(path.read_text())
    return Curve([Point(*point) for point in stored["points"]], stored["peak_megabytes"])
