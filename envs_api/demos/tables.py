"""Recordings as NumPy archives and CSV files, with a row for each record."""

import csv
import io
import json
import math
import re
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from envs_api.demos.recording import Recording
from envs_api.errors import TiltyardError, did_you_mean
from envs_api.files import replacing
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Array, Steps, as_values

TABLE_VERSION = 1

_PER_RECORD = ("agent_id", "reward", "terminated", "truncated", "group_id", "group_reward")
_KNOWN = (*_PER_RECORD, "continuous", "discrete", "action_mask", "branches", "version")
_HEADING = re.compile(r"(obs_\d+|continuous|discrete|action_mask)((?:_\d+)+)")
_FLAGS = {"true": "1", "false": "0"}


def write_npz(path: Path, recording: Recording) -> None:
    spec = recording.records.spec
    about = {
        "behavior": recording.behavior,
        "sensors": [[s.name, s.goal] for s in spec.observations],
    }
    arrays: dict[str, Any] = _arrays(recording)
    arrays |= {"branches": np.array(spec.actions.branches, int), "about": json.dumps(about)}
    with replacing(path) as file:
        np.savez_compressed(file, version=TABLE_VERSION, **arrays)


def read_npz(path: Path, branches: Sequence[int] = ()) -> Recording:
    try:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        about = json.loads(str(arrays.pop("about", "{}")))
        return _recording(path, arrays, branches, about.get("behavior"), about.get("sensors"))
    except (ValueError, TypeError, EOFError, AttributeError, zipfile.BadZipFile) as error:
        raise TiltyardError(
            f"{path} is not an .npz archive of plain numeric arrays: {error}"
        ) from error


def write_csv(path: Path, recording: Recording) -> None:
    """Headings are an array's name and an index: `obs_0_5`, `action_mask_<branch>_<choice>`."""
    branches = recording.records.spec.actions.branches
    headings, columns = ["version"], [np.full((len(recording), 1), str(TABLE_VERSION))]
    for name, values in _arrays(recording).items():
        indices: Any = np.ndindex(values.shape[1:])
        if name == "action_mask":
            indices = ((b, choice) for b, size in enumerate(branches) for choice in range(size))
        headings += ("_".join(map(str, (name, *index))) for index in indices)
        values = values.astype(int) if values.dtype == bool else as_values(values)
        columns.append(values.reshape(len(recording), -1))
    with replacing(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="")
        writer = csv.writer(text)
        writer.writerow(headings)
        writer.writerows(
            [str(x) for part in row for x in part] for row in zip(*columns, strict=True)
        )
        text.detach()


def read_csv(path: Path, branches: Sequence[int] = ()) -> Recording:
    headings, table = _read_numbers(path)
    places: dict[str, dict[tuple[int, ...], int]] = {}
    for column, heading in enumerate(headings):
        name, index = match.groups() if (match := _HEADING.fullmatch(heading)) else (heading, "")
        places.setdefault(name, {})[tuple(map(int, index.split("_")[1:]))] = column
    arrays = {}
    for name, by_index in places.items():
        indices = sorted(by_index)
        values = table[:, [by_index[index] for index in indices]]
        shape = tuple(index + 1 for index in indices[-1])
        if name == "action_mask" and all(len(index) == 2 for index in indices):
            arrays["branches"], shape = (
                np.bincount([index[0] for index in indices]),
                (len(indices),),
            )
        elif math.prod(shape) != len(indices) or indices != list(np.ndindex(shape)):
            raise TiltyardError(f"{path}: the {name} columns have gaps. Number them from 0.")
        arrays[name] = values.reshape(len(table), *shape)
    return _recording(path, arrays, branches)


