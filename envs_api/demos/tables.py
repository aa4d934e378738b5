"""Recordings as NumPy archives and text tables, with a row for each record."""

import csv
import difflib
import io
import json
import logging
import math
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from envs_api.demos.recording import Recording
from envs_api.demos.sheets import Sheet
from envs_api.errors import TiltyardError
from envs_api.files import replacing
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Array, Steps, as_values

log = logging.getLogger(__name__)

TABLE_VERSION = 1

Units = Callable[[Actions], Actions]  # rescales the environment's actions to ours

_PER_RECORD = ("agent_id", "reward", "terminated", "truncated", "group_id", "group_reward")
_KNOWN = (*_PER_RECORD, "continuous", "discrete", "action_mask", "branches", "version")
_HEADING = re.compile(r"(obs_\d+|continuous|discrete|action_mask)((?:_\d+)+)")
_HEADER_PATTERN = re.compile(r"(obs_\d+|continuous|discrete|action_mask)(_\d+)*")
_FLAGS = ("terminated", "truncated", "action_mask")
_IDS = ("agent_id", "group_id")
_INTEGERS = (*_IDS, "discrete", "branches", "version")
#: Other tools' column names, which are reported rather than ignored.
_ALIASES = {
    **dict.fromkeys(("done", "terminal"), "terminated"),
    **dict.fromkeys(("obs", "observation"), "obs_0_0 and so on"),
    "timeout": "truncated",
    "agent": "agent_id",
    "action": "continuous_0 or discrete_0",
}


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


@contextmanager
def open_npz(path: Path) -> Iterator[Mapping[str, Array]]:
    """An array is read when it is asked for."""
    try:
        with np.load(path, allow_pickle=False) as archive:
            yield archive
    except (ValueError, TypeError, EOFError, AttributeError, zipfile.BadZipFile) as error:
        raise TiltyardError(
            f"{path} is not an .npz archive of plain numeric arrays: {error}"
        ) from error


def read_npz(path: Path, branches: Sequence[int] = (), units: Units | None = None) -> Recording:
    with open_npz(path) as archive:
        about = json.loads(str(archive.get("about", "{}")))
        names = _known(path, [name for name in archive if name != "about"])
        arrays = {name: archive[name] for name in names}
        for name, values in arrays.items():
            check_values(path, name, values)
        return _recording(
            path, arrays, branches, units, about.get("behavior"), about.get("sensors")
        )


def write_text(path: Path, recording: Recording) -> None:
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
        writer = csv.writer(text, "excel-tab" if path.suffix.lower() == ".tsv" else "excel")
        writer.writerow(headings)
        writer.writerows(
            [str(x) for part in row for x in part] for row in zip(*columns, strict=True)
        )
        text.detach()


def read_text(path: Path, branches: Sequence[int] = (), units: Units | None = None) -> Recording:
    sheet = Sheet(path, _HEADER_PATTERN)
    places: dict[str, dict[tuple[int, ...], int]] = {}
    known = _known(path, [h for h in sheet.headings if h and not h.startswith("unnamed:")])
    if repeated := [heading for heading, count in Counter(known).items() if count > 1]:
        raise TiltyardError(f"{path} has two columns headed {repeated[0]}. Remove or rename one.")
    column_of = {heading: column for column, heading in enumerate(sheet.headings)}
    for heading in known:
        name, index = match.groups() if (match := _HEADING.fullmatch(heading)) else (heading, "")
        places.setdefault(name, {})[tuple(map(int, index.split("_")[1:]))] = column_of[heading]
    arrays = _read_columns(sheet, {n: [at[i] for i in sorted(at)] for n, at in places.items()})
    for name, by_index in places.items():
        indices = sorted(by_index)
        shape = tuple(index + 1 for index in indices[-1])
        if name == "action_mask" and all(len(index) == 2 for index in indices):
            arrays["branches"] = np.bincount([index[0] for index in indices])
        elif math.prod(shape) != len(indices) or indices != list(np.ndindex(shape)):
            raise TiltyardError(f"{path}: the {name} columns have gaps. Number them from 0.")
        else:
            arrays[name] = arrays[name].reshape(-1, *shape)
    return _recording(path, arrays, branches, units)


def _read_columns(sheet: Sheet, columns: Mapping[str, list[int]]) -> dict[str, Array]:
    """[rows, columns] for each name."""
    parts: dict[str, list[Array]] = {
        name: [np.zeros((0, len(at)), _dtype(name))] for name, at in columns.items()
    }
    bounds = np.cumsum([len(at) for at in columns.values()])[:-1]
    for lines, numbers in sheet.numbers([column for at in columns.values() for column in at]):
        chunk = dict(zip(columns, np.split(numbers, bounds, axis=1), strict=True))
        ends = sum(chunk.get(name, 0) for name in ("terminated", "truncated")) > 0
        for name, values in chunk.items():
            if name in ("continuous", "discrete"):  # an episode's last row takes no action
                values[np.isnan(values) & ends] = 0
            if invalid := _first_invalid(name, values):
                (row, column), what = invalid
                heading = sheet.headings[columns[name][column]]
                raise TiltyardError(f"{sheet.path}, line {lines[row]}: {heading} {what}.")
            parts[name].append(values.astype(_dtype(name)))
    return {name: np.concatenate(parts.pop(name)) for name in columns}


