"""Steps and seconds to solve a scene, beside ML-Agents on the same player and settings."""

import argparse
import math
from functools import partial
from statistics import median

from benchmarks.harness import SETTINGS, Point, add_trainer_arguments, player, recorded, trainers
from envs_api.scenes import SCENES

WORKLOADS = ("balance_ppo", "balance_auto", "balance_sac", "coop_poca", "grid_ppo", "grid_auto")


def _reaches(reward: float, point: Point) -> bool:
    return point.reward is not None and point.reward >= reward


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS, help=", ".join(WORKLOADS))
    parser.add_argument("--seeds", type=int, default=5)
    add_trainer_arguments(parser)
    arguments = parser.parse_args()
    print("| Workload | Trainer | Steps to solve, by seed | Median steps | Median seconds |")
    print("|---|---|---|---|---|")
    for workload in arguments.workloads:
        scene = workload.partition("_")[0]
        is_auto = workload.endswith("_auto")  # ours alone, to set against the peer's row above
        config, solved = SETTINGS / f"{'auto' if is_auto else workload}.yaml", SCENES[scene].solved
        peer_threads = 2 if scene == "grid" else 1  # its best, as benchmarks.speed finds
        for trainer in trainers(arguments, peer_threads)[: 1 if is_auto else None]:
            steps, seconds = [], []
            for seed in range(1, arguments.seeds + 1):
                flags = ["--seed", str(seed), *player(scene)]
                curve = recorded(
                    f"learning-{workload}-{trainer.name}-{seed}",
                    partial(trainer.run, config, flags, partial(_reaches, solved)),
                    rerun=arguments.only in (None, trainer.name),
                )
                if curve:
                    point = curve.solved_at(solved)
                    steps.append(point.step if point else math.inf)
                    seconds.append(point.seconds if point else math.inf)
            if steps:
                summary = f"{steps} | {median(steps):,.0f} | {median(seconds):.1f}"
                print(f"| {workload} | {trainer.name} | {summary} |", flush=True)


if __name__ == "__main__":
    main()
