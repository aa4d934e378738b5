"""PPO on 4,096 agents of a torch simulator: with rsl_rl's settings, with `--auto`, and rsl_rl."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.harness import SCRIPTS, SETTINGS, Curve, follow

_ROLLOUT, _AGENTS = 24, 4096
_FIRST, _LAST = (rollouts * _ROLLOUT * _AGENTS for rollouts in (3, 25))
_GOOD = 0.7  # a step's mean reward, of at most 1. Random play earns 0.1


def _run(command: list[str]) -> Curve:
    def is_done(step: int, reward: float | None) -> bool:
        return step >= 3 * _LAST or (step >= _LAST and (reward or 0) >= _GOOD)

    return follow(command, None, lambda point: is_done(point.step, point.reward))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rsl-rl", type=Path, help="a Python that has rsl-rl-lib")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    game = "--env", "gym:benchmarks.swarm:Swarm", "--env-args", f"report_every={_ROLLOUT}"
    auto = ["--auto", "--set=env_settings.action_bounds=[-1,1]"]
    auto += [f"--set=default_settings.max_steps={3 * _LAST}"]
    auto += [f"--set=default_settings.summary_freq={10**9}"]
    ours = {"Equal settings": [str(SETTINGS / "swarm_ppo.yaml")], "--auto": auto}
    curves: dict[str, list[Curve]] = {}
    for seed in arguments.seeds:
        for name, words in ours.items():
            with tempfile.TemporaryDirectory() as results:
                command = [str(SCRIPTS / "learn"), *words, f"--seed={seed}"]
                curves.setdefault(name, []).append(
                    _run([*command, "--results-dir", results, *game])
                )
        if arguments.rsl_rl:
            command = [str(arguments.rsl_rl), "-m", "benchmarks.peer_rsl_rl", str(_ROLLOUT)]
            curves.setdefault("rsl_rl", []).append(_run(command))
    print(f"| Trainer | Steps a second | MiB | Reward at {_LAST:,} steps | Seconds to {_GOOD} |")
    print("|---" * 5 + "|")
    for name, runs in curves.items():
        speed = median(curve.steps_per_second(_FIRST, _LAST) for curve in runs)
        reward = median(curve.span(_FIRST, _LAST)[1].reward or 0 for curve in runs)
        solved = (curve.solved_at(_GOOD) for curve in runs)
        seconds = median(point.seconds if point else float("inf") for point in solved)
        memory = median(curve.peak_megabytes for curve in runs)
        print(f"| {name} | {speed:,.0f} | {memory:.0f} | {reward:.3f} | {seconds:.0f} |")


if __name__ == "__main__":
    main()
