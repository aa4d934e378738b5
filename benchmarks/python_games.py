"""What one `learn --auto` command reaches on Python environments that need no glue.

Finished runs are kept under results/benchmarks and not repeated: delete those to measure anew.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from benchmarks.harness import RECORDS, SCRIPTS, evaluate, follow


class Task(NamedTuple):
    game: str
    steps: int = 0
    minutes: float = 0  # for a contest, which is judged against random play
    episodes: int = 100


TASKS = {
    "doorkey": Task("gym:MiniGrid-DoorKey-5x5-v0", 100_000),
    "breakout": Task("gym:MinAtar/Breakout-v1", 500_000),
    "tictactoe": Task("pettingzoo:classic/tictactoe-v3", minutes=2.5, episodes=1000),
    "connect-four": Task("pettingzoo:classic/connect_four-v3", minutes=6, episodes=1000),
    "spread": Task("pettingzoo:mpe2.simple_spread_v4", 100_000, episodes=300),
    "pong": Task("gym:ALE/Pong-v5", 10_000, episodes=1),
}


def _contest(run: Path, task: Task, *, deterministic: bool) -> dict[str, float]:
    """Shares of the games, from whichever side goes worse."""
    sides = []
    for team in range(2):
        words = ["eval", run, "--against", "random", "--team", team, "--seed", 1000, "--json"]
        words += ["--episodes", task.episodes, *["--deterministic"] * deterministic]
        output = subprocess.check_output(
            [SCRIPTS / "tiltyard", *map(str, words)], stderr=subprocess.DEVNULL
        )
        sides += [side for name, side in json.loads(output).items() if name.endswith(f"={team}")]
    return {
        "wins": min(side["wins"] / side["episodes"] for side in sides),
        "losses": max(side["losses"] / side["episodes"] for side in sides),
    }


def _measure(task: Task, seed: int, flags: list[str]) -> dict[str, float]:
    steps = f"--set=default_settings.max_steps={task.steps}"
    budget = f"--minutes={task.minutes}" if task.minutes else steps
    with tempfile.TemporaryDirectory() as results:
        words = ["--auto", "--env", task.game, budget, f"--seed={seed}", "--results-dir", results]
        curve = follow([str(SCRIPTS / "learn"), *words, *flags], None, lambda point: False)
        run, last = Path(results, "ppo"), curve.points[-1]
        if task.minutes:
            greedy = _contest(run, task, deterministic=True)
            scores = _contest(run, task, deterministic=False)
            scores |= {f"deterministic {name}": share for name, share in greedy.items()}
        else:
            scores = {"score": evaluate(run, task.game, task.episodes)}
            scores["random"] = evaluate(Path("random"), task.game, task.episodes)
    speed = curve.steps_per_second(curve.points[0].step, last.step)
    return scores | {"seconds": last.seconds, "steps/s": speed, "MiB": curve.peak_megabytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--try", dest="flags", nargs=argparse.REMAINDER, help="flags of `learn`")
    arguments = parser.parse_args()
    RECORDS.mkdir(parents=True, exist_ok=True)
    for name in arguments.tasks:
        kept: list[Any] = []
        for seed in arguments.seeds:
            path = RECORDS / f"python-{name}-{seed}.json"
            if arguments.flags:  # a trial of other settings is not kept
                kept.append(_measure(TASKS[name], seed, arguments.flags))
                continue
            if not path.exists():
                path.write_text(json.dumps(_measure(TASKS[name], seed, [])))
            kept.append(json.loads(path.read_text()))
        for figure in kept[0]:
            values = [record[figure] for record in kept]
            each = ", ".join(f"{value:.4g}" for value in values)
            print(f"| {name} | {figure} | {each} | {median(values):.4g} |", flush=True)


if __name__ == "__main__":
    main()