def _known(path: Path, names: Sequence[str]) -> list[str]:
    """Unknown columns are left out, but one that resembles a known name is an error."""
    others = [n for n in names if not (n in _KNOWN or _HEADER_PATTERN.fullmatch(n))]
    for name in others:
        stem = re.sub(r"[\W\d_]+$", "", name.lower())
        close = difflib.get_close_matches(stem, [*_KNOWN, *_ALIASES], n=1, cutoff=0.8)
        if close and (meant := _ALIASES.get(close[0], close[0])) not in names:
            raise TiltyardError(
                f"{path} has '{name}', which is unknown. Did you mean {meant}? Rename or remove it."
            )
    if others:
        log.warning("%s: leaving out %s, which a recording does not store.", path, others)
    return [name for name in names if name not in others]


def _dtype(name: str) -> type:
    return bool if name in _FLAGS else np.int64 if name in _INTEGERS else np.float32


def check_values(path: Path, name: str, values: Array, kind: str | None = None) -> None:
    """`kind` is our name for what the array holds, if `name` is not."""
    if invalid := _first_invalid(kind or name, np.atleast_1d(values)):
        place, what = invalid
        raise TiltyardError(f"{path}: {name}{list(place)} {what}.")


def _first_invalid(name: str, values: Array) -> tuple[tuple[int, ...], str] | None:
    if name in _FLAGS:
        fits, wanted = (values == 0) | (values == 1), "true, false, 1 or 0"
    elif name in _INTEGERS:
        exact = values.dtype.kind in "iub" or abs(values) < 2**53  # past it, two ids could be one
        fits, wanted = exact & (np.trunc(values + 0.0) == values + 0.0), "a whole number under 9e15"
    else:
        fits = abs(values) <= np.finfo(np.float32).max
        wanted = "a number within ±3.4e38"
    if fits.all():
        return None
    place = tuple(np.argwhere(~fits)[0].tolist())
    found = "empty or NaN" if np.isnan(values[place]) else f"{values[place]:.10g}"
    return place, f"is {found}, and must be {wanted}"


def _in_32_bits(ids: Array) -> Array:
    """A .demo stores int32, so larger ids are renumbered. 0, which is no group, stays."""
    if (abs(ids) < 2**31).all():
        return ids
    return np.asarray((1 + np.unique(ids, return_inverse=True)[1]) * (ids != 0))


def _arrays(recording: Recording) -> dict[str, Array]:
    records, actions = recording.records, recording.actions
    arrays = {f"obs_{index}": values for index, values in enumerate(records.observations)}
    arrays |= {"continuous": actions.continuous, "discrete": actions.discrete}
    return arrays | {name: getattr(records, name) for name in (*_PER_RECORD, "action_mask")}


def _recording(
    path: Path,
    arrays: Mapping[str, Array],
    branches: Sequence[int],
    units: Units | None,
    behavior: str | None = None,
    sensors: Sequence[tuple[str, bool]] | None = None,
) -> Recording:
    if np.any(arrays.get("version", TABLE_VERSION) > TABLE_VERSION):
        raise TiltyardError(f"{path} is from a newer Tiltyard. Upgrade Tiltyard.")
    count = sum(name.startswith("obs_") for name in arrays)
    names = [f"obs_{index}" for index in range(max(count, 1))]
    if count and (missing := [name for name in names if name not in arrays]):
        raise TiltyardError(f"{path} has no {missing[0]}. Number the sensors from 0.")
    for name in arrays.keys() - {*names, *_KNOWN}:
        raise TiltyardError(f"{path} has '{name}'. An archive holds each sensor as one array.")
    rows = len(arrays["obs_0"]) if count else 0
    if not (rows and {"continuous", "discrete"} & arrays.keys()):
        raise TiltyardError(f"{path} needs rows of obs_0, and of continuous or discrete actions.")
    for name in arrays.keys() - {"branches", "version"}:
        if len(arrays[name]) != rows:
            raise TiltyardError(f"{path}: {name} must have {rows} rows, as obs_0 has.")
    continuous, discrete = (
        arrays.get(n, np.zeros((rows, 0))).reshape(rows, -1) for n in ("continuous", "discrete")
    )
    sizes = tuple(int(size) for size in (branches or arrays.get("branches", ())))
    if len(sizes) != discrete.shape[1]:
        raise TiltyardError(
            f"{path} has {discrete.shape[1]} discrete columns. Give the number of choices in each "
            "with --branches, or name the game with --env."
        )
    observations = [arrays[n] if arrays[n].ndim > 1 else arrays[n][:, None] for n in names]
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
    columns: dict[str, Array] = {n: arrays[n].reshape(rows) for n in _PER_RECORD if n in arrays}
    columns |= {name: _in_32_bits(columns[name]) for name in _IDS if name in columns}
    if "action_mask" in arrays:
        columns["action_mask"] = arrays["action_mask"].reshape(rows, spec.actions.choices)
    records = Steps.of(spec, columns.pop("agent_id", np.zeros(rows)), observations, **columns)
    records.truncated &= ~records.terminated
    actions = Actions(continuous.astype(np.float32), discrete.astype(np.int64))
    if units and "version" not in arrays:  # which marks a table that is in our units already
        actions = units(actions)
    return Recording(behavior or path.stem, records, actions).in_sequence()
