"""Find the settings in config/fast, each by a sweep for the fewest seconds to solve its scene."""

import argparse
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from benchmarks.harness import RECORDS, SCRIPTS
from envs_api.scenes import SCENES
from trainers.experiments.sweeps.sweep_state import SweepState
from trainers.settings.source import merge, nest

_RANGES: dict[str, Any] = {
    "hyperparameters.learning_rate": {"log_uniform": [3e-4, 1e-2]},
    "hyperparameters.num_epoch": {"int_uniform": [1, 4]},
    "hyperparameters.buffer_size": {"choice": [512, 1024, 2048]},
}
_WIDTH = {"network_settings.hidden_units": {"choice": [32, 64]}}
_SLOWER = {"hyperparameters.learning_rate": {"log_uniform": [3e-4, 2e-3]}}


@dataclass(frozen=True)
class Plan:
    configs: str  # to start from
    summary_freq: int
    trials: int
    seeds: int = 1
    ranges: dict[str, Any] = field(default_factory=dict)


PLANS = {
    "balance": Plan(
        "ppo/balance",
        1000,
        trials=24,
        seeds=3,
        ranges=_WIDTH
        | {
            "hyperparameters.buffer_size": {"choice": [128, 256, 512, 2048]},
            "reward_signals.extrinsic.gamma": {"uniform": [0.9, 0.99]},
            "time_horizon": {"choice": [16, 32, 200]},
        },
    ),
    "hallway": Plan("ppo/hallway", 1000, trials=8, seeds=2),
    "canvas": Plan("imitation/canvas", 2000, trials=8, seeds=2, ranges=_WIDTH),
    "duel": Plan("ppo/duel", 5000, trials=8),
    "coop": Plan("poca/coop", 4000, trials=8, seeds=2, ranges=_WIDTH | _SLOWER),
    "sorter": Plan("ppo/sorter", 2000, trials=6, ranges=_SLOWER),
    "maze": Plan("ppo/maze imitation/maze", 4000, trials=6, seeds=2),
    "limbs": Plan(
        "ppo/limbs",
        4000,
        trials=6,
        ranges=_SLOWER | {"hyperparameters.buffer_size": {"choice": [2048, 4096]}},
    ),
    "grid": Plan("ppo/grid", 2000, trials=5, ranges=_SLOWER),
    "goal-grid": Plan("ppo/grid", 4000, trials=3, ranges=_SLOWER),
}


def _plain(value: Any) -> Any:
    return {k: _plain(v) for k, v in value.items()} if isinstance(value, dict) else value


def tune(scene: str, plan: Plan) -> None:
    name, settings = SCENES[scene].behavior, merge({}, {})
    for config in plan.configs.split():
        settings = merge(settings, yaml.safe_load(Path(f"config/{config}.yaml").read_text()))
    behavior = dict(settings["behaviors"][name], summary_freq=plan.summary_freq)
    # Self-play has no reward to reach, so it seeks the highest rating in half the usual steps.
    if rated := "self_play" in behavior:
        behavior["max_steps"] //= 2
    else:
        behavior["early_stopping"] = {"target_reward": SCENES[scene].solved}
    settings["behaviors"] = {name: behavior}
    sweep = {
        "trials": plan.trials,
        "seeds": plan.seeds,
        "objective": "reward" if rated else "seconds",
        "parameters": {f"behaviors.{name}.{k}": v for k, v in (_RANGES | plan.ranges).items()},
    }
    (RECORDS / "tuning").mkdir(parents=True, exist_ok=True)
    (path := RECORDS / "tuning" / f"{scene}.yaml").write_text(
        yaml.safe_dump(_plain(settings) | {"sweep": sweep})
    )
    flags = f"--env scene:{scene} --run-id {scene} --seed 100 --torch-threads 1 --force".split()
    subprocess.run(
        [SCRIPTS / "tiltyard", "sweep", path, *flags, "--results-dir", path.parent], check=True
    )
    best = SweepState.load(path.parent / scene).best
    assert best
    for key, value in best.parameters.items():
        value = float(f"{value:.2g}") if isinstance(value, float) else yaml.safe_load(str(value))
        settings = merge(settings, nest(key.split("."), value, ""))
    heading = f"# learn config/fast/{scene}.yaml --env scene:{scene} --run-id fast\n"
    heading += f"# Found by: python -m benchmarks.tuning {scene}\n"
    Path("config/fast").mkdir(exist_ok=True)
    Path(f"config/fast/{scene}.yaml").write_text(
        heading + yaml.safe_dump(_plain(settings), sort_keys=False)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=list(PLANS), help=", ".join(PLANS))
    for scene in parser.parse_args().scenes:
        tune(scene, PLANS[scene])


if __name__ == "__main__":
    main()
