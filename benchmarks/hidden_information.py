"""What an exact best response wins from `--auto`'s exported model at Kuhn and Leduc poker."""

import argparse
import tempfile
from pathlib import Path
from statistics import median

import numpy as np

import tiltyard
from benchmarks import poker
from benchmarks.harness import SCRIPTS, follow
from envs_api.steps import Array

_DRAWS = 20_000  # of the model's action, wherever it can be to move
GAMES = {"kuhn": poker.KUHN, "leduc": poker.LEDUC}


def exploitability_of(model: Path, rules: poker.Rules) -> float:
    policy = tiltyard.load_policy(model, deterministic=False)

    def chances(observation: Array, mask: Array) -> Array:
        actions = policy.act([np.tile(observation, (_DRAWS, 1))], np.tile(mask > 0, (_DRAWS, 1)))
        return np.bincount(actions.discrete[:, 0], minlength=len(mask)) / _DRAWS

    return poker.exploitability(rules, chances)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=list(GAMES), help=", ".join(GAMES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=400_000)
    parser.add_argument("--try", dest="flags", nargs=argparse.REMAINDER, default=[])
    arguments = parser.parse_args()
    for name in arguments.games:
        rules, found = GAMES[name], []
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as results:
                words = ["--auto", f"--set=default_settings.max_steps={arguments.steps}"]
                words += [f"--seed={seed}", f"--results-dir={results}", *arguments.flags]
                words += ["--env=pettingzoo:benchmarks.poker:Poker", "--env-args"]
                follow(
                    [str(SCRIPTS / "learn"), *words, f"leduc={name == 'leduc'}"], 1, lambda _: False
                )
                found.append(exploitability_of(Path(results, "ppo", "player.onnx"), rules))
        uniform = poker.exploitability(rules, lambda _, mask: mask / mask.sum())
        each = ", ".join(f"{value:.3f}" for value in found)
        print(
            f"{name}: {each}. The median is {median(found):.3f}, and uniform play's {uniform:.3f}."
        )


if __name__ == "__main__":
    main()
