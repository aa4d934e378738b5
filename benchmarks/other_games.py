"""Starts, trains, exports and evaluates environments from other people's packages.

It needs those in benchmarks/other_games.txt. The runs are too short to learn much. Each game passes
if its copied model, and its self-contained one, earn what its run earns from the same seed.
"""

import argparse
import logging
import math
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import yaml

import tiltyard

_HERE, _STEPS, _EPISODES = "gym:benchmarks.other_games:", 600, 2
GAMES = {
    "leduc": "pettingzoo:classic/leduc_holdem-v4",
    "texas": "pettingzoo:classic/texas_holdem-v4",
    "chess": "pettingzoo:classic/chess-v6",
    "go": "pettingzoo:classic/go-v6",
    "tictactoe": "pettingzoo:classic/tictactoe-v3",
    "mpe": "pettingzoo:mpe/simple-v3",
    "spread": "pettingzoo:mpe2.simple_spread_v4",
    "envpool": f"{_HERE}envpool_pendulum",
    "supersuit": f"{_HERE}supersuit_spread",
    "supersuit-sb3": f"{_HERE}supersuit_for_sb3",
    "sb3": f"{_HERE}sb3_taxi",
    "sb3-normalized": f"{_HERE}sb3_normalized",
    "minigrid": "gym:MiniGrid-DoorKey-5x5-v0",
    "minatar": "gym:MinAtar/Breakout-v1",
    "atari": "gym:ALE/Pong-v5",
    "mujoco": "gym:Hopper-v5",
    "box2d": "gym:LunarLander-v3",
}
_COLUMNS = "Game", "Trainer", "First sensor", "Run", "Copied model", "Self-contained"


def envpool_pendulum() -> Any:
    import envpool

    return envpool.make_gymnasium("Pendulum-v1", num_envs=4)


def supersuit_spread(base_class: str = "gymnasium") -> Any:
    import supersuit
    from mpe2 import simple_spread_v4

    vector = supersuit.pettingzoo_env_to_vec_env_v1(simple_spread_v4.parallel_env())
    return supersuit.concat_vec_envs_v1(vector, 2, base_class=base_class)


def supersuit_for_sb3() -> Any:
    return supersuit_spread("stable_baselines3")


def sb3_taxi() -> Any:
    from stable_baselines3.common.env_util import make_vec_env

    return make_vec_env("Taxi-v4", 2)


def sb3_normalized() -> Any:
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.vec_env import VecNormalize

    return VecNormalize(make_vec_env("Pendulum-v1", 2))


def _try(game: str, folder: Path) -> tuple[list[Any], bool]:
    settings = {"default_settings": {"max_steps": _STEPS}}
    run = tiltyard.train(settings, env=game, results_dir=folder, seed=1, auto=True, num_envs=1)
    behavior, model = min(run.models.items())
    tiltyard.export_self_contained(
        run.folder, alone := folder / "alone.onnx", game, behavior=behavior
    )
    chosen = yaml.safe_load((run.folder / "configuration.yaml").read_text())["behaviors"][behavior]
    rival = "random" if chosen.get("self_play") else None
    play = partial(
        tiltyard.evaluate, env=game, episodes=_EPISODES, deterministic=True, against=rival
    )
    sources = run.folder, shutil.copy(model, folder / "copied.onnx"), alone
    results = [min(play(source).items())[1] for source in sources]
    trainer = chosen["trainer_type"] + ", self-play" * bool(rival)
    shape = tiltyard.load_policy(model).spec.observations[0].shape
    agrees = all(
        math.isclose(result[key], results[0][key], rel_tol=0.01, abs_tol=0.01)
        for result in results
        for key in ("mean", "length")
    )
    return [
        trainer,
        list(shape),
        *("{mean:.4g} in {length:g}".format(**r) for r in results),
    ], agrees


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", default=list(GAMES), help=", ".join(GAMES))
    names, failed = parser.parse_args().games, []
    logging.disable(logging.WARNING)
    print("|", " | ".join(_COLUMNS), "|\n" + "|---" * len(_COLUMNS) + "|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            try:
                cells, agrees = _try(GAMES[name], Path(folder))
            except tiltyard.TiltyardError as error:
                cells, agrees = [error], False
        failed += [] if agrees else [name]
        print("|", " | ".join(map(str, [name, *cells])), "|", flush=True)
    sys.exit(f"These failed: {', '.join(failed)}." if failed else 0)


if __name__ == "__main__":
    main()
