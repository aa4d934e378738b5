"""How environment parameters reach a Python environment."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from envs_api.errors import TiltyardError, did_you_mean
from envs_api.parameters import Parameters

T = TypeVar("T")


class _Options(dict[str, float]):
    """Takes the keys that are read out of `unread`."""

    unread: set[str]

    def __getitem__(self, key: str) -> float:
        self.unread.discard(key)
        return super().__getitem__(key)

    def __contains__(self, key: Any) -> bool:
        self.unread.discard(key)
        return super().__contains__(key)

    def __iter__(self) -> Iterator[str]:
        self.unread.clear()
        return super().__iter__()

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        if name in ("keys", "values", "items", "copy", "__reduce_ex__"):
            self.unread.clear()
        return partial(self._read, found) if name in ("get", "pop", "setdefault") else found

    def _read(self, method: Callable[..., Any], key: str, *default: Any) -> Any:
        self.unread.discard(key)
        return method(key, *default)


def _numeric_attributes(game: Any) -> list[str]:
    inner = getattr(game, "unwrapped", game)
    names = {*getattr(inner, "__dict__", ()), *vars(type(inner))}
    return sorted(n for n in names if n[0] != "_" and _is_attribute(inner, n))


def _is_attribute(inner: Any, name: str) -> bool:
    return isinstance(getattr(inner, name, None), int | float)


class ParameterSetter:
    """Sets each value that is a numeric attribute, and gives the rest to `reset` as options."""

    def __init__(self, game: Any) -> None:
        self._inner = getattr(game, "unwrapped", game)
        self.ignored: set[str] = set()  # options that the game has shown that it does not read
        self._read: set[str] = set()
        self._kept: set[str] = set()  # unread so far, but the game may yet read them

    def reset(self, values: dict[str, float], reset: Callable[[Any], T]) -> T:
        self.ignored, options = self._kept - self._read, _Options()
        for name, value in values.items():
            if _is_attribute(self._inner, name):
                whole = isinstance(getattr(self._inner, name), int) and value.is_integer()
                setattr(self._inner, name, int(value) if whole else value)
            else:
                options[name] = value
        if not options:
            return reset(None)
        names = set(dict.keys(options))
        options.unread = self._kept = unread = set(names)
        alive, returned = weakref.ref(options), reset(options)
        del options
        self._read |= names - unread
        self.ignored |= set() if alive() else unread - self._read
        return returned


def require_effect(ignored: Iterable[str], parameters: Parameters, game: Any) -> None:
    for name in filter(parameters.is_required, sorted(ignored)):
        known = _numeric_attributes(game)
        raise TiltyardError(
            f"The environment parameter '{name}' would do nothing: the game has no such numeric "
            "attribute, and its reset() does not read it from its options. "
            + (did_you_mean(name, known) if known else "Add one or the other.")
        )
