"""APPO's steps a second on 40 copies of CartPole-v1, beside Sample Factory's."""

import argparse
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.harness import SCRIPTS, SETTINGS, Curve, Trainer, follow

_FIRST_STEP, _LAST_STEP = 30_000, 180_000


def _speed(curve: Curve) -> float:
    first = next(point for point in curve.points if point.step >= _FIRST_STEP)
    return curve.steps_per_second(first.step, curve.points[-1].step)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample-factory", type=Path, required=True, help="a Python that has it")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    peer = [
        str(arguments.sample_factory),
        str(Path(__file__).with_name("peer_sample_factory.py")),
    ]
    flags = ["--env", "gym:CartPole-v1", "--num-envs", "40", "--seed", "1"]
    ours = Trainer("tiltyard", SCRIPTS / "learn")
    runs = {"Tiltyard": partial(ours.run, SETTINGS / "cartpole_appo.yaml", flags)}
    runs["Sample Factory"] = partial(follow, peer, 1)
    speeds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(arguments.repeats):
        for name, run in runs.items():
            speeds[name].append(_speed(run(lambda point: point.step >= _LAST_STEP)))
    for name, each in speeds.items():
        print(f"{name}: {median(each):,.0f} steps a second, of {[round(speed) for speed in each]}")


if __name__ == "__main__":
    main()
