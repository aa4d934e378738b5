"""Steps a second beside ML-Agents, Stable-Baselines3 and SBX, on the same game and settings."""

import argparse
import shlex
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import median

import yaml

from benchmarks.harness import SCRIPTS, SETTINGS, Curve, Trainer, follow, player, recorded
from envs_api.opening import open_pool
from envs_api.steps import Actions
from envs_api.unity.conversation import GameOptions
from envs_api.unity.pool import LaunchOptions


@dataclass(frozen=True)
class Workload:
    settings: str
    game: str  # a scene with its options, or a Gymnasium id
    period: int  # timing starts at this step, and runs for `periods` more of it
    floor: float  # the least ratio that is acceptable: under a second-generation EPYC's
    copies: int = 1
    periods: int = 3
    arithmetic_bound: bool = False  # whether a second thread might help the peer
    library: str = "stable_baselines3"  # the peer on a Gymnasium task
    seed: int = 1

    @property
    def is_gymnasium(self) -> bool:
        return "-v" in self.game

    @property
    def window(self) -> tuple[int, int]:
        return self.period, self.period * (1 + self.periods)

    @property
    def flags(self) -> list[str]:
        game = ["--env", f"gym:{self.game}"] if self.is_gymnasium else player(*self.game.split())
        return ["--seed", str(self.seed), "--num-envs", str(self.copies), *game]


WORKLOADS = {
    "balance": Workload("balance_ppo", "balance", 12_000, floor=4.2),
    "balance-128": Workload("balance_ppo", "balance --agents 128", 12_000, floor=6.5),
    "balance-4-players": Workload("balance_ppo", "balance", 12_000, floor=4.8, copies=4),
    "limbs": Workload("limbs_ppo", "limbs", 20_480, floor=3.2, arithmetic_bound=True),
    "grid": Workload("grid_ppo", "grid", 512, floor=1.7, arithmetic_bound=True),
    "hallway": Workload("hallway_ppo", "hallway", 2048, floor=3),
    "sac": Workload("balance_sac", "balance", 2000, floor=5.5),
    "imitation": Workload("balance_imitation", "balance", 2048, floor=3),
    "poca": Workload("coop_wide", "coop", 10_240, floor=2.3, arithmetic_bound=True),
    "cartpole": Workload("cartpole_ppo", "CartPole-v1", 4096, floor=1.5, copies=8),
    "pendulum": Workload(
        "pendulum_sac", "Pendulum-v1", 300, floor=1.2, periods=2, arithmetic_bound=True
    ),
}
WORKLOADS["cartpole-sbx"] = replace(WORKLOADS["cartpole"], floor=1, library="sbx")
WORKLOADS["pendulum-sbx"] = replace(WORKLOADS["pendulum"], floor=0.7, library="sbx")


def measure(trainer: Trainer, workload: Workload, *flags: str) -> Curve:
    settings = yaml.safe_load((SETTINGS / f"{workload.settings}.yaml").read_text())
    for behavior in settings["behaviors"].values():
        behavior["summary_freq"] = workload.period
    with tempfile.TemporaryDirectory() as scratch:
        (config := Path(scratch, "config.yaml")).write_text(yaml.safe_dump(settings))
        return trainer.run(
            config, [*flags, *workload.flags], lambda p: p.step >= workload.window[1]
        )


def _measure_peer(arguments: argparse.Namespace, workload: Workload, threads: int) -> Curve:
    if not workload.is_gymnasium:
        return measure(Trainer("ml-agents", arguments.mlagents, threads), workload)
    command = [
        str(arguments.sb3),
        str(Path(__file__).with_name("peer_sb3.py")),
        workload.library,
        workload.game,
        str(workload.period),
    ]
    return follow(command, threads, lambda point: point.step >= workload.window[1])


def ceiling(workload: Workload, seconds: float = 3) -> float:
    """Steps a second when every request is answered at once, and nothing is learned."""
    path, arguments = f"gym:{workload.game}", []
    if not workload.is_gymnasium:
        path, arguments = str(SCRIPTS / "tiltyard"), ["scene", *shlex.split(workload.game)]
    with open_pool(LaunchOptions(path, arguments, workload.copies), GameOptions()) as pool:
        waiting, steps, start = set(range(1 if workload.is_gymnasium else workload.copies)), 0, 0.0
        while waiting or time.perf_counter() < start + seconds:
            for exchange in pool.receive():
                actions = {name: Actions.idle(s.deciding) for name, s in exchange.steps.items()}
                pool.send(exchange.worker, actions)
                steps += sum(map(len, actions.values()))
                if waiting:
                    waiting.discard(exchange.worker)
                    steps, start = 0, time.perf_counter()
        return steps / (time.perf_counter() - start)


def _summary(workload: Workload, curves: list[Curve]) -> tuple[float, str]:
    speed = median(curve.steps_per_second(*workload.window) for curve in curves)
    spans = (curve.span(*workload.window) for curve in curves)
    cpu = median(1e6 * (b.cpu_seconds - a.cpu_seconds) / (b.step - a.step) for a, b in spans)
    return speed, f"{speed:,.0f} | {cpu:,.0f} | {median(c.peak_megabytes for c in curves):,.0f}"


def _compare(name: str, arguments: argparse.Namespace) -> tuple[str, bool]:
    """A row of the table, and whether it is under its floor."""
    workload, ours, theirs = WORKLOADS[name], [], []
    has_peer = bool(arguments.sb3 if workload.is_gymnasium else arguments.mlagents)
    trainer = Trainer("tiltyard", SCRIPTS / "learn")

    def peer(threads: int, repeat: int) -> Curve | None:
        run = partial(_measure_peer, arguments, replace(workload, seed=1 + repeat), threads)
        return recorded(f"speed-{name}-peer-{threads}-{repeat}", run, rerun=has_peer)

    pilots = {t: curve for t in (1, 2)[: 1 + workload.arithmetic_bound] if (curve := peer(t, 0))}
    threads = max(pilots, key=lambda t: pilots[t].steps_per_second(*workload.window), default=1)
    for repeat in range(arguments.repeats):
        seeded = replace(workload, seed=1 + repeat)
        ours.append(measure(trainer, seeded, "--torch-device", arguments.device))
        if curve := peer(threads, repeat) if repeat else pilots.get(threads):
            theirs.append(curve)
    speed, our_cells = _summary(workload, ours)
    peer_speed, peer_cells = _summary(workload, theirs) if theirs else (float("nan"), " | | ")
    ratio = f"{speed / peer_speed:.1f} | {workload.floor:g}"
    cells = f"{our_cells} | {peer_cells} | {threads} | {ratio} | {ceiling(workload):,.0f}"
    return f"| {name} | {cells} |", speed < workload.floor * peer_speed


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="A peer left out keeps its last figures."
    )
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS), help=", ".join(WORKLOADS))
    parser.add_argument("--mlagents", type=Path, help="mlagents-learn, in its own environment")
    parser.add_argument("--sb3", type=Path, help="a Python that has Stable-Baselines3 and SBX")
    parser.add_argument("--device", default="cpu", help="ours: cpu or cuda")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    print(
        "| Workload | Steps/s | CPU µs/step | MiB | Peer: steps/s | CPU µs/step | MiB "
        "| threads | Ratio | Floor | Ceiling |"
    )
    print("|---" * 11 + "|")
    slow = []
    for name in arguments.workloads:
        row, is_slow = _compare(name, arguments)
        print(row, flush=True)
        slow += [name] * is_slow
    if slow:
        sys.exit(f"Under the floor: {', '.join(slow)}.")


if __name__ == "__main__":
    main()
