"""What `--auto` reaches on public tasks, over the wire, beside ML-Agents on the same player.

Each run has 16 agents and nothing set but its steps. Its exported model plays 20 fresh episodes.
Finished runs are kept under results/benchmarks and not repeated: delete those to measure anew.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import yaml
from matplotlib.figure import Figure

from benchmarks.harness import RECORDS, SCRIPTS, Trainer, evaluate, player

#: Steps, and the least that is acceptable.
TASKS = {
    "Hopper-v5": (100_000, 2400),
    "HalfCheetah-v5": (100_000, 5800),
    "Ant-v5": (100_000, 1330),
    "LunarLander-v3": (100_000, 240),
    "BipedalWalker-v3": (250_000, 285),
}
_RACED = ("Hopper-v5", "LunarLander-v3")
_PACE, _AGENTS = 400, 16  # steps a second of the slowed player
_NORMALIZED = {"normalize": True}


class Entrant(NamedTuple):
    settings: dict[str, Any]
    colour: str
    tasks: tuple[str, ...] = _RACED


ENTRANTS = {
    "auto": Entrant({}, "#2a8c55", tuple(TASKS)),
    "ml-agents-ppo": Entrant({"network_settings": _NORMALIZED}, "#d1702a", tuple(TASKS)),
    "ml-agents-sac": Entrant(
        {
            "trainer_type": "sac",
            "hyperparameters": {"batch_size": 256, "steps_per_update": 8, "buffer_size": 100_000},
            "network_settings": _NORMALIZED | {"hidden_units": 256},
        },
        "#1b6ca8",
    ),
    "auto-slowed": Entrant({}, "#7a4fa3", ("Hopper-v5",)),
}


def _record(entrant: str, task: str, seed: int) -> Path:
    return RECORDS / f"auto-{task}-{entrant}-{seed}.json"


def _race(entrant: str, task: str, seed: int, arguments: argparse.Namespace, port: int) -> None:
    steps, ours = TASKS[task][0], entrant.startswith("auto")
    behavior = ENTRANTS[entrant].settings | {"max_steps": steps}
    behavior |= {} if ours else {"summary_freq": steps // 20}
    pace = ["--pace", str(_PACE / _AGENTS)] * (entrant == "auto-slowed")
    flags = ["--auto"] if ours else ["--base-port", str(port)]
    flags += ["--seed", str(seed), *player(f"gym:{task}", "--agents", str(_AGENTS), *pace)]
    trainer = Trainer("", SCRIPTS / "learn") if ours else Trainer("", arguments.mlagents, 1)
    with tempfile.TemporaryDirectory() as results:
        (config := Path(results, "config.yaml")).write_text(
            yaml.safe_dump({"behaviors": {task: behavior}})
        )
        curve = trainer.run(config, flags, results=Path(results))
        play = partial(evaluate, Path(results, "ppo", f"{task}.onnx"), f"gym:{task}", 20)
        scores = {"score": play(), "deterministic": play(deterministic=True)}
    RECORDS.mkdir(parents=True, exist_ok=True)
    _record(entrant, task, seed).write_text(json.dumps(scores | {"points": curve.points}))


def _draw(records: dict[tuple[str, str], list[Any]], out: Path) -> None:
    figure = Figure((8, 5), layout="constrained")
    for row, task in zip(figure.subplots(len(_RACED), 2, sharey="row"), _RACED, strict=True):
        for axes, column, unit in zip(row, (0, 1), ("steps", "seconds"), strict=True):
            for entrant in list(ENTRANTS)[:3]:
                for record in records.get((task, entrant), []):
                    points = [(p[column], p[2]) for p in record["points"] if p[2] is not None]
                    axes.plot(
                        *zip(*points, strict=True),
                        color=ENTRANTS[entrant].colour,
                        label=entrant,
                        linewidth=1.2,
                    )
            axes.set(xlabel=unit, ylabel=None if column else f"{task}: reward", xlim=0)
            axes.spines[["top", "right"]].set_visible(False)
    lines = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(handles=list(lines.values()), frameon=False, loc="outside lower center", ncols=3)
    figure.savefig(out, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--mlagents", type=Path, help="mlagents-learn, in its own environment")
    parser.add_argument("--only", nargs="*", choices=ENTRANTS, default=list(ENTRANTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--parallel", type=int, default=1, help="runs at once, which slows each")
    parser.add_argument("--chart", type=Path, default=RECORDS / "reward_against_time.png")
    arguments = parser.parse_args()
    runs = [
        (entrant, task, seed)
        for seed, task, entrant in product(arguments.seeds, arguments.tasks, arguments.only)
        if task in ENTRANTS[entrant].tasks
        and (arguments.mlagents or entrant.startswith("auto"))
        and not _record(entrant, task, seed).exists()
    ]
    with ThreadPoolExecutor(arguments.parallel) as pool:
        for done in [pool.submit(_race, *run, arguments, 6005 + n) for n, run in enumerate(runs)]:
            done.result()

    records = defaultdict(list)
    for task, entrant, seed in product(TASKS, ENTRANTS, arguments.seeds):
        if (path := _record(entrant, task, seed)).exists():
            records[task, entrant].append(json.loads(path.read_text()))
    print(
        "| Task | Steps | Trainer | By seed | Median | Deterministic | Floor | Seconds | Steps/s |"
    )
    print("|---" * 9 + "|")
    for (task, entrant), kept in records.items():
        scores, ends = [r["score"] for r in kept], [(r["points"][0], r["points"][-1]) for r in kept]
        seconds = median(last[1] for _, last in ends)
        speed = median((last[0] - first[0]) / (last[1] - first[1]) for first, last in ends)
        each, (steps, floor) = ", ".join(f"{score:.0f}" for score in scores), TASKS[task]
        greedy = median(record["deterministic"] for record in kept)
        cells = f"{each} | {median(scores):,.0f} | {greedy:,.0f} | "
        cells += f"{floor:,} | {seconds:.0f} | {speed:,.0f}"
        print(f"| {task} | {steps:,} | {entrant} | {cells} |")
    if all((task, "auto") in records for task in _RACED):
        _draw(records, arguments.chart)


if __name__ == "__main__":
    main()
