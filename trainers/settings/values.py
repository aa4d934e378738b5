"""Single values, read as people write them. Each reader raises ValueError with what it needs."""

import math
from collections.abc import Collection
from typing import Any

from envs_api.errors import did_you_mean

_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


def describe(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a section" if isinstance(value, dict) else "a list"
    return "empty" if value is None else f"'{value}'"


def read_float(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        comma = " Use a point for decimals, and no commas." if "," in describe(value) else ""
        raise ValueError(f"is {describe(value)}, but must be a number such as 64 or 3e-4.{comma}")
    return number


def read_whole(value: Any) -> int | float:
    """An exact integer if the value is one, and otherwise the float it is."""
    number = read_float(value)
    try:
        return int(str(value))  # exact above 2**53
    except ValueError:
        return int(number) if number.is_integer() else number


def read_bool(value: Any) -> bool:
    if (word := str(value).strip().lower()) not in _BOOLEANS:
        raise ValueError(f"is {describe(value)}, but must be true or false.")
    return _BOOLEANS[word]


def says(value: Any, wanted: bool) -> bool:
    """Whether it is one of the ways to write this truth value."""
    return _BOOLEANS.get(str(value).strip().lower()) is wanted


def read_text(value: Any) -> str:
    if value is None or isinstance(value, dict | list):
        raise ValueError(f"is {describe(value)}, but must be text.")
    return str(value)


def read_choice(value: Any, choices: Collection[str]) -> str:
    if (word := read_text(value).strip().lower()) not in choices:
        raise ValueError(f"is '{value}', which is not a choice. {did_you_mean(word, choices)}")
    return word
