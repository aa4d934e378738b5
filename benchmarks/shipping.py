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
#: The game, the trainer, the budget, and the reward to reach.
GROWN = {
    "acrobot-xqc": ("Acrobot-v1", "xqc", 60_000, -110),
    "acrobot-ppo": ("Acrobot-v1", "ppo", 200_000, -110),
    "pendulum-xqc": ("Pendulum-v1", "xqc", 40_000, -230),
    "pendulum-ppo": ("Pendulum-v1", "ppo", 300_000, -230),
}


class Alarmed(gymnasium.Wrapper[Any, Any, Any, Any]):
    """When `grown`, an alarm sounds at one step in ten. A new branch presses a button, and a `fine`
    is paid for an alarm without a press, or a press without an alarm.
    """

    def __init__(self, game: str, grown: bool = False, fine: float = 0) -> None:
        super().__init__(gymnasium.make(game))
        self._fine, self._is_sounding = fine, False
        seen, done = {"own": self.env.observation_space}, {"own": self.env.action_space}
        self.observation_space = spaces.Dict(
            seen | ({"alarm": spaces.Box(0, 1, (1,))} if grown else {})
        )
        self.action_space = spaces.Dict(done | ({"button": spaces.Discrete(2)} if grown else {}))

    def reset(self, **arguments: Any) -> Any:
        observation, info = self.env.reset(**arguments)
        return self._seen(observation), info

    def step(self, action: Any) -> Any:
        fine = self._fine * (self._is_sounding != action.get("button", 0))
        observation, reward, *rest = self.env.step(action["own"])
        return self._seen(observation), float(reward) - fine, *rest

    def _seen(self, own: Any) -> dict[str, Any]:
        self._is_sounding = self.np_random.random() < 0.1
        return {"alarm": np.array([self._is_sounding], np.float32), "own": own}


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


def _growth(name: str, seed: int, results: str) -> None:
    base, trainer, budget, target = GROWN[name]

    def train(run_id: str, steps: int, game: dict[str, Any], **start: Any) -> int:
        """Until three summaries in a row have a mean reward at the target."""
        rewards: list[float] = []

        def goes_on(summary: tiltyard.Summary) -> bool:
            rewards.extend([] if summary.reward is None else [summary.reward])
            return len(rewards) < 3 or fmean(rewards[-3:]) < target

        settings = {
            "trainer_type": trainer,
            "max_steps": steps,
            "summary_freq": 1000,
        }
        start |= {"run_id": run_id, "seed": seed, "results_dir": results, "callbacks": [goes_on]}
        run = tiltyard.train(
            {"default_settings": settings},
            auto=True,
            env=Alarmed,
            env_args={"game": base, **game},
            **start,
        )
        return max(run.steps.values())

    def earned(run_id: str) -> float:
        played = tiltyard.evaluate(run_id, Alarmed, episodes=50, seed=1000, results_dir=results)
        return fmean(result["mean"] for result in played.values())

    growing, fined = {"initialize_from": "old", "grow": True}, {"grown": True, "fine": 10}
    train("old", budget, {})
    train("kept", 0, {"grown": True}, **growing)
    print(f"It earns {earned('old'):.0f}, and {earned('kept'):.0f} once grown.")
    grown, fresh = (
        train("grown", budget, fined, **growing),
        train("fresh", budget, fined),
    )
    print(f"With fines it earns {target} after {grown:,} steps, and a fresh agent after {fresh:,}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = [*GAMES, *GROWN]
    parser.add_argument("names", nargs="*", default=names, help=", ".join(names))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    arguments = parser.parse_args()
    for name in arguments.names:
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as results:
                if name in GROWN:
                    _growth(name, seed, results)
                else:
                    _skills(name, seed, results)


if __name__ == "__main__":
    main()
