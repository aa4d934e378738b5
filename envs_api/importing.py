"""Loading the code that a user has named.

The current folder may be a stranger's run. So a module comes from there only if the user named it,
or if the user's own code imports it: never because a run names it, or a library looks for it.
"""

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from envs_api.errors import TiltyardError, did_you_mean

_OUR_PACKAGES = "envs_api", "tiltyard", "trainers"
_ONLY: ContextVar[Collection[str] | None] = ContextVar("only", default=None)

allowed_packages: set[str] = set()  # named by the user, or imported from here by their code
added_folders: set[str] = set()  # to `sys.path`, by us


class _GuardedFinder:
    """Takes the place of the import system's finder for one folder."""

    def __init__(self, folder: str) -> None:
        self._folder, self.unguarded = folder, pkgutil.get_importer(folder)

    def find_spec(self, name: str, target: ModuleType | None = None) -> ModuleSpec | None:
        if not (self.unguarded and (spec := self.unguarded.find_spec(name))):
            return None
        is_guarded = self._folder in added_folders or _ONLY.get() is not None
        if is_guarded and name not in (*allowed_packages, *_OUR_PACKAGES):
            if not self._is_asked_by_the_users_code():
                return None
            allowed_packages.add(name)
        return spec

    def __getattr__(self, name: str) -> Any:
        return getattr(self.unguarded, name)

    def _is_asked_by_the_users_code(self) -> bool:
        for frame, *_ in inspect.stack(context=0)[2:]:
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            if package in _OUR_PACKAGES:
                return False
            if package == "__main__" or frame.f_code.co_filename.startswith(
                str(Path(self._folder, package))
            ):
                break
        return True


def _current_folder() -> _GuardedFinder:
    finder = sys.path_importer_cache.get(here := str(Path.cwd()))
    if not isinstance(finder, _GuardedFinder):
        finder = sys.path_importer_cache[here] = _GuardedFinder(here)
    return finder


def allow(modules: Iterable[str]) -> None:
    """Let these come from the current folder, if they are not installed."""
    packages = {name.partition(".")[0] for name in modules}.difference(_OUR_PACKAGES)
    allowed_packages.update(packages)
    importlib.invalidate_caches()
    here = str(Path.cwd())
    if any(map(_current_folder().find_spec, packages)) and not {here, ""} & set(sys.path):
        sys.path.append(here)  # last, so that a stray file cannot stand in for a library
        added_folders.add(here)


@contextmanager
def only_named(modules: Iterable[Any]) -> Iterator[None]:
    """While a stored run's game is opened: the user has named only these modules."""
    _current_folder()
    token = _ONLY.set([module_name(name) for name in modules if isinstance(name, str)])
    try:
        yield
    finally:
        _ONLY.reset(token)


def module_name(name: str) -> str:
    """A module in the current folder may be spelled as its path."""
    is_path = name.endswith(".py")
    return ".".join(Path(name.replace("\\", "/")).with_suffix("").parts) if is_path else name


def import_module(name: str) -> ModuleType:
    """An installed one, or one in the current folder."""
    if not all((name := module_name(name)).split(".")):
        raise TiltyardError(f"'{name}' is not a module. Name one in this folder, or below it.")
    if (only := _ONLY.get()) is None or name in only:
        allow([name])
    try:
        return importlib.import_module(name)
    except ImportError as error:
        is_named = only is None or name in only
        remedy = "run from its folder" if is_named else f"to trust one here add --import {name}"
        raise TiltyardError(
            f"Could not import {name}: {error}. Install it, or {remedy}."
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
