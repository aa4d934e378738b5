"""Keyword arguments and environment parameters for Python environments."""

import logging
from collections.abc import Sequence
from typing import Any

import yaml

from envs_api.errors import TiltyardError
from envs_api.parameters import Parameters

log = logging.getLogger(__name__)


def parse_keywords(arguments: Sequence[str]) -> dict[str, Any]:
    """`name=value` words as keyword arguments, each value read as YAML."""
    keywords = {}
    for argument in arguments:
        name, equals, text = argument.partition("=")
        if not (equals and name.isidentifier()):
            raise TiltyardError(
                f"--env-args for this environment are name=value, not '{argument}'."
            )
        try:
            value = yaml.safe_load(text)
            keywords[name] = float(value) if isinstance(value, str) else value  # YAML misses 3e-4
        except (yaml.YAMLError, ValueError):
            keywords[name] = text
    return keywords


def _is_attribute(environment: Any, name: str) -> bool:
    return isinstance(getattr(environment.unwrapped, name, None), int | float)


def apply_parameters(environment: Any, values: dict[str, float]) -> dict[str, float] | None:
    """Before a reset: set each value that is an attribute, and return the rest as its options."""
    options = {}
    for name, value in values.items():
        if _is_attribute(environment, name):
            whole = isinstance(getattr(environment.unwrapped, name), int) and value.is_integer()
            setattr(environment.unwrapped, name, int(value) if whole else value)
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
