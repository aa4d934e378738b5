"""What a behavior's agents observe and how they act."""

import math
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Literal, Self

from envs_api.errors import TiltyardError

MAX_OBSERVATION_VALUES = 2**26  # a 4K camera has 25 million
MAX_ACTION_VALUES = 2**20


class ImageLayout(StrEnum):
    """How a game declares and orders the three axes of an image."""

    AUTO = "auto"
    HWC = "hwc"  # Unity packages 1.x and 2.x
    MIXED = "mixed"  # 3.0.0 to 4.0.0 declare C,H,W but send floats in H,W,C order
    CHW = "chw"  # 4.0.1 and later


class Pairing(StrEnum):
    """Which record of a demonstration holds the action taken on seeing an observation."""

    AUTO = "auto"
    NEXT = "next"  # as Unity records
    SAME = "same"  # as in files rewritten by a script


@dataclass(frozen=True)
class ObservationSpec:
    """One sensor. The shape is (n,), (max entities, features) or (channels, height, width).

    A `uint8` sensor holds 255 times its value, so that pixels take one byte each.
    """

    shape: tuple[int, ...]
    name: str = ""
    goal: bool = False
    dtype: Literal["float32", "uint8"] = "float32"
    #: An image of integers, such as a board, which is not divided by 255 even if given as bytes.
    counts: bool = field(default=False, compare=False, repr=False)
    #: A variable-length sensor of Unity package 2.x, which feeds it to a model transposed.
    for_barracuda: bool = field(default=False, compare=False, repr=False)

    def require_within_limit(self) -> None:
        if (size := math.prod(self.shape)) > MAX_OBSERVATION_VALUES:
            raise TiltyardError(
                f"The observation '{self.name}' has {size:,} values, and the limit is "
                f"{MAX_OBSERVATION_VALUES:,}. Make it smaller."
            )

    @property
    def takes_pixels(self) -> bool:
        """Whether bytes given for it are 255 times its values."""
        return self.dtype == "uint8" or (self.is_image and not self.counts)

    @property
    def is_vector(self) -> bool:
        return len(self.shape) == 1

    @property
    def is_entities(self) -> bool:
        return len(self.shape) == 2

    @property
    def is_image(self) -> bool:
        return len(self.shape) == 3


@dataclass(frozen=True)
class ActionSpec:
    """`continuous` values from -1 to 1, and one choice from each of `branches`."""

    continuous: int = 0
    branches: tuple[int, ...] = ()

    @cached_property
    def choices(self) -> int:
        """The width of an action mask: all branches end to end."""
        return sum(self.branches)

    @property
    def flat_size(self) -> int:
        """The width of an action with each branch one-hot."""
        return self.continuous + self.choices

    @cached_property
    def branch_slices(self) -> tuple[slice, ...]:
        """Where each branch lies in an action mask."""
        return tuple(slice(*ends) for ends in pairwise(accumulate(self.branches, initial=0)))

    def require_within_limit(self) -> None:
        if self.flat_size > MAX_ACTION_VALUES:
            raise TiltyardError(
                f"There are {self.flat_size:,} continuous actions and choices, and the limit is "
                f"{MAX_ACTION_VALUES:,}. Split a large choice into several branches."
            )

    def __str__(self) -> str:
        return f"{self.continuous} continuous actions and branches {list(self.branches)}"


@dataclass(frozen=True)
class BehaviorSpec:
    """The sensors, in wire order, and the actions of one kind of agent."""

    observations: tuple[ObservationSpec, ...]
    actions: ActionSpec

    def sensor_label(self, index: int) -> str:
        name = self.observations[index].name
        return f"sensor {index} ('{name}')" if name else f"sensor {index}"

    def difference_from(self, other: "BehaviorSpec") -> str | None:
        """The first thing that stops one network serving both specs, as "this, not that"."""
        ours, theirs = ([list(s.shape) for s in spec.observations] for spec in (self, other))
        if len(ours) != len(theirs):
            return f"{len(ours)} sensors of shapes {ours}, not {len(theirs)} of shapes {theirs}"
        names, others = ([s.name for s in spec.observations] for spec in (self, other))
        if any(a != b and a in others and a for a, b in zip(names, others, strict=True)):
            return f"the sensors {names}, not {others}"
        for index, (our_shape, their_shape) in enumerate(zip(ours, theirs, strict=True)):
            if our_shape != their_shape:
                return f"{self.sensor_label(index)} of shape {our_shape}, not {their_shape}"
        if self.actions != other.actions:
            return f"{self.actions}, not {other.actions}"
        return None

    def in_package(self, *, barracuda: bool) -> "BehaviorSpec":
        sensors = (replace(s, for_barracuda=barracuda and s.is_entities) for s in self.observations)
        return replace(self, observations=tuple(sensors))

    def to_json(self) -> dict[str, Any]:
        data = asdict(self)
        for sensor in data["observations"]:
            for key in ("counts", "for_barracuda"):
                if not sensor[key]:  # so that 0.1 can still read what it could have written
                    del sensor[key]
        return data

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        sensors = (
            ObservationSpec(**s | {"shape": tuple(s["shape"])}) for s in data["observations"]
        )
        actions = data["actions"]
        return cls(tuple(sensors), ActionSpec(actions["continuous"], tuple(actions["branches"])))


def full_name(behavior: str, team: int = 0) -> str:
    """The key under which one team of a behavior reports, in Unity's spelling."""
    return f"{behavior}?team={team}"


def split_name(name: str) -> tuple[str, int]:
    """The behavior and the team in a full name. A missing team is 0."""
    behavior, _, query = name.partition("?")
    team = query.removeprefix("team=")
    return behavior, int(team) if team.removeprefix("-").isdecimal() else 0
