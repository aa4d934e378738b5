"""Final returns beside the published ones, and the steps that Dreamer and PPO need on `balance`.

Each run trains with its file in config/, and its last model then plays 100 fresh episodes.
"""

import argparse
import math
import re
import tempfile
from pathlib import Path
from statistics import fmean, median

import yaml

from benchmarks.harness import SCRIPTS, Trainer, evaluate
from benchmarks.imitation import score
from envs_api.scenes import SCENES
from trainers.rollout.policies import OnnxPolicy
from trainers.storage.checkpoints import list_checkpoints

_OURS = Trainer("tiltyard", SCRIPTS / "learn")

#: The least that is acceptable, and what RL Zoo or CleanRL publish for as many steps.
TASKS = {
    "ppo/cartpole": (475, "500 (RL Zoo)"),
    "a2c/cartpole": (475, "500 (RL Zoo)"),
    "dqn/cartpole": (475, "500 (RL Zoo)"),
    "ppo/acrobot": (-100, "-86 (CleanRL)"),
    "a2c/acrobot": (-100, "-83 (RL Zoo)"),
    "dqn/acrobot": (-100, "-77 (RL Zoo)"),
    "ppo/lunar_lander": (206, "242 (RL Zoo)"),
    "ppo/hopper": (2049, "2,410 (RL Zoo)"),
    "sac/pendulum": (-200, "-157 (RL Zoo)"),
    "appo/cartpole": (475, ""),
    "impala/cartpole": (475, ""),
    "appo/hallway": (SCENES["hallway"].solved, ""),
    "impala/hallway": (SCENES["hallway"].solved, ""),
}


def _game_flags(config: Path) -> list[str]:
    """From the command on the file's first line."""
    found = re.search(r"--env \S+( --num-envs \d+)?", config.read_text())
    assert found
    return found[0].split()


def final_returns(name: str, seeds: range) -> None:
    config, returns = Path(f"config/{name}.yaml"), []
    (behavior,) = yaml.safe_load(config.read_text())["behaviors"].values()
    for seed in seeds:
        with tempfile.TemporaryDirectory() as results:
            flags = [*_game_flags(config), "--seed", str(seed), "--torch-threads", "1"]
            _OURS.run(config, flags, results=Path(results))
            returns.append(evaluate(Path(results, "ppo"), flags[1], 100))
    each, (floor, published) = ", ".join(f"{value:.4g}" for value in returns), TASKS[name]
    cells = name, f"{behavior['max_steps']:,}", each, f"{fmean(returns):.4g}", floor, published
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def steps_to_solve(seeds: range) -> None:
    """To the first checkpoint that solves it. Training rewards would lag by a whole episode."""
    for name, interval in (("dreamer/balance", 250), ("ppo/balance", 2048)):
        steps, solved = [], SCENES["balance"].solved
        changes = f"checkpoint_interval={interval}", "keep_checkpoints=0"
        for seed in seeds:
            with tempfile.TemporaryDirectory() as results:
                flags = [f"--set=behaviors.Balance.{change}" for change in changes]
                flags += ["--env", "scene:balance", "--seed", str(seed), "--torch-threads", "1"]
                _OURS.run(Path(f"config/{name}.yaml"), flags, results=Path(results))
                saved = list_checkpoints(Path(results, "ppo", "Balance"))
                models = (
                    (step, OnnxPolicy(path.with_suffix(".onnx"), deterministic=False))
                    for step, path in saved
                )
                steps.append(
                    next(
                        (s for s, model in models if score(model, "balance", 48) >= solved),
                        math.inf,
                    )
                )
        print(f"{name}: solved at steps {steps}, median {median(steps):,}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*TASKS, "dreamer"]
    parser.add_argument("tasks", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    seeds = range(1, arguments.seeds + 1)
    print("| Settings | Steps | By seed | Mean | Floor | Published |\n|---|---|---|---|---|---|")
    for name in arguments.tasks:
        if name == "dreamer":
            steps_to_solve(seeds)
        else:
            final_returns(name, seeds)


if __name__ == "__main__":
    main()
