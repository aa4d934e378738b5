"""Describing, merging, trimming and converting demonstrations. Inputs are never changed."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from envs_api.demos import tables
from envs_api.demos.reader import DemoFile
from envs_api.demos.recording import Recording, concatenate, end_episodes, episode_rows
from envs_api.demos.writer import write_parts
from envs_api.errors import TiltyardError
from envs_api.files import refuse_to_overwrite
from envs_api.steps import Array, Steps, as_values

_TABLE_WRITERS = {".npz": tables.write_npz, ".csv": tables.write_text, ".tsv": tables.write_text}


class Episode(NamedTuple):
    """An episode's place in a file. Records are read lazily, so the file can be any size."""

    file: DemoFile
    rows: Array
    total_reward: float
    is_finished: bool


def _index_episodes(file: DemoFile) -> tuple[list[Episode], int]:
    """Its episodes, and how many of its records end one."""
    chunks = [(steps.reward, steps.ends, steps.agent_id) for steps, _ in file.chunks()]
    rewards, ends, agents = (np.concatenate(column) for column in zip(*chunks, strict=True))
    episodes = [
        Episode(file, rows, float(rewards[rows[1:]].sum(dtype=np.float64)), bool(ends[rows[-1]]))
        for rows in episode_rows(ends, agents)
    ]
    return episodes, int(ends.sum())


def describe(file: DemoFile) -> dict[str, Any]:
    episodes, endings = _index_episodes(file)
    return {
        "behavior": file.behavior,
        "records": file.records,
        "terminal_records": endings,
        "transitions": sum(len(episode.rows) - 1 for episode in episodes),
        "observation_shapes": file.declared_shapes,
        "continuous_size": file.spec.actions.continuous,
        "discrete_branches": list(file.spec.actions.branches),
        "pairing": file.pairing.value,
        "returns": [episode.total_reward for episode in episodes],
        "last_episode_finished": bool(episodes) and episodes[-1].is_finished,
    }


def episodes_of(files: Sequence[DemoFile]) -> list[Episode]:
    first = files[0]
    for file in files:
        if difference := file.spec.difference_from(first.spec):
            raise TiltyardError(
                f"{file.path} has {difference} as {first.path} has, so they cannot merge."
            )
    return [episode for file in files for episode in _index_episodes(file)[0]]


def read(episodes: Sequence[Episode]) -> Iterator[Recording]:
    """One recording, a part at a time. An unfinished episode is marked as truncated."""
    if not episodes:
        raise TiltyardError("No episode is left, so nothing was written.")
    dtypes = {tuple(s.dtype for s in episode.file.spec.observations) for episode in episodes}
    for episode in episodes:
        left = len(episode.rows)
        for records, actions in episode.file.chunks(episode.rows.tolist()):
            if len(dtypes) > 1:  # PNG beside uncompressed
                _replace_observations(records, list(map(as_values, records.observations)))
            if not (left := left - len(records)) and episode is not episodes[-1]:
                end_episodes(records, -1)
            yield Recording(episodes[0].file.behavior, records, actions)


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
    episodes: Sequence[Episode],
    numbers: str | None,
    min_return: float = -math.inf,
    max_return: float = math.inf,
) -> list[Episode]:
    """Keep the episodes in `numbers`, such as "0,3-5,9-", whose returns are within the bounds."""
    chosen = range(len(episodes)) if numbers is None else _parse_numbers(numbers, len(episodes))
    kept = (episodes[number] for number in chosen)
    return [episode for episode in kept if min_return <= episode.total_reward <= max_return]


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


def save(path: Path, parts: Iterator[Recording]) -> None:
    """Write a new file, in the format that its suffix names."""
    if (suffix := path.suffix.lower()) not in (suffixes := (".demo", *_TABLE_WRITERS)):
        raise TiltyardError(f"{path} must end in one of {', '.join(suffixes)}.")
    refuse_to_overwrite(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if suffix == ".demo":
        write_parts(path, parts)
    else:
        _TABLE_WRITERS[suffix](path, concatenate(list(parts)))