def _read_numbers(path: Path) -> tuple[list[str], Array]:
    data = path.read_bytes()
    try:
        text = data.decode(
            "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        ).lstrip()
        delimiter = max(",;\t", key=text.partition("\n")[0].count)
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        lines = [(reader.line_num, [c.strip().lower() for c in row]) for row in reader]
    except (UnicodeError, csv.Error) as error:
        raise TiltyardError(
            f"{path} is not readable as CSV ({error}). Save it as UTF-8 CSV."
        ) from error
    lines = [(number, cells) for number, cells in lines if any(cells)]
    headings = [heading for heading in lines[0][1] if heading] if lines else []
    if len(set(headings)) < len(headings):
        raise TiltyardError(f"{path} has two columns with the same heading. Rename one.")
    table = np.zeros((max(len(lines) - 1, 0), len(headings)))
    for row, (number, cells) in zip(table, lines[1:], strict=True):
        if len(cells) < len(headings) or any(cells[len(headings) :]):
            raise TiltyardError(
                f"{path}, line {number}: {len(cells)} cells under {len(headings)} headings."
            )
        for column, (heading, cell) in enumerate(zip(headings, cells, strict=False)):
            try:  # where semicolons separate cells, a comma is the decimal mark
                row[column] = float(
                    _FLAGS.get(cell, cell.replace(",", ".") if delimiter == ";" else cell)
                )
            except ValueError:
                raise TiltyardError(
                    f"{path}, line {number}: {heading} is '{cell}', not a number."
                ) from None
    return headings, table


def _arrays(recording: Recording) -> dict[str, Array]:
    records, actions = recording.records, recording.actions
    arrays = {f"obs_{index}": values for index, values in enumerate(records.observations)}
    arrays |= {"continuous": actions.continuous, "discrete": actions.discrete}
    return arrays | {name: getattr(records, name) for name in (*_PER_RECORD, "action_mask")}


def _recording(
    path: Path,
    arrays: Mapping[str, Array],
    branches: Sequence[int],
    behavior: str | None = None,
    sensors: Sequence[tuple[str, bool]] | None = None,
) -> Recording:
    if np.any(arrays.get("version", TABLE_VERSION) > TABLE_VERSION):
        raise TiltyardError(f"{path} is from a newer Tiltyard. Upgrade Tiltyard.")
    count = sum(name.startswith("obs_") for name in arrays)
    names = [f"obs_{index}" for index in range(max(count, 1))]
    for name in arrays.keys() - {*names, *_KNOWN}:
        raise TiltyardError(
            f"{path} has '{name}', which is unknown. {did_you_mean(name, [*names, *_KNOWN])}"
        )
    if (
        not count
        or not (rows := len(arrays["obs_0"]))
        or not {"continuous", "discrete"} & arrays.keys()
    ):
        raise TiltyardError(f"{path} needs rows of obs_0, and of continuous or discrete actions.")
    for name in arrays.keys() - {"branches", "version"}:
        if len(arrays[name]) != rows:
            raise TiltyardError(f"{path}: {name} must have {rows} rows, as obs_0 has.")
        if len(bad := np.argwhere(~np.isfinite(arrays[name]))):
            raise TiltyardError(f"{path}: {name} is not finite in row {bad[0, 0]}, counted from 0.")
    continuous, discrete = (
        arrays.get(n, np.zeros((rows, 0))).reshape(rows, -1) for n in ("continuous", "discrete")
    )
    sizes = tuple(int(size) for size in (branches or arrays.get("branches", ())))
    if len(sizes) != discrete.shape[1] or (discrete % 1).any():
        raise TiltyardError(
            f"{path} has {discrete.shape[1]} discrete columns. They must be whole numbers, and "
            "--branches must give the number of choices in each."
        )
    observations = [
        arrays[name] if arrays[name].ndim > 1 else arrays[name][:, None] for name in names
    ]
    described = zip(observations, sensors or [(name, False) for name in names], strict=True)
    specs = tuple(
        ObservationSpec(
            o.shape[1:], name, goal, "uint8" if o.ndim == 4 and o.dtype == np.uint8 else "float32"
        )
        for o, (name, goal) in described
    )
    if any(len(spec.shape) > 3 for spec in specs):
        raise TiltyardError(f"{path}: an observation has at most three axes besides the rows.")
    spec = BehaviorSpec(specs, ActionSpec(continuous.shape[1], sizes))
    if "action_mask" in arrays and arrays["action_mask"].size != rows * spec.actions.choices:
        raise TiltyardError(f"{path}: action_mask needs a value for each choice of {list(sizes)}.")
    for name in (name for name in _PER_RECORD if name in arrays and arrays[name].size != rows):
        raise TiltyardError(f"{path}: {name} needs one value in each row.")
    columns = {name: arrays[name].reshape(rows) for name in _PER_RECORD if name in arrays}
    mask = (
        arrays["action_mask"].reshape(rows, spec.actions.choices)
        if "action_mask" in arrays
        else None
    )
    records = Steps.of(
        spec, columns.pop("agent_id", np.zeros(rows)), observations, action_mask=mask, **columns
    )
    records.truncated &= ~records.terminated
    return Recording(
        behavior or path.stem,
        records,
        Actions(continuous.astype(np.float32), discrete.astype(np.int64)),
    )
