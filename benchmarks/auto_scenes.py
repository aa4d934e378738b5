"""Steps and seconds to solve each built-in scene with `--auto`.

`--auto` is told only what it cannot know, and where to stop.
"""

import argparse
import math
import random
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import yaml

from benchmarks.harness import SCRIPTS, Trainer, evaluate
from envs_api.scenes import SCENES

_MOST_SECONDS = 300


def play_at_random(observations: object) -> list[int]:
    return [random.randrange(size) for size in SCENES["duel"].spec.actions.branches]


def _told(scene: str) -> dict[str, Any]:
    hints: dict[str, dict[str, Any]] = {
        "maze": {"behavioral_cloning": {"demo_path": "demos/maze.demo"}},
    }
    behavior = hints.get(scene, {}) | {"early_stopping": {"target_reward": SCENES[scene].solved}}
    if scene == "duel":  # its score is a rating, so it gets a budget and is judged after
        behavior = {"max_steps": 40_000}
    sorter = yaml.safe_load(Path("config/ppo/sorter.yaml").read_text())
    lessons = sorter["environment_parameters"] if scene == "sorter" else None
    behaviors = {SCENES[scene].behavior: behavior | {"auto": True}}
    return {"behaviors": behaviors, "environment_parameters": lessons}


def _solve(scene: str, seed: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as results:
        (config := Path(results, "auto.yaml")).write_text(yaml.safe_dump(_told(scene)))
        flags = ["--seed", str(seed), "--env", f"scene:{scene}"]
        curve = Trainer("", SCRIPTS / "learn").run(
            config, flags, lambda p: p.seconds > _MOST_SECONDS, Path(results)
        )
        reward = (last := curve.points[-1]).reward
        if scene == "duel":
            rival = "--against", "benchmarks.auto_scenes:play_at_random"
            reward = evaluate(Path(results, "ppo"), "scene:duel", 1000, *rival)
    solved = reward is not None and reward >= SCENES[scene].solved
    return (last.step, last.seconds) if solved else (math.inf, math.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=list(SCENES), help=", ".join(SCENES))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    print("| Scene | Steps | Seconds |\n|---|---|---|")
    for scene in arguments.scenes:
        runs = [_solve(scene, seed) for seed in range(1, arguments.seeds + 1)]
        steps, seconds = map(median, zip(*runs, strict=True))
        print(f"| `{scene}` | {steps:,.0f} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
