"""The settings of Python environments, in each of the ways that they can be written."""

import json
from collections.abc import Mapping
from typing import Any, NewType

import numpy as np
import yaml

from envs_api.adapters.options import read_value
from trainers.settings import values
from trainers.settings.source import Quoted

Arguments = NewType("Arguments", tuple[str, ...])
Wrappers = NewType("Wrappers", tuple[dict[str, dict[str, Any]], ...])  # each is {name: arguments}
Bounds = NewType("Bounds", tuple[float, ...])
Teams = NewType("Teams", tuple[tuple[str, ...], ...])


def read_arguments(given: Any, *, from_python: bool = False) -> tuple[str, ...]:
    """A mapping becomes `name=value` words."""
    if isinstance(given, Mapping):
        return tuple(
            f"{name}={_as_text(_typed(value, from_python))}" for name, value in given.items()
        )
    return tuple(map(values.read_text, _listed(given, "[gravity=9.8], or a section")))


def read_wrappers(
    given: Any, *, from_python: bool = False
) -> tuple[dict[str, dict[str, Any]], ...]:
    wrappers = []
    for entry in _listed(given, "[FlattenObservation, FrameStackObservation: {stack_size: 4}]"):
        wrapper = (
            _typed(entry, from_python) if isinstance(entry, Mapping) else read_value(str(entry))
        )
        wrapper = {wrapper: None} if isinstance(wrapper, str) else wrapper
        if not (
            isinstance(wrapper, dict)
            and len(wrapper) == 1
            and isinstance(*wrapper.values(), dict | None)  # type: ignore[call-arg]
        ):
            raise ValueError(
                f"has {entry}. Write each as `Name`, or as `Name: {{argument: value}}`."
            )
        wrappers.append({name: arguments or {} for name, arguments in wrapper.items()})
    return tuple(wrappers)


def read_bounds(given: Any) -> tuple[float, ...]:
    bounds = tuple(map(values.read_float, _listed(given, "[-10, 10]")))
    if bounds and not (len(bounds) == 2 and bounds[0] < bounds[1]):
        raise ValueError("must be a lower bound and a higher one, such as [-10, 10].")
    return bounds


def read_teams(given: Any) -> tuple[tuple[str, ...], ...]:
    """A team may also be one text, with commas between its names."""
    teams = tuple(
        tuple(
            map(values.read_text, team if isinstance(team, list | tuple) else str(team).split(","))
        )
        for team in _listed(given, "[[red_0, red_1], [blue]]")
    )
    names = [name for team in teams for name in team]
    if not all(teams) or len(set(names)) < len(names):
        raise ValueError("must have an agent in every team, and no agent in two.")
    return teams


def _listed(given: Any, example: str) -> list[Any]:
    if not isinstance(given, list | tuple):
        raise ValueError(f"must be a list, such as {example}.")
    return list(given)


def _typed(value: Any, from_python: bool = False) -> Any:
    """A file's values arrive as text."""
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Quoted) or (from_python and isinstance(value, str)):
        return str(value)
    if isinstance(value, Mapping):
        return {key: _typed(part, from_python) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_typed(part, from_python) for part in value]
    if isinstance(value, str):
        read = read_value(value)
        return read if isinstance(read, int | float) else value
    if not isinstance(value, int | float | None):
        raise ValueError(
            f"holds a {type(value).__name__}. Give it by a function that makes the game."
        )
    return value


def _as_text(value: Any) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, width=2**31).strip()[1:-1]
    return text if read_value(text) == value or not isinstance(value, str) else json.dumps(value)
