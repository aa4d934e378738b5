"""How near `export --skill` lands on fresh episodes, and what `--grow` keeps and saves."""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import tiltyard

#: The game, the steps that it is trained for, and the fresh episodes from each seat.
GAMES = {
    "continuous": ("gym:Pendulum-v1", 20_000, 300),
    "discrete": ("gym:CartPole-v1", 20_000, 300),
    "two-player": ("pettingzoo:classic/tictactoe-v3", 60_000, 1000),
}
_TARGET, _MOST_STEPS = -110, 60_000


class AlarmedAcrobot(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Acrobot. When `grown`, an alarm sounds at one step in ten, and costs a `fine` unless a
    fourth action, which gives no torque, answers it.
    """

    def __init__(self, grown: bool = False, fine: float = 0) -> None:
        super().__init__(gymnasium.make("Acrobot-v1"))
        self._fine, self._is_sounding = fine, False
        alarm: dict[str, spaces.Space[Any]] = {"alarm": spaces.Box(0, 1, (1,))} if grown else {}
        self.observation_space = spaces.Dict(alarm | {"arm": self.env.observation_space})
        self.action_space = spaces.Discrete(3 + grown)

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return self._seen(observation), info

    def step(self, action: Any) -> Any:
        fine = self._fine * (self._is_sounding and action != 3)
        observation, reward, *rest = self.env.step(1 if action == 3 else action)
        return self._seen(observation), float(reward) - fine, *rest

    def _seen(self, arm: Any) -> dict[str, Any]:
        self._is_sounding = self.np_random.random() < 0.1
        return {"alarm": np.array([self._is_sounding], np.float32), "arm": arm}


def _skills(name: str, seed: int, results: str) -> None:
    game, steps, episodes = GAMES[name]
    budget = {"default_settings": {"max_steps": steps}}
    run = tiltyard.train(budget, auto=True, env=game, seed=seed, results_dir=results)

    def earned(source: str | Path) -> float:
        common: dict[str, Any] = {"episodes": episodes, "seed": 1000}
        if not game.startswith("pettingzoo"):
            return fmean(r["mean"] for r in tiltyard.evaluate(source, game, **common).values())
        seats = (
            tiltyard.evaluate(source, game, against="random", team=t, **common)[f"player?team={t}"]
            for t in (0, 1)
        )
        return fmean(seat["mean"] for seat in seats)

    random, best, landed = earned("random"), earned(*run.models.values()), []
    for skill in (0.25, 0.5, 0.75):
        tiltyard.export(run.folder, model := Path(results, f"{skill}.onnx"), skill=skill)
        landed.append(f"{(earned(model) - random) / (best - random):.2f}")
    print(f"{game}: random play {random:.3g}, the best {best:.3g}, skills {', '.join(landed)}")


def _growth(seed: int, results: str) -> None:
    def train(run_id: str, steps: int, game: dict[str, Any], **start: Any) -> int:
        settings = {
            "max_steps": steps,
            "summary_freq": 1000,
            "early_stopping": {"target_reward": _TARGET},
        }
        start |= {"run_id": run_id, "seed": seed, "results_dir": results}
        run = tiltyard.train(
            {"default_settings": settings}, auto=True, env=AlarmedAcrobot, env_args=game, **start
        )
        return max(run.steps.values())

    def earned(run_id: str) -> float:
        played = tiltyard.evaluate(
            run_id, AlarmedAcrobot, episodes=50, seed=1000, results_dir=results
        )
        return fmean(result["mean"] for result in played.values())

    growing, fined = {"initialize_from": "old", "grow": True}, {"grown": True, "fine": 10}
    train("old", _MOST_STEPS, {})
    train("kept", 0, {"grown": True}, **growing)
    print(f"It earns {earned('old'):.0f}, and {earned('kept'):.0f} once grown.")
    grown, fresh = train("grown", _MOST_STEPS, fined, **growing), train("fresh", _MOST_STEPS, fined)
    print(
        f"With fines it earns {_TARGET} after {grown:,} steps, and a fresh agent after {fresh:,}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*GAMES, "grow"]
    parser.add_argument("names", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    arguments = parser.parse_args()
    for name in arguments.names:
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as results:
                if name == "grow":
                    _growth(seed, results)
                else:
                    _skills(name, seed, results)


if __name__ == "__main__":
    main()
