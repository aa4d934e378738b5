"""Overlap of play and learning, and how the cost grows with players, agents and buffer size."""

import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from benchmarks.harness import SCRIPTS, SETTINGS, Trainer
from benchmarks.speed import WORKLOADS, Workload, ceiling, measure
from envs_api.steps import Actions
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions, UnityPool
from trainers.runtime.session import run_session
from trainers.settings.loading import load_settings

_OURS = Trainer("tiltyard", SCRIPTS / "learn")
_SLOW_LIMBS = replace(WORKLOADS["limbs"], game="limbs --delay 0.005")
_WARM_UP_EXCHANGES = 50


class _TimedPool(UnityPool):
    """Notes when each player is answered, and for how many agents."""

    def __init__(self, workload: Workload, slow_delay: float | None = None) -> None:
        self.replies: list[list[tuple[float, int]]] = [[] for _ in range(workload.copies)]
        self._slow_delay = slow_delay
        launch = LaunchOptions(
            str(SCRIPTS / "tiltyard"), ["scene", *workload.game.split()], workload.copies
        )
        super().__init__(launch, GameOptions())

    def _start(self, worker: Any) -> None:
        usual = self._launch
        if self._slow_delay and worker.index == 0:
            self._launch = replace(
                usual, arguments=[*usual.arguments, "--delay", str(self._slow_delay)]
            )
        super()._start(worker)
        self._launch = usual

    def send(self, worker: int, actions: Mapping[str, Actions]) -> None:
        super().send(worker, actions)
        self.replies[worker].append((time.perf_counter(), sum(map(len, actions.values()))))

    def steps_per_second(self, first_worker: int = 0) -> float:
        start = max(replies[_WARM_UP_EXCHANGES][0] for replies in self.replies[first_worker:])
        counted = [
            reply
            for replies in self.replies[first_worker:]
            for reply in replies
            if reply[0] > start
        ]
        return sum(agents for _, agents in counted) / (max(counted)[0] - start)

    def longest_gap(self) -> float:
        """Between two replies, which is more than any one reply was held."""
        return max(b[0] - a[0] for a, b in pairwise(self.replies[0][_WARM_UP_EXCHANGES:]))


def _train(
    workload: Workload, steps: int, slow_delay: float | None = None, **changes: object
) -> _TimedPool:
    with tempfile.TemporaryDirectory() as results:
        behaviors = {"Limbs": {"max_steps": steps, **changes}}
        layer = {"behaviors": behaviors, "checkpoint_settings": {"results_dir": results}}
        pool = _TimedPool(workload, slow_delay)
        run_session(load_settings([SETTINGS / "limbs_ppo.yaml", layer]), pool)
    return pool


def overlap() -> None:
    best = ceiling(_SLOW_LIMBS)
    for threaded in (True, False):
        pool = _train(_SLOW_LIMBS, 75_000, threaded=threaded)
        speed = pool.steps_per_second()
        print(
            f"threaded: {threaded}: {speed:,.0f} steps a second, {speed / best:.0%} of "
            f"{best:,.0f}; longest gap between replies {1000 * pool.longest_gap():.0f} ms"
        )


def players() -> None:
    eight = replace(_SLOW_LIMBS, copies=8)
    print(f"Ceilings: 1 player {ceiling(_SLOW_LIMBS):,.0f}, 8 players {ceiling(eight):,.0f}")
    one = _train(_SLOW_LIMBS, 50_000, threaded=True).steps_per_second()
    many = _train(eight, 150_000, threaded=True).steps_per_second()
    print(f"3 x 256: 1 player {one:,.0f}, 8 players {many:,.0f}: {many / one:.1f} times")
    light: dict[str, Any] = {
        "hyperparameters": {"num_epoch": 1},
        "network_settings": {"hidden_units": 64},
    }
    one, many = (
        _train(w, n, threaded=True, **light).steps_per_second()
        for w, n in ((_SLOW_LIMBS, 25_000), (eight, 150_000))
    )
    print(f"3 x 64, 1 epoch: 1 player {one:,.0f}, 8 players {many:,.0f}: {many / one:.1f} times")
    others = _train(eight, 150_000, 0.2, threaded=True, **light).steps_per_second(first_worker=1)
    print(f"The same with one of the 8 waiting 200 ms: the other 7 make {others:,.0f}")


def flatness() -> None:
    for agents, buffer in ((128, 12_000), (1280, 12_000), (128, 120_000)):
        workload = Workload("balance_ppo", f"balance --agents {agents}", 60_000, floor=0, periods=6)
        changes = [f"hyperparameters.buffer_size={buffer}", "time_horizon=8"]
        curve = measure(
            _OURS, workload, *(f"--set=behaviors.Balance.{change}" for change in changes)
        )
        first, last = curve.span(*workload.window)
        cost = 1e6 * (last.cpu_seconds - first.cpu_seconds) / (last.step - first.step)
        print(f"{agents} agents, buffer of {buffer:,}: {cost:.0f} µs of trainer CPU a step")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (overlap, players, flatness)}
    for name in sys.argv[1:] or parts:
        parts[name]()
