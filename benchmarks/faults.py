"""Kill runs outright, half of them in the middle of writing a checkpoint, and resume each."""

import argparse
import random
import re
import subprocess
import tempfile
import time
from contextlib import suppress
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


def _command(name: str, results: Path) -> list[str]:
    config, scene, behavior = _RUNS[name]
    changes = ["max_steps=1e9", "checkpoint_interval=500"]
    changes += ["hyperparameters.save_replay_buffer=true"] if name in ("sac", "xqc") else []
    changes += ["trainer_type=xqc"] * (name == "xqc")
    sets = [f"--set=behaviors.{behavior}.{change}" for change in changes]
    resume = ["--resume"] if (results / name).exists() else []
    flags = ["--run-id", name, "--results-dir", str(results), "--base-port", "5105", *resume]
    return [str(SCRIPTS / "learn"), config, *sets, *flags, *player(scene)]


def _newest_step(folder: Path) -> int:
    return max((step for step, _ in list_checkpoints(folder)), default=0)


def _live_one_life(name: str, results: Path, *, mid_write: bool, chance: random.Random) -> bool:
    """Resume, train past a new checkpoint, and die. Returns whether a write was left unfinished."""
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
        while mid_write:  # freeze it on seeing a partial file, and kill it if that is still there
            if any(folder.glob("*.partial")):
                trainer.suspend()
                while trainer.status() != psutil.STATUS_STOPPED:
                    time.sleep(0)
                if any(folder.glob("*.partial")):
                    break
                trainer.resume()
        trainer.kill()
        output = trainer.stdout.read()
    resumed = re.search(r"resumes at step (\d+)", output)
    if (int(resumed[1]) if resumed else 0) != start or "WARNING" in output:
        raise RuntimeError(f"{name} should have resumed cleanly at step {start}:\n{output}")
    for _, path in list_checkpoints(folder):
        read_checkpoint(path)
    _require_gone(players)
    return any(folder.glob("*.partial"))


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
    with tempfile.TemporaryDirectory() as scratch:
        lives = [
            _live_one_life(
                names[life % len(names)],
                Path(scratch),
                mid_write=life // len(names) % 2 == 1,
                chance=chance,
            )
            for life in range(kills + len(names))  # one more life each proves the last kill resumed
        ]
    print(
        f"{kills} kills, {sum(lives[:kills])} of them during a checkpoint write; every one resumed."
    )


if __name__ == "__main__":
    main()
