"""Names that installed packages add to ours, through entry points."""

from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import entry_points
from typing import Any, TypeVar

from envs_api.errors import TiltyardError

ALGORITHM_GROUP = "tiltyard.algorithms"
ENCODER_GROUP = "tiltyard.encoders"
LOGGER_GROUP = "tiltyard.loggers"
SIGNAL_GROUP = "tiltyard.reward_signals"

T = TypeVar("T")


class Registry(Mapping[str, T]):
    """A plug-in is imported only when a configuration names it. It cannot hide a built-in."""

    def __init__(
        self, group: str, built_in: Mapping[str, T], part: Callable[[Any], T] = lambda whole: whole
    ) -> None:
        """`part` picks what this registry holds out of the object that an entry point names."""
        self.built_in, self._group, self._part = built_in, group, part

    def __iter__(self) -> Iterator[str]:
        yield from self.built_in
        yield from sorted(entry_points(group=self._group).names - self.built_in.keys())

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __getitem__(self, name: str) -> T:
        if name in self.built_in:
            return self.built_in[name]
        entry = entry_points(group=self._group)[name]
        try:
            return self._part(entry.load())
        except (ImportError, AttributeError) as error:
            raise TiltyardError(
                f"The plug-in '{name}' ({entry.value}) could not be loaded: {error}. "
                "Install its package again."
            ) from error
