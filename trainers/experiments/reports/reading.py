"""A run folder's settings and curves, whether we wrote it or ML-Agents did."""

import json
import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

from envs_api.errors import TiltyardError
from envs_api.steps import Array
from trainers.settings.loading import flatten, load_settings
from trainers.settings.structure import unstructure
from trainers.storage.layout import CONFIGURATION, DIAGNOSES, EVENT_FILES, LOGS, has_checkpoint

log = logging.getLogger(__name__)

#: These tell runs apart without making them different experiments.
_INCIDENTAL = (
    "checkpoint_settings.",
    "env_settings.seed",
    "env_settings.base_port",
    "env_settings.editor_port",
    "sweep.",
    "debug",
)


@dataclass
class StoredRun:
    name: str
    trainer: str
    settings: dict[str, str] | None  # by dotted key
    curves: dict[tuple[str, str], Array]  # by behavior and tag: rows of step, seconds and value
    diagnoses: list[tuple[str, str, str]]  # a behavior, a step, and what was said


def is_run(folder: Path) -> bool:
    return any(folder.glob(f"*/{EVENT_FILES}"))


def read_run(folder: Path, name: str) -> StoredRun:
    behaviors = sorted({path.parent for path in folder.glob(f"*/{EVENT_FILES}")})
    curves = {(b.name, tag): curve for b in behaviors for tag, curve in _read_curves(b).items()}
    trainer = "ML-Agents" if _is_mlagents(folder) else "Tiltyard"
    try:
        resolved = unstructure(load_settings([folder / CONFIGURATION]))
    except TiltyardError as error:
        log.warning("The settings of %s are left out. %s", name, error)
        return StoredRun(name, trainer, None, curves, _diagnoses(folder))
    settings = {
        key: text
        for key, text in flatten(resolved)
        if not key.startswith(_INCIDENTAL) or key.endswith("initialize_from")
    }
    return StoredRun(name, trainer, settings, curves, _diagnoses(folder))


def _is_mlagents(folder: Path) -> bool:
    """A run is often shared without its checkpoints, or without its logs."""
    if has_checkpoint(folder):
        return False
    with suppress(OSError, ValueError, KeyError, TypeError):
        status = json.loads((folder / LOGS / "training_status.json").read_bytes())
        return "tiltyard_version" not in status["metadata"]
    return any(folder.glob("*/*.pt")) or any(map(_is_torch_export, folder.glob("*.onnx")))


def _is_torch_export(model: Path) -> bool:
    with model.open("rb") as file:
        return b"pytorch" in file.read(32)  # the producer's name comes first


def _diagnoses(folder: Path) -> list[tuple[str, str, str]]:
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        found = json.loads((folder / LOGS / DIAGNOSES).read_bytes())["behaviors"]
        return [(b, f"{d['step']:,}", str(d["text"])) for b, each in found.items() for d in each]
    return []


def _read_curves(folder: Path) -> dict[str, Array]:
    """Each resume has a file. Time between them is left out, as are steps that were redone."""
    points: dict[str, list[tuple[int, float, float]]] = defaultdict(list)
    for path in sorted(folder.glob(EVENT_FILES), key=lambda path: (_start_time(path), path.name)):
        events = list(LegacyEventFileLoader(str(path)).Load())
        scalars = [
            (value.tag, event.step, event.wall_time - events[0].wall_time, value.simple_value)
            for event in events
            for value in event.summary.value
            if value.HasField("simple_value") and np.isfinite(value.simple_value)
        ]
        first_step = min((step for _, step, _, _ in scalars), default=np.inf)
        for curve in points.values():
            curve[:] = [point for point in curve if point[0] < first_step]
        earlier = max((curve[-1][1] for curve in points.values() if curve), default=0.0)
        for tag, step, seconds, value in scalars:
            points[tag].append((step, earlier + seconds, value))
    return {tag: np.array(curve) for tag, curve in points.items() if curve}


def _start_time(path: Path) -> float:
    return float(next((event.wall_time for event in LegacyEventFileLoader(str(path)).Load()), 0))
