"""The options of a Python environment, and how its parameters reach it."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple

import yaml

from envs_api.errors import TiltyardError
from envs_api.parameters import Parameters
from envs_api.specs import ImageLayout

log = logging.getLogger(__name__)


class Wrapper(NamedTuple):
    name: str  # one of Gymnasium's, or `module:name`
    arguments: Mapping[str, Any]


class Workers(StrEnum):
    AUTO = "auto"
    EACH = "each"
    NONE = "none"


class ObservationOptions(NamedTuple):
    """How observations become sensors."""

    layout: ImageLayout = ImageLayout.AUTO
    keys: Sequence[str] = ()  # empty selects all
    #: A stored model's vector sizes. Runs from 0.1 flatten stacked images, and still must.
    flat_sizes: Collection[int] = ()


@dataclass(frozen=True)
class PythonOptions:
    source: Any = None  # an instance, class or function, in place of what the path names
    wrappers: Sequence[Wrapper] = ()
    observation_keys: Sequence[str] = ()
    teams: Sequence[Sequence[str]] = ()
    workers: Workers = Workers.AUTO
    flat_sizes: Collection[int] = ()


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


def _is_attribute(environment: Any, name: str) -> bool:
    inner = getattr(environment, "unwrapped", environment)
    return isinstance(getattr(inner, name, None), int | float)


def apply_parameters(environment: Any, values: dict[str, float]) -> dict[str, float] | None:
    """Before a reset: set each value that is an attribute, and return the rest as its options."""
    options, inner = {}, getattr(environment, "unwrapped", environment)
    for name, value in values.items():
        if _is_attribute(environment, name):
            whole = isinstance(getattr(inner, name), int) and value.is_integer()
            setattr(inner, name, int(value) if whole else value)
        else:
            options[name] = value
    return options or None


class ParameterSource:
    """Draws each episode's values, and warns once of any that `environment` may never read."""

    def __init__(self, parameters: Parameters, environment: Any) -> None:
        self._parameters, self._environment = parameters, environment
        self._checked: set[str] = set()

    def draw(self) -> dict[str, float]:
        values = {name: self._parameters.draw(name) for name in self._parameters}
        for name in values.keys() - self._checked:
            self._checked.add(name)
            if not _is_attribute(self._environment, name):
                log.warning(
                    "The environment has no numeric attribute '%s', so that parameter goes to "
                    "reset(options=...), where it has an effect only if the environment reads it.",
                    name,
                )
        return values
