"""Reading a vector environment's info, whose mask `_key` says which copies have set `key`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from envs_api.adapters.arrays import as_array, is_tensor
from envs_api.adapters.layers import MASK
from envs_api.adapters.legacy_api import numbers_in
from envs_api.steps import Array

FINAL_OBSERVATION = "final_obs", "final_observation", "terminal_observation"
_NOT_OUTCOMES = MASK, "observations", "time_outs", *FINAL_OBSERVATION


def is_listed(column: Any) -> bool:
    """Whether it has an object for each copy, rather than being one batch."""
    return isinstance(column, list) or (isinstance(column, np.ndarray) and column.dtype == object)


def set_by(infos: Mapping[str, Any], key: str, copies: int) -> Array:
    """Which copies have set a key."""
    if f"_{key}" in infos:
        return as_array(infos[f"_{key}"]).astype(bool).ravel()
    if is_listed(column := infos.get(key)):
        return np.array([each is not None for each in infos[key]])
    return np.full(copies, column is not None)


def numbers_of(infos: Any, rows: Array, copies: int, depth: int = 2) -> dict[str, Array]:
    """The scalars of these copies, by their paths, with NaN where one has none. A number for the
    whole vector, such as Isaac Lab logs, counts for each.
    """
    numbers: dict[str, Array] = {}
    for key, column in infos.items() if depth and isinstance(infos, Mapping) else ():
        if str(key).startswith("_") or key in _NOT_OUTCOMES:
            continue
        found: dict[str, Array] = {}
        if isinstance(column, Mapping):
            inner = numbers_of(column, rows, copies, depth - 1)
            found = {f"{key}/{name}": values for name, values in inner.items()}
        elif is_listed(column) and len(column) == copies:
            found = _listed_numbers([{key: column[row]} for row in rows], depth)
        elif is_tensor(column) or isinstance(column, np.ndarray | np.generic | int | float):
            values = as_array(column).ravel()
            if values.dtype.kind in "biuf" and len(values) in (1, copies):
                found = {str(key): np.broadcast_to(values, copies)[rows].astype(float)}
        is_set = set_by(infos, key, copies)[rows] if found else True
        numbers |= {name: np.where(is_set, values, np.nan) for name, values in found.items()}
    return numbers


def outcomes_of(infos: Mapping[str, Any], rows: Array, copies: int) -> dict[str, Array]:
    """What `numbers_of` gives for the episodes that these copies have just ended."""
    final = infos.get("final_info", infos)
    return (
        _listed_numbers([final[r] for r in rows])
        if is_listed(final)
        else numbers_of(final, rows, copies)
    )


def _listed_numbers(infos: list[Any], depth: int = 2) -> dict[str, Array]:
    each = [numbers_in(info, depth) for info in infos]
    names = dict.fromkeys(name for numbers in each for name in numbers)
    return {name: np.array([numbers.get(name, np.nan) for numbers in each]) for name in names}
