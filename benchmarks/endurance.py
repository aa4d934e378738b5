"""Memory and speed over five million steps of `hallway` with memory, over the wire.

Each episode has a new agent id. The player does the same work throughout, so the trainer's CPU time
over the player's shows a slowing trainer, and not a slowing machine.
"""

from itertools import pairwise
from pathlib import Path

import psutil

from benchmarks.harness import SCRIPTS, Point, Trainer, player

_STEPS, _PERIOD = 5_000_000, 500_000


def main() -> None:
    changes = [f"max_steps={_STEPS + _PERIOD}", f"summary_freq={_PERIOD}"]
    changes += ["hyperparameters.batch_size=1024", "hyperparameters.buffer_size=10240"]
    flags = [f"--set=behaviors.Hallway.{change}" for change in changes]
    flags += ["--seed", "1", *player("hallway", "--agents", "256", "--fresh-ids")]
    played: dict[int, float] = {}

    def is_over(point: Point) -> bool:
        family = psutil.Process().children(recursive=True)
        (game,) = (process for process in family if "--mlagents-port" in process.cmdline())
        played[point.step] = sum(game.cpu_times()[:2])
        return point.step >= _STEPS

    curve = Trainer("", SCRIPTS / "learn").run(Path("config/ppo/hallway.yaml"), flags, is_over)
    print("| Up to step | Steps/s | CPU µs/step | Over the player's | MiB | Mean reward |")
    print("|---" * 6 + "|")
    for before, point in pairwise(curve.points):
        speed, cpu = curve.steps_per_second(before.step, point.step), point.cpu_seconds
        cpu -= before.cpu_seconds
        ratio = cpu / (played[point.step] - played[before.step])
        figures = f"{speed:,.0f} | {1e6 * cpu / _PERIOD:.0f} | {ratio:.2f} | {point.megabytes:.0f}"
        print(f"| {point.step:,} | {figures} | {point.reward} |")


if __name__ == "__main__":
    main()
