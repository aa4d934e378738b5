"""Marks of `learn --auto` on public tasks: 0 is random play, and 1 is the task's reference.

Nothing is set but the steps, and the exported model samples its actions, as it does in Unity. The
`check` set shows whether a change carries over to other tasks: never tune on it. It needs the
packages in benchmarks/breadth.txt.

Finished runs are kept under results/benchmarks and not repeated: delete those to measure anew.
"""

import argparse
import json
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from benchmarks.harness import RECORDS, SCRIPTS, evaluate, follow


class Task(NamedTuple):
    game: str
    steps: int
    random: float
    reference: float
    episodes: int = 100
    arguments: tuple[str, ...] = ()

    def mark(self, score: float) -> float:
        return min(max((score - self.random) / (self.reference - self.random), 0), 1)


SETS = {
    # The references are RL Zoo's best run, gymnax's PPO on MinAtar, or else the optimum.
    "breadth": {
        "acrobot": Task("Acrobot-v1", 40_000, -500, -69),
        "car": Task("MountainCar-v0", 60_000, -200, -101),
        "car-continuous": Task("MountainCarContinuous-v0", 50_000, 0, 95, 50),
        "swimmer": Task("Swimmer-v5", 100_000, 0, 346, 20),
        "lake": Task("FrozenLake-v1", 40_000, 0, 0.74, 1000),
        "blind-pole": Task("popgym:popgym-PositionOnlyCartPoleEasy-v0", 100_000, 0.11, 1),
        "invaders": Task("MinAtar/SpaceInvaders-v1", 300_000, 4, 131),
        "taxi": Task("Taxi-v4", 50_000, -200, 7.9, 300),
        "lava": Task("MiniGrid-LavaCrossingS9N1-v0", 200_000, 0, 0.95),
    },
    # Published XQC at the same steps, or RL Zoo's tuned PPO on the last two.
    "locomotion": {
        "hopper": Task("Hopper-v5", 100_000, 17, 2828, 20),
        "cheetah": Task("HalfCheetah-v5", 100_000, -287, 8597, 20),
        "ant": Task("Ant-v5", 100_000, -51, 3018, 20),
        "lander": Task("LunarLander-v3", 100_000, -204, 242, 50),
        "walker": Task("BipedalWalker-v3", 250_000, -101, 285, 20),
    },
    # The optimum, but for Gymnasium's threshold on Reacher and a memoryless optimum at cards.
    "check": {
        "maze": Task(  # a sparse reward
            "gymnasium_robotics:PointMaze_UMaze-v3",
            50_000,
            0.15,
            1,
            100,
            ("continuing_task=false",),
        ),
        "blackjack": Task("Blackjack-v1", 30_000, -0.39, -0.045, 20_000),  # chance, in 1 or 2 steps
        "job-shop": Task("JSSEnv:jss-v1", 50_000, 665, 906, 5),  # masks, over 2,000 steps
        "platform": Task("gym_platform:Platform-v0", 50_000, 0.15, 1),  # hybrid actions
        "flappy": Task(  # long episodes that one mistake ends
            "flappy_bird_gymnasium:FlappyBird-v0",
            *(60_000, -7.2, 235.6, 30, ("use_lidar=false", "score_limit=50")),
        ),
        "double-pendulum": Task("InvertedDoublePendulum-v5", 40_000, 50, 9360, 20),  # huge returns
        "cards": Task("popgym:popgym-HigherLowerEasy-v0", 30_000, 0, 0.49, 300),  # tiny rewards
        "reacher": Task("Reacher-v5", 30_000, -43, -3.75),  # short, and all penalties
    },
}
TASKS = {name: task for tasks in SETS.values() for name, task in tasks.items()}


def _measure(task: Task, seed: int, flags: list[str]) -> dict[str, float]:
    game, arguments = f"gym:{task.game}", ["--env-args", *task.arguments] * bool(task.arguments)
    with tempfile.TemporaryDirectory() as results:
        words = ["--auto", f"--set=default_settings.max_steps={task.steps}", f"--seed={seed}"]
        words += [*flags, "--results-dir", results, "--env", game, *arguments]
        curve = follow([str(SCRIPTS / "learn"), *words], 1, lambda point: False)
        model = min(Path(results).glob("*/*.onnx"), key=lambda path: len(path.name))
        return {
            "sampled": evaluate(model, game, task.episodes),
            "deterministic": evaluate(model, game, task.episodes, deterministic=True),
            "seconds": curve.points[-1].seconds,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(SETS), help=", ".join([*SETS, *TASKS]))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--parallel", type=int, default=1, help="runs at once, a core each")
    parser.add_argument("--label", default="auto", help="keeps the results of a variant apart")
    parser.add_argument("--try", dest="flags", nargs=argparse.REMAINDER, default=[])
    arguments = parser.parse_args()
    names = [name for given in arguments.names for name in SETS.get(given, [given])]
    RECORDS.mkdir(parents=True, exist_ok=True)

    def recorded(seed: int, name: str) -> dict[str, float]:
        path = RECORDS / f"breadth-{arguments.label}-{name}-{seed}.json"
        if not path.exists():
            try:
                path.write_text(json.dumps(_measure(TASKS[name], seed, arguments.flags)))
            except (RuntimeError, subprocess.CalledProcessError) as failure:
                print(f"{name}, seed {seed}, counts as random play: {failure}")
                floor = TASKS[name].random
                return {"sampled": floor, "deterministic": floor, "seconds": 0}
        return dict(json.loads(path.read_text()))

    runs = list(product(arguments.seeds, names))
    with ThreadPoolExecutor(arguments.parallel) as pool:
        results = dict(zip(runs, pool.map(lambda run: recorded(*run), runs), strict=True))
    print("| Task | Steps | By seed | Mark | Deterministic | Its mark | Seconds |")
    print("|---" * 7 + "|")
    marks = []
    for name in names:
        task, kept = TASKS[name], [results[seed, name] for seed in arguments.seeds]
        sampled, greedy, seconds = (median(record[key] for record in kept) for key in kept[0])
        each = ", ".join(f"{record['sampled']:.4g}" for record in kept)
        marks.append(task.mark(sampled))
        cells = f"{each} | {marks[-1]:.2f} | {greedy:.4g} | {task.mark(greedy):.2f} | {seconds:.0f}"
        print(f"| {task.game.rpartition(':')[2]} | {task.steps:,} | {cells} |")
    print(f"The mean mark is {fmean(marks):.2f}, and the lowest {min(marks):.2f}.")


if __name__ == "__main__":
    main()
