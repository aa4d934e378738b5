"""Describing, merging, trimming and converting demonstrations. Inputs are never changed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from envs_api.demos import tables
from envs_api.demos.reader import DemoFile
from envs_api.demos.recording import Recording, episode_rows, join_episodes
from envs_api.demos.writer import write_demo
from envs_api.errors import TiltyardError
from envs_api.files import refuse_to_overwrite
from envs_api.steps import Array, Steps, as_values

_WRITERS = {".demo": write_demo, ".npz": tables.write_npz, ".csv": tables.write_csv}
TABLE_READERS = {".npz": tables.read_npz, ".csv": tables.read_csv}


def describe(file: DemoFile) -> dict[str, Any]:
    """Reads the file a chunk at a time, so any size will do."""
    chunks = [(steps.reward, steps.ends) for steps, _ in file.chunks()]
    rewards, ends = (np.concatenate(column) for column in zip(*chunks, strict=True))
    episodes = episode_rows(ends)
    return {
        "behavior": file.behavior,
        "records": file.records,
        "terminal_records": int(ends.sum()),
        "transitions": int((~ends[:-1]).sum()),
        "observation_shapes": file.declared_shapes,
        "continuous_size": file.spec.actions.continuous,
        "discrete_branches": list(file.spec.actions.branches),
        "pairing": file.pairing.value,
        "returns": [float(rewards[rows][1:].sum(dtype=np.float64)) for rows in episodes],
        "last_episode_finished": bool(episodes and ends[episodes[-1].stop - 1]),
    }


def merge(files: Sequence[DemoFile]) -> Recording:
    first = files[0]
    for file in files:
        if difference := file.spec.difference_from(first.spec):
            raise TiltyardError(
                f"{file.path} has {difference} as {first.path} has, so they cannot merge."
            )
    recordings = [file.read() for file in files]
    if len({tuple(sensor.dtype for sensor in file.spec.observations) for file in files}) > 1:
        for records in (recording.records for recording in recordings):  # PNG beside uncompressed
            _replace_observations(records, [as_values(values) for values in records.observations])
    return join_episodes([episode for recording in recordings for episode in recording.episodes()])


def move_channels_first(records: Steps) -> None:
    moved = [o.transpose(0, 3, 1, 2) if o.ndim == 4 else o for o in records.observations]
    _replace_observations(records, moved)


def _replace_observations(records: Steps, observations: list[Array]) -> None:
    pairs = zip(records.spec.observations, observations, strict=True)
    sensors = tuple(
        replace(s, shape=o.shape[1:], dtype="uint8" if o.dtype == np.uint8 else "float32")
        for s, o in pairs
    )
    records.spec, records.observations = replace(records.spec, observations=sensors), observations


def trim(
    recording: Recording,
    numbers: str | None,
    min_return: float = -math.inf,
    max_return: float = math.inf,
) -> Recording:
    """Keep the episodes in `numbers`, such as "0,3-5,9-", whose returns are within the bounds."""
    episodes = recording.episodes()
    chosen = range(len(episodes)) if numbers is None else _parse_numbers(numbers, len(episodes))
    kept = (episodes[number] for number in chosen)
    return join_episodes([e for e in kept if min_return <= e.episode_return() <= max_return])


def _parse_numbers(text: str, count: int) -> list[int]:
    numbers: set[int] = set()
    for part in text.replace(" ", "").split(","):
        first, dash, last = part.partition("-")
        last = (last or str(count - 1)) if dash else first
        if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last) < count):
            raise TiltyardError(
                f"--episodes has '{part}', but the episodes are numbered 0 to {count - 1}. "
                "Write numbers and ranges such as 0,3-5,9-"
            )
        numbers.update(range(int(first), int(last) + 1))
    return sorted(numbers)


def save(path: Path, recording: Recording) -> None:
    """Write a new file, in the format that its suffix names."""
    if path.suffix.lower() not in _WRITERS:
        raise TiltyardError(f"{path} must end in one of {', '.join(_WRITERS)}.")
    refuse_to_overwrite(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    _WRITERS[path.suffix.lower()](path, recording)
