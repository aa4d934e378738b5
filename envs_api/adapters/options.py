"""The options of a Python environment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple

import yaml

from envs_api.errors import TiltyardError
from envs_api.specs import ImageLayout, ObservationSpec

UNSHARED_STATISTICS = (
    "NormalizeObservation's statistics cannot be shared between processes. Remove it, and set "
    "`network_settings.normalize: true`."
)


class Wrapper(NamedTuple):
    name: str  # one of Gymnasium's, or `module:name`
    arguments: Mapping[str, Any]


class Workers(StrEnum):
    AUTO = "auto"
    EACH = "each"
    NONE = "none"


@dataclass(frozen=True)
class Interface:
    """How a stored policy met its game."""

    sensors: Sequence[ObservationSpec] = ()
    actions: Sequence[Any] = ()  # as `ActionPart` describes them


@dataclass(frozen=True)
class Trained:
    """What a game must keep for the stored policies that are to play it."""

    interfaces: Mapping[str, Interface] = field(default_factory=dict)  # by behavior
    statistics: Sequence[Any] | None = None  # as `RunningStatistics` gives them, if known
    inner_wrappers: Sequence[str] | None = None  # that the user's own code applied, if known
    teams: Sequence[Sequence[str]] = ()  # that were found
    is_frozen: bool = False  # they only play
    is_folded: bool = False  # into a self-contained model, and so not to be applied again
    hides_clipped_bounds: bool = False  # as they were for a policy that has no game record

    def without_ranges(self) -> "Trained":
        """So that -1 to 1 spans the actions of the game as it is now."""
        interfaces = {
            name: replace(each, actions=[{"path": part["path"]} for part in each.actions])
            for name, each in self.interfaces.items()
        }
        return replace(self, interfaces=interfaces)

    def interface(self, behavior: str) -> Interface:
        only = next(iter(self.interfaces.values())) if len(self.interfaces) == 1 else Interface()
        return self.interfaces.get(behavior, only)


class SpaceOptions(NamedTuple):
    """How spaces become sensors and actions."""

    layout: ImageLayout = ImageLayout.AUTO
    keys: Sequence[str] = ()  # empty selects all
    action_bounds: Sequence[float] = ()  # for actions that have none
    trained: Trained = Trained()


@dataclass(frozen=True)
class PythonOptions:
    source: Any = None  # an instance, class or function, in place of what the path names
    wrappers: Sequence[Wrapper] = ()
    observation_keys: Sequence[str] = ()
    teams: Sequence[Sequence[str]] = ()
    workers: Workers = Workers.AUTO
    action_bounds: Sequence[float] = ()
    trained: Trained = field(default_factory=Trained, compare=False)

    def for_spaces(self, layout: ImageLayout) -> SpaceOptions:
        return SpaceOptions(layout, self.observation_keys, self.action_bounds, self.trained)


def read_value(text: str) -> Any:
    """Parse as YAML, but also accept floats such as 3e-4, which YAML reads as text."""
    try:
        value = yaml.safe_load(text)
        return float(value) if isinstance(value, str) and text[0] not in "'\"" else value
    except (yaml.YAMLError, ValueError):
        return text


def parse_keywords(arguments: Sequence[str]) -> dict[str, Any]:
    """`name=value` words as keyword arguments, each value read as YAML."""
    keywords = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not (equals and name.isidentifier()):
            raise TiltyardError(
                f"--env-args for this environment are name=value, not '{argument}'."
            )
        keywords[name] = read_value(text)
    return keywords
