"""Where a stored policy's sensors and actions are in a game that has gained more."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from envs_api.errors import TiltyardError
from envs_api.specs import BehaviorSpec

_STACKED = re.compile(r"StackingSensor_size(\d+)_")
_SIZED = re.compile(r"(?<=VectorSensor)_size\d+")  # Unity puts a vector's length in its name


class Interface(NamedTuple):
    spec: BehaviorSpec
    found: Mapping[str, Any]  # as in a game record. Only a Python environment has any

    def blocks(self, sensor: int) -> list[int]:
        """The sizes of a vector's parts that each grow at their own end: the frames of a stack,
        or the one-hot codes of a MultiDiscrete.
        """
        own, space = self.spec.observations[sensor], self._space(sensor)
        if self.is_one_hot(sensor):
            return list(np.ravel(space["sizes"]).tolist())
        stacked = _STACKED.match(own.name)
        frames = int(stacked[1]) if stacked else math.prod(space.get("shape", ())[:-1])
        return [own.shape[0] // frames] * frames

    def is_one_hot(self, sensor: int) -> bool:
        return "sizes" in self._space(sensor)

    def _space(self, sensor: int) -> Mapping[str, Any]:
        return dict(self.found["sensors"][sensor]["space"]) if self.found.get("sensors") else {}

    def action_parts(self, *, continuous: bool) -> dict[str, range]:
        """The columns of each named part of its actions."""
        actions = self.spec.actions
        sizes = {"": actions.continuous if continuous else len(actions.branches)}
        if described := self.found.get("actions"):
            sizes = {
                ".".join(map(str, part["path"])): math.prod(part["space"]["shape"])
                for part in described
                if (part["space"]["kind"] == "Box") == continuous
            }
        ends = zip(sizes.items(), accumulate(sizes.values()), strict=True)
        return {name: range(end - size, end) for (name, size), end in ends if size}


@dataclass(frozen=True)
class Growth:
    """Each list has the new place of every old item."""

    old: BehaviorSpec
    new: BehaviorSpec
    sensors: list[int]
    values: dict[int, list[int]]  # by the new place of each vector
    continuous: list[int]
    branches: list[int]

    @property
    def new_choices(self) -> list[int]:
        """Their places in the action mask. A new branch's first stands for doing nothing."""
        had = dict(zip(self.branches, self.old.actions.branches, strict=True))
        parts = enumerate(self.new.actions.branch_slices)
        return [
            c for place, part in parts for c in range(part.start + had.get(place, 1), part.stop)
        ]

    def __str__(self) -> str:
        old, new, lines = self.old, self.new, []
        for place, sensor in enumerate(new.observations):
            if place not in self.sensors:
                lines.append(f"{new.sensor_label(place)} is new")
                continue
            added = sensor.shape[0] - old.observations[was := self.sensors.index(place)].shape[0]
            more = f", with {added} more values" * bool(added)
            lines.append(f"{new.sensor_label(place)} was {old.sensor_label(was)}{more}")
        if added_actions := sorted(set(range(new.actions.continuous)) - set(self.continuous)):
            lines.append(f"the continuous actions {added_actions} are new, and begin around 0")
        for place, size in enumerate(new.actions.branches):
            if place not in self.branches:
                lines.append(f"branch {place} is new, and begins with its choice 0")
            elif added := size - old.actions.branches[was := self.branches.index(place)]:
                lines.append(f"branch {place} was branch {was}, with {added} more choices")
        return "; ".join(lines)


def growth_between(old: Interface, new: Interface) -> Growth:
    """Raises a `TiltyardError` that says what cannot be matched."""
    before, now = old.spec.observations, new.spec.observations

    def holds(was: int, place: int) -> bool:
        if not (before[was].is_vector and now[place].is_vector):
            return before[was].shape == now[place].shape
        had, has = old.blocks(was), new.blocks(place)
        has_all = len(has) >= len(had) if old.is_one_hot(was) else len(has) == len(had)
        return has_all and all(a <= b for a, b in zip(had, has, strict=False))

    old_names, new_names = (
        [_SIZED.sub("", sensor.name) for sensor in each] for each in (before, now)
    )
    sensors = _matched(old_names, new_names, holds, old.spec.sensor_label)
    values = {}
    for was, place in enumerate(sensors):
        if before[was].goal != now[place].goal:
            raise TiltyardError(f"{old.spec.sensor_label(was)} has changed in whether it is a goal")
        if before[was].is_vector:
            starts = zip(accumulate(new.blocks(place), initial=0), old.blocks(was), strict=False)
            values[place] = [
                value for start, size in starts for value in range(start, start + size)
            ]
    if old.found.get("statistics") and before != now:
        raise TiltyardError("the statistics of its NormalizeObservation are for the old sensors")
    continuous, branches = (_columns(old, new, continuous=each) for each in (True, False))
    for was, place in enumerate(branches):
        if new.spec.actions.branches[place] < old.spec.actions.branches[was]:
            raise TiltyardError(f"branch {was} has lost choices")
    return Growth(old.spec, new.spec, sensors, values, continuous, branches)


def _columns(old: Interface, new: Interface, *, continuous: bool) -> list[int]:
    before, now = (each.action_parts(continuous=continuous) for each in (old, new))
    spans, later = list(before.values()), list(now.values())
    kind = "the continuous action" if continuous else "the discrete action"
    places = _matched(
        list(before),
        list(now),
        lambda was, place: len(later[place]) >= len(spans[was]),
        lambda was: f"{kind} {list(before)[was]}".strip(),
    )
    return [c for span, place in zip(spans, places, strict=True) for c in later[place][: len(span)]]


def _matched(
    old: Sequence[str],
    new: Sequence[str],
    holds: Callable[[int, int], bool],
    label: Callable[[int], str],
) -> list[int]:
    """By name. A part that had no name of its own goes to the only new one that can hold it."""
    places: list[int] = []
    for was, name in enumerate(old):
        free = [place for place in range(len(new)) if place not in places]
        named = [place for place in free if new[place] == name][:1]
        is_unnamed = name in ("", "observation")
        candidates = named or [place for place in free if is_unnamed and new[place] not in old]
        if len(fitting := [place for place in candidates if holds(was, place)]) > 1:
            raise TiltyardError(f"{label(was)} could now be any of {[new[p] for p in fitting]}")
        if not fitting:
            raise TiltyardError(
                f"{label(was)} has {'shrunk or changed shape' if named else 'gone'}"
            )
        places += fitting
    return places
