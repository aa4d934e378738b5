"""Naming a user's own encoders. Stored settings hold the names, and never choose code to run."""

import zlib
from collections.abc import Collection, Iterable
from typing import Any

from envs_api.errors import TiltyardError
from envs_api.importing import import_named

_INSTANCE = "<instance>"
_GIVEN: dict[str, Any] = {}  # what Python has given in this process, by the name that stands for it


def name_of(given: Any) -> str:
    """A class or function keeps its own name. An instance is known by its layers."""
    if hasattr(given, "__qualname__"):
        name = f"{given.__module__}:{given.__qualname__}"
    else:
        name = f"{_INSTANCE}:{type(given).__name__}-{zlib.crc32(repr(given).encode()):08x}"
    _GIVEN[name] = given
    return name


def load_encoder(name: str) -> Any:
    if name in _GIVEN:
        return _GIVEN[name]
    if "<" in name:
        raise TiltyardError(
            f"The encoder {name} was given from Python, and this process lacks it. Give it again, "
            "or to use it anywhere make it a class that `module:name` can import."
        )
    return import_named(name)


def require_named(encoders: Iterable[str], imports: Collection[Any]) -> None:
    """`imports` are the modules that the user allows, and any encoders that Python gives."""
    for given in imports:
        if not isinstance(given, str):
            name_of(given)
    for name in encoders:
        if name in _GIVEN or (module := name.rpartition(":")[0]) in imports:
            continue
        remedy = (
            "Give it to Python again, in `imports`" if "<" in name else f"Add --import {module}"
        )
        raise TiltyardError(
            f"The run has the encoder {name}, whose code is loaded only if you name it. {remedy}."
        )
