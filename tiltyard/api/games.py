"""Games as Python's callers name them."""

from collections.abc import Mapping, Sequence
from os import PathLike, fspath
from typing import Any

from envs_api.errors import TiltyardError
from trainers.settings.python_games import read_arguments

Source = str | PathLike[str]
Arguments = Sequence[str] | Mapping[str, Any]


def arguments_of(given: Arguments) -> tuple[str, ...]:
    try:
        return read_arguments(given, from_python=True)
    except ValueError as error:
        raise TiltyardError(f"env_args {error}") from error


def path_and_object(env: Any) -> tuple[str | None, Any]:
    """An object's path is for the record, and leads back to it where it can be imported."""
    if env is None or isinstance(env, str | PathLike):
        return None if env is None else fspath(env), None
    named = env if hasattr(env, "__qualname__") else type(getattr(env, "unwrapped", env))
    return f"gym:{named.__module__}:{named.__qualname__}", env
