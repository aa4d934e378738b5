"""The names inside a run's folder and a sweep's. Reading them needs no torch."""

import re
from pathlib import Path

from envs_api.errors import TiltyardError

CONFIGURATION, LOGS, BACKUP, LOCK = "configuration.yaml", "run_logs", "mlagents_backup", "lock"
REPLAY, EVENT_FILES, CHECKPOINT_SUFFIX = "replay", "events.out.tfevents.*", ".safetensors"
SWEEP, DIAGNOSES, DIAGNOSES_VERSION = "sweep.json", "diagnoses.json", 1
TABLE, TABLE_VERSION = "statistics.csv", 1
BEST = "-best"  # after the behavior's name, for its best checkpoint and model
EARLIER = "earlier"  # in a behavior's folder, for weaker policies
SEED_INFIX = "-seed"  # in the id of each run of `learn --seeds`
AUTO_HEADING = "# Chosen by auto. Edit it, or give it to `learn` to repeat or resume the run.\n"


def has_checkpoint(run: Path) -> bool:
    return any(run.glob(f"*/*{CHECKPOINT_SUFFIX}"))


def seed_runs(run: Path) -> list[Path]:
    pattern = re.compile(rf"{re.escape(run.name)}{SEED_INFIX}\d+")
    return sorted(path for path in run.parent.glob("*") if pattern.fullmatch(path.name))


def best_checkpoint(behavior_folder: Path) -> Path:
    return behavior_folder.with_name(f"{behavior_folder.name}{BEST}{CHECKPOINT_SUFFIX}")


def was_chosen_by_auto(run: Path) -> bool:
    path = run / CONFIGURATION
    return path.is_file() and AUTO_HEADING.strip().encode() in path.read_bytes()


def make_folder(folder: Path) -> Path:
    if folder.is_symlink():
        raise TiltyardError(f"{folder} is a link, and may lead outside the run. Remove it.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder
