"""Errors that are the user's to mend, and so are shown without a traceback."""

import difflib
import importlib
import logging
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType


class TiltyardError(Exception):
    """A problem whose message names the cause and the remedy."""


class ProtocolError(TiltyardError):
    """Bytes from a game or a recording that break the format."""


def blame_user_code(error: BaseException) -> str | None:
    """The traceback from where our adapters called a game's own code, if it was raised in there."""
    frames, ours = traceback.extract_tb(error.__traceback__), Path(__file__).parents[1]
    packages = ours / "envs_api", ours / "trainers"
    paths = [Path(frame.filename) for frame in frames]
    last = max((n for n, p in enumerate(paths) if any(map(p.is_relative_to, packages))), default=-1)
    called_by = paths[last].parts[-2:] if 0 <= last < len(frames) - 1 else ()
    if isinstance(error, TiltyardError) or not {"adapters", "importing.py"} & set(called_by):
        return None
    theirs = [frame for frame in frames[last + 1 :] if "importlib" not in frame.filename]
    lines = traceback.format_list(theirs) + traceback.format_exception_only(error)
    return f"The environment's own code failed:\n{''.join(lines).rstrip()}"


@contextmanager
def quietly() -> Iterator[None]:
    """For a trial of a game, which would say everything that the real one then says again."""
    level = (logger := logging.getLogger("envs_api")).level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence offering the choice closest to `word`, or else listing them all."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    if close := difflib.get_close_matches(word.lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[close[0]]}'?"
    return f"The choices are: {', '.join(by_lower_case.values())}."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, naming the extra that provides it if it is missing."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise TiltyardError(
            f"This needs {module}, which could not be imported ({error}). "
            f'Install it from Tiltyard\'s folder with: pip install ".[{extra}]"'
        ) from error
