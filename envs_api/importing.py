"""Loading the code that a user has named."""

import importlib
import sys
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from envs_api.errors import TiltyardError, did_you_mean


def import_module(name: str) -> ModuleType:
    """An installed one, or one in the current folder, which may be spelled as its path."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)  # last, so that a stray file cannot stand in for a library
    if name.endswith(".py"):
        name = ".".join(Path(name.replace("\\", "/")).with_suffix("").parts)
    if not all(name.split(".")):
        raise TiltyardError(f"'{name}' is not a module. Name one in this folder, or below it.")
    importlib.invalidate_caches()
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise TiltyardError(
            f"Could not import {name}: {error}. Install it, or run from its folder."
        ) from error


def import_named(name: str) -> Any:
    """`module:name`"""
    module, _, attribute = name.rpartition(":")
    found = import_module(module)
    try:
        return reduce(getattr, attribute.split("."), found)
    except AttributeError:
        public = [each for each, value in vars(found).items() if callable(value) and each[0] != "_"]
        raise TiltyardError(
            f"{module} has no '{attribute}'. {did_you_mean(attribute, public)}"
        ) from None
