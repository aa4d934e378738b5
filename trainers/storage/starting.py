"""Where each behavior starts from: this run's checkpoint, another's, or nothing."""

import logging
from pathlib import Path
from typing import Any, NamedTuple

import attrs

from envs_api.errors import TiltyardError
from envs_api.opening import is_python
from trainers.settings.run import RunSettings
from trainers.storage import checkpoints
from trainers.storage.checkpoints import Checkpoint, DamagedCheckpointError
from trainers.storage.game_record import GameRecord
from trainers.storage.growth import Growth
from trainers.storage.layout import CHECKPOINT_SUFFIX, EARLIER, best_checkpoint
from trainers.storage.migrations import upgrade_checkpoint
from trainers.storage.mlagents_checkpoints import (
    LATEST,
    fingerprint,
    lessons_in,
    mlagents_checkpoints,
    newest_mlagents_checkpoint,
    read_mlagents_checkpoint,
    read_mlagents_status,
)

log = logging.getLogger(__name__)


class Start(NamedTuple):
    checkpoint: Checkpoint
    resuming: bool  # if not, only weights are taken, and the step count starts at 0
    growth: Growth | None = None  # if the game has more sensors or actions than they are for


def stored_behaviors(run_folder: Path) -> list[str]:
    folders = sorted(run_folder.iterdir()) if run_folder.is_dir() else []
    return [f.name for f in folders if checkpoints.list_checkpoints(f) or mlagents_checkpoints(f)]


def stored_best(behavior_folder: Path) -> Checkpoint | None:
    try:
        path = best_checkpoint(behavior_folder)
        return checkpoints.read_checkpoint(path) if path.exists() else None
    except DamagedCheckpointError as error:
        log.warning("%s, so the newest policy is used.", error)
        return None


def stored_earlier(behavior_folder: Path) -> list[Checkpoint]:
    """The weaker policies that a run has kept, oldest first."""
    found = []
    for _, path in checkpoints.list_checkpoints(behavior_folder, EARLIER):
        try:
            found.append(checkpoints.read_checkpoint(path))
        except DamagedCheckpointError as error:
            log.warning("%s, and is passed over.", error)
    return found


def load_checkpoint(path: Path, *, newest: bool = False) -> Checkpoint:
    """From one of our files or ML-Agents', or from the model beside one.

    A behavior's folder gives its newest checkpoint, or unless `newest` the one that it ships.
    """
    if path.suffix.lower() == ".onnx" and path.is_file():
        path = checkpoint_of(path)
    checkpoint = _read(path)
    if checkpoint.path and checkpoint.path.suffix == ".pt":
        upgrade_checkpoint(checkpoint.tensors, checkpoint.state, checkpoint.path)
    ships_best = checkpoint.state.get("evaluator", {}).get("ships_best")
    if path.is_dir() and ships_best and not newest and (best := stored_best(path)):
        best.state["run"] = checkpoint.state["run"]
        return best
    return checkpoint


def checkpoint_of(model: Path) -> Path:
    """What one of our .onnx files was exported from."""
    for path in (
        model.with_suffix(CHECKPOINT_SUFFIX),
        model.with_suffix(".pt"),
        model.with_suffix(""),
    ):
        if path.exists():
            return path
    raise TiltyardError(
        f"{model} is a model for playing, and has no checkpoint beside it. Name its run instead."
    )


def _read(path: Path) -> Checkpoint:
    if path.is_dir():
        if ours := checkpoints.newest_checkpoint(path):
            if fingerprint(path) not in (None, ours.state.get("mlagents_checkpoint")):
                raise TiltyardError(
                    f"ML-Agents has trained in {path} since {ours.path} was written. Point "
                    "init_path at the file that you want, and use a new --run-id."
                )
            return ours
        if mlagents_checkpoints(path):
            return newest_mlagents_checkpoint(path)
        path /= LATEST
    # Settings written for ML-Agents name its files, which a run of ours has under other names.
    if not path.is_file() and path.name == LATEST and checkpoints.list_checkpoints(path.parent):
        return _read(path.parent)
    if not path.is_file() and path.with_suffix(CHECKPOINT_SUFFIX).is_file():
        path = path.with_suffix(CHECKPOINT_SUFFIX)
    if not path.is_file():
        raise TiltyardError(f"There is no checkpoint at {path}. Check init_path or the run's name.")
    try:
        return (
            read_mlagents_checkpoint(path)
            if path.suffix == ".pt"
            else checkpoints.read_checkpoint(path)
        )
    except DamagedCheckpointError as error:
        raise TiltyardError(f"{error}. Name another checkpoint.") from error


