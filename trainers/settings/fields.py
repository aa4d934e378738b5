"""How a setting is declared: its default, its help, and the values it may take."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import attrs

REQUIRED: Any = attrs.NOTHING


@dataclass(frozen=True)
class About:
    help: str
    minimum: float
    maximum: float
    ours: bool


def setting(
    default: Any,
    help: str,
    *,
    minimum: float = -math.inf,
    maximum: float = math.inf,
    ours: bool = False,
) -> Any:
    """Declare a setting. A callable default is called to make each value.

    `ours` marks one that ML-Agents lacks. It is written out only when changed, so that saved
    configurations stay valid for both trainers.
    """
    return attrs.field(
        default=attrs.Factory(default) if callable(default) else default,
        kw_only=True,
        metadata={About: About(help, minimum, maximum, ours)},
    )


def inherited(cls: type, name: str, default: Any) -> Any:
    """A setting of `cls`, with another default."""
    return attrs.field(default=default, kw_only=True, metadata=settings_of(cls)[name].metadata)


def settings_of(cls: type) -> dict[str, "attrs.Attribute[Any]"]:
    """The attributes of a settings class that a user may set."""
    return {
        field.name: field
        for field in attrs.fields(attrs.resolve_types(cls))
        if About in field.metadata
    }


class InvalidError(ValueError):
    """Raised by a settings class whose values do not fit together. `key` is the one to point at."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


class Lenient:
    """Marks a section whose unknown keys ML-Agents ignores. Files rely on that, so we only warn."""


class Schedule(StrEnum):
    LINEAR = "linear"
    CONSTANT = "constant"
