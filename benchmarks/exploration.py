"""Steps to solve `maze` with each kind of help, and with none."""

from pathlib import Path

from benchmarks.harness import SCRIPTS, Trainer
from envs_api.scenes import SCENES

_AIDS = ("", "ppo/maze_curiosity", "ppo/maze_rnd", "imitation/maze")

if __name__ == "__main__":
    solved = SCENES["maze"].solved
    for aid in _AIDS:
        flags = [f"config/{aid}.yaml"] * bool(aid) + ["--env", "scene:maze", "--seed"]
        curves = (
            Trainer("tiltyard", SCRIPTS / "learn").run(
                Path("config/ppo/maze.yaml"),
                [*flags, str(seed)],
                lambda p: (p.reward or 0) >= solved,
            )
            for seed in range(1, 6)
        )
        steps = [point.step if (point := curve.solved_at(solved)) else None for curve in curves]
        print(f"{aid or 'PPO alone'}: {steps}", flush=True)