class StartingPoints:
    """Finds everything up front, so that a mistake shows before a game is launched."""

    def __init__(self, settings: RunSettings) -> None:
        self._settings, start = settings, settings.checkpoint_settings
        self._source = start.initialize_from and Path(start.results_dir, start.initialize_from)
        if (
            self._source
            and not self._source.exists()
            and Path(start.initialize_from or "").exists()
        ):
            self._source = Path(start.initialize_from or "")
        if self._source and self._source.is_file():  # which then serves as every init_path
            file, self._source = str(self._source), None
            self._settings = settings = settings.with_behaviors(
                lambda behavior: attrs.evolve(behavior, init_path=behavior.init_path or file)
            )
        if self._source and not stored_behaviors(self._source):
            raise TiltyardError(
                f"--initialize-from found no checkpoint in {self._source}. "
                "Give it the run id of a finished or stopped run in the same results folder."
            )
        initialised = bool(self._source) or any(b.init_path for b in settings.every_behavior())
        if start.grow and not (initialised or start.resume):
            raise TiltyardError("--grow has no weights to fit. Add --initialize-from RUN.")
        self._resuming = start.resume or (start.inference and not initialised)
        own = stored_behaviors(start.folder) if self._resuming else []
        self._own = {
            name: load_checkpoint(start.folder / name, newest=not start.inference) for name in own
        }
        if start.inference and not (own or initialised):
            raise TiltyardError(
                f"--inference has nothing to load: there is no checkpoint in {start.folder}. "
                "Give the --run-id of a trained run, or --initialize-from."
            )
        initial = [
            load_checkpoint(self._initial_path(name, behavior.init_path))
            for name, behavior in settings.behaviors.items()
            if behavior.init_path and name not in own
        ]
        if self._source and is_python(settings.env_settings.env_path):
            initial += (load_checkpoint(self._source / n) for n in stored_behaviors(self._source))
        #: Of this run's behaviors, and of the other runs' that it starts from.
        self.own_records, self.initial_records = (
            list(filter(None, map(GameRecord.of_checkpoint, each)))
            for each in (self._own.values(), initial)
        )
        if start.force and not (start.resume or start.inference):
            self._refuse_to_replace_the_source()
        self.run_state = self._newest_run_state()

    def find(self, name: str) -> Start | None:
        if name in self._own:
            return Start(self._own.pop(name), resuming=True)
        init_path = self._settings.for_behavior(name).init_path
        if (
            self._source
            and init_path
            and not self._initial_path(name, init_path).is_relative_to(self._source)
        ):
            log.warning("%s has an init_path, so initialize_from is not used for it.", name)
        if self._source and not init_path and name not in (known := stored_behaviors(self._source)):
            log.warning(
                "%s has no checkpoint for '%s', only for %s, so it starts fresh.",
                *(self._source, name, ", ".join(known)),
            )
            return None
        if init_path or self._source:
            return Start(load_checkpoint(self._initial_path(name, init_path)), resuming=False)
        start = self._settings.checkpoint_settings
        if self._resuming:
            others = ", ".join(stored_behaviors(start.folder))
            problem = f"The run has no checkpoint for '{name}'" + (
                f", only for {others}" if others else ""
            )
            if start.inference:
                raise TiltyardError(f"{problem}. Check the behavior's name and the --run-id.")
            log.warning("%s, so it starts from step 0.", problem)
        return None

    def _refuse_to_replace_the_source(self) -> None:
        folder = self._settings.checkpoint_settings.folder
        named = (
            self._initial_path("", b.init_path)
            for b in self._settings.every_behavior()
            if b.init_path
        )
        for source in filter(None, (self._source, *named)):
            if Path(source).resolve().is_relative_to(folder.resolve()):
                raise TiltyardError(
                    f"--force would replace {folder}, which holds the weights to start from. "
                    "Choose a new --run-id."
                )

    def _initial_path(self, name: str, init_path: str | None) -> Path:
        path = Path((init_path or "").replace("\\", "/"))  # as a Windows user's file has it
        return self._source / name / path if self._source and len(path.parts) <= 1 else path

    def _newest_run_state(self) -> dict[str, Any]:
        """What belongs to the run rather than to one behavior, as of its latest checkpoint."""
        states = [c.state["run"] for c in self._own.values() if "run" in c.state]
        if states or not self._own:
            return max(states, key=lambda state: state["saves"], default={})
        status = read_mlagents_status(self._settings.checkpoint_settings.folder)
        for name, checkpoint in self._own.items():
            checkpoint.state["elo"] = status.get(name, {}).get("elo")
        return {"curriculum": {"lessons": lessons_in(status)}}
