"""Kill runs outright, half of them while they save experience, and resume each."""

import argparse
import random
import re
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle, product
from pathlib import Path

import psutil

from benchmarks.harness import SCRIPTS, player
from trainers.storage.checkpoints import list_checkpoints, read_checkpoint

_RUNS = {
    "ppo": ("config/ppo/balance.yaml", "balance", "Balance"),
    "sac": ("config/sac/balance.yaml", "balance", "Balance"),
    "xqc": ("config/sac/balance.yaml", "balance", "Balance"),
    "self-play": ("config/ppo/duel.yaml", "duel", "Duel"),
}
_REPLAYING, _INTERVAL = ("sac", "xqc"), 500


def _command(name: str, results: Path) -> list[str]:
    config, scene, behavior = _RUNS[name]
    changes = ["max_steps=1e9", f"checkpoint_interval={_INTERVAL}"]
    changes += ["trainer_type=xqc"] * (name == "xqc")
    sets = [f"--set=behaviors.{behavior}.{change}" for change in changes]
    resume = ["--resume"] if (results / name).exists() else []
    flags = ["--run-id", name, "--results-dir", str(results), "--base-port", "5105", *resume]
    return [str(SCRIPTS / "learn"), config, *sets, *flags, *player(scene)]


def _newest_step(folder: Path) -> int:
    return max((step for step, _ in list_checkpoints(folder)), default=0)


def _live_one_life(name: str, results: Path, partial: str | None, chance: random.Random) -> bool:
    """Resume, train past a new checkpoint, and die, perhaps while a `partial` file is written.

    Returns whether one was left.
    """
    folder = results / name / _RUNS[name][2]
    start = _newest_step(folder)
    with psutil.Popen(
        _command(name, results), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as trainer:
        while _newest_step(folder) == start:
            if trainer.poll() is not None:
                raise RuntimeError(f"{name} did not resume:\n{trainer.stdout.read()}")
            time.sleep(0.01)
        players = trainer.children()
        time.sleep(chance.uniform(0, 0.4))
        while partial:  # freeze it on seeing a partial file, and kill it if that is still there
            if any(folder.glob(partial)):
                trainer.suspend()
                while trainer.status() != psutil.STATUS_STOPPED:
                    time.sleep(0)
                if any(folder.glob(partial)):
                    break
                trainer.resume()
        trainer.kill()
        output = trainer.stdout.read()
    resumed = re.search(r"resumes at step (\d+)", output)
    if (int(resumed[1]) if resumed else 0) != start or "WARNING" in output:
        raise RuntimeError(f"{name} should have resumed cleanly at step {start}:\n{output}")
    held = re.search(r"Restored ([\d,]+) steps of replay", output)
    # A kill may lose the steps since the last save that was complete.
    if start and name in _REPLAYING and not (held or start < 2 * _INTERVAL):
        raise RuntimeError(f"{name} resumed at step {start} without its experience:\n{output}")
    for _, path in list_checkpoints(folder):
        read_checkpoint(path)
    _require_gone(players)
    return bool(partial and any(folder.glob(partial)))


def _require_gone(players: list[psutil.Process]) -> None:
    deadline = time.monotonic() + 10
    for process in players:
        with suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() > deadline:
                    raise RuntimeError(f"The player {process.pid} outlived its trainer")
                time.sleep(0.01)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kills, chance, names = parser.parse_args().kills, random.Random(0), list(_RUNS)
    others = cycle(product(("*.partial", None), names))
    plan = [
        ("replay/*.partial", _REPLAYING[life // 2 % 2]) if life % 2 else next(others)
        for life in range(kills)
    ]
    plan += [(None, name) for name in names]  # one more life each proves the last kill resumed
    with tempfile.TemporaryDirectory() as scratch:
        cut = Counter(p for p, name in plan if _live_one_life(name, Path(scratch), p, chance))
    print(
        f"{kills} kills, {cut['replay/*.partial']} of them while saving experience and "
        f"{cut['*.partial']} while writing a checkpoint; every one resumed."
    )


if __name__ == "__main__":
    main()
