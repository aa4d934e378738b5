"""What `--auto` learns from a few imperfect demonstrations, beside ML-Agents on the same files.

The exported model plays 20 fresh episodes. Finished runs are kept under results/benchmarks and not
repeated: delete those to measure anew.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import yaml

from benchmarks.harness import RECORDS, SCRIPTS, Trainer, evaluate, player
from tiltyard.demos import read_demo

_OURS, _AGENTS, _TAUGHT_STEPS = Trainer("", SCRIPTS / "learn"), 16, 100_000
_OFFLINE: dict[str, Any] = {"trainer_type": "bc"}


class Task(NamedTuple):
    game: str
    demonstrator: str | None  # None for an agent that `--auto` trains
    episodes: int
    way: str  # "reward", "no reward" or "offline"
    steps: int = 0
    corrections: int = 0  # rounds, each of as many episodes again
    settings: dict[str, Any] = {}  # noqa: RUF012


_CAR, _LANDER = "benchmarks.demonstrators:car", "benchmarks.demonstrators:lander"
_FLIER = "LunarLanderContinuous-v3", "benchmarks.demonstrators:continuous_lander", 2
_WALKER = "benchmarks.obstacle:Obstacle-v0", "benchmarks.obstacle:walker", 20
_SQUARED_ERROR = {"network_settings": {"action_modes": 1}, "hyperparameters": {"hesitation": False}}
TASKS = {
    "car": Task("MountainCar-v0", _CAR, 3, "reward", 30_000),
    "flier": Task(*_FLIER, "no reward", 50_000),
    "hopper": Task("Hopper-v5", None, 1, "no reward", 150_000),
    "lander": Task("LunarLander-v3", _LANDER, 5, "offline"),
    "uncorrected": Task(*_FLIER, "offline"),
    "corrected": Task(*_FLIER, "offline", corrections=3),
    "obstacle": Task(*_WALKER, "offline"),
    "obstacle-squared": Task(*_WALKER, "offline", settings=_SQUARED_ERROR),
}
_RACED = "car", "flier"


def _record(task: Task, source: object, seed: int, out: Path, *flags: str) -> None:
    words = ["--from", source, "--env", f"gym:{task.game}", "--seed", seed, "--out", out]
    words += ["--episodes", task.episodes, "--deterministic", *flags]
    command = [SCRIPTS / "tiltyard", "demo", "record", *words]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)


def _train(trainer: Trainer, task: Task, behavior: Any, flags: list[str], folder: Path) -> Path:
    name = task.game.rpartition(":")[2]
    folder.mkdir(parents=True, exist_ok=True)
    (config := folder / "config.yaml").write_text(yaml.safe_dump({"behaviors": {name: behavior}}))
    if task.way != "offline":
        flags = [*flags, *player(f"gym:{task.game}", "--agents", str(_AGENTS))]
    trainer.run(config, ["--force", *flags], results=folder)
    return folder / "ppo" / f"{name}.onnx"


def _teacher(task: Task) -> Path:
    if not (model := RECORDS / f"teacher-{task.game}" / "ppo" / f"{task.game}.onnx").exists():
        _train(
            _OURS, task, {"max_steps": _TAUGHT_STEPS}, ["--auto", "--seed", "1"], model.parents[1]
        )
    return model


def _settings(task: Task, shown: Path, *, ours: bool) -> dict[str, Any]:
    source = {"demo_path": str(shown)}
    if task.way == "offline":
        return _OFFLINE | {"behavioral_cloning": source} | task.settings
    behavior: dict[str, Any] = {"max_steps": task.steps}
    if ours and task.way == "reward":
        return behavior | {"behavioral_cloning": source}
    behavior["reward_signals"] = {"gail": source} | (
        {"extrinsic": {}} if task.way == "reward" else {}
    )
    if not ours:
        behavior["trainer_type"] = "ppo"
        behavior["hyperparameters"] = {"batch_size": 128, "buffer_size": 2048}
        behavior |= {"behavioral_cloning": dict(source), "network_settings": {"normalize": True}}
    return behavior


def _measure(task: Task, seed: int, peer: Path | None) -> dict[str, float]:
    game, demonstrator = f"gym:{task.game}", task.demonstrator or _teacher(task)
    trainer, flags = (Trainer("", peer, 1), []) if peer else (_OURS, ["--auto"])
    with tempfile.TemporaryDirectory() as scratch:
        shown = Path(scratch, "shown")
        _record(task, demonstrator, seed, first := shown / "first.demo")
        demonstrated = fmean(e.episode_return() for e in read_demo(first).episodes())
        run = _settings(task, shown, ours=not peer), [*flags, "--seed", str(seed)], Path(scratch)
        model = _train(trainer, task, *run)
        for number in range(1, task.corrections + 1):
            corrected = shown / f"{number}.demo", "--corrected-by", str(demonstrator)
            _record(task, model, seed + 100 * number, *corrected)
            model = _train(trainer, task, *run)
        if isinstance(demonstrator, Path):
            demonstrated = evaluate(demonstrator, game, 20)
        return {"demonstrator": demonstrated, "score": evaluate(model, game, 20)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--mlagents", type=Path, help="mlagents-learn, in its own environment")
    parser.add_argument("--only", choices=["auto", "ml-agents"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    os.environ["PYTHONPATH"] = str(Path(__file__).parents[1])  # where commands find the obstacle
    RECORDS.mkdir(parents=True, exist_ok=True)
    print("| Task | Trainer | Demonstrator | By seed | Median |\n" + "|---" * 5 + "|")
    for name in arguments.tasks:
        for entrant, peer in (("auto", None), ("ml-agents", arguments.mlagents)):
            if arguments.only not in (None, entrant) or not (
                entrant == "auto" or (peer and name in _RACED)
            ):
                continue
            kept = []
            for seed in arguments.seeds:
                if not (path := RECORDS / f"few-{name}-{entrant}-{seed}.json").exists():
                    path.write_text(json.dumps(_measure(TASKS[name], seed, peer)))
                kept.append(json.loads(path.read_text()))
            scores, shown = [k["score"] for k in kept], median(k["demonstrator"] for k in kept)
            each = ", ".join(f"{score:.4g}" for score in scores)
            print(
                f"| {name} | {entrant} | {shown:.4g} | {each} | {median(scores):.4g} |", flush=True
            )


if __name__ == "__main__":
    main()
