"""Backing up ML-Agents' files in a run folder that is resumed here."""

import logging
import shutil
from pathlib import Path

from envs_api.files import PARTIAL_SUFFIX
from trainers.storage.layout import BACKUP, CONFIGURATION, LOGS, make_folder
from trainers.storage.mlagents_checkpoints import LATEST

log = logging.getLogger(__name__)


def back_up_mlagents_files(run: Path) -> None:
    """Copy whatever ML-Agents wrote here under a name that we are going to write."""
    theirs = list(run.glob(f"*/{LATEST}"))
    backups = [path for path in run.glob(f"{BACKUP}*") if path.suffix != PARTIAL_SUFFIX]
    backed_up_at = max((path.stat().st_mtime for path in backups), default=0)
    if not any(path.stat().st_mtime > backed_up_at for path in theirs):
        return
    backup = run / (f"{BACKUP}_{len(backups) + 1}" if backups else BACKUP)
    patterns = ("*.onnx", CONFIGURATION, f"{LOGS}/*.json", f"{LOGS}/*.log")
    partial = make_folder(backup.with_suffix(PARTIAL_SUFFIX))
    for path in (path for pattern in patterns for path in run.glob(pattern)):
        copy = partial / path.relative_to(run)
        copy.parent.mkdir(exist_ok=True)
        shutil.copy2(path, copy)
    partial.rename(backup)
    log.info("ML-Agents' models, configuration and logs are backed up in %s.", backup)
