"""Errors that are the user's to mend, and so are shown without a traceback."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class TiltyardError(Exception):
    """A problem whose message names the cause and the remedy."""


class ProtocolError(TiltyardError):
    """Bytes from a game or a recording that break the format."""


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
