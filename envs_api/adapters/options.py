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


class ParameterSetter:
    """Hands parameters to an environment that is about to reset."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._announced: set[str] = set()

    def apply(self, environment: Any) -> dict[str, float] | None:
        """Set each parameter that is an attribute, and return the rest as `reset` options."""
        options = {}
        for name in self._parameters:
            value = self._parameters.draw(name)
            if isinstance(getattr(environment.unwrapped, name, None), int | float):
                setattr(environment.unwrapped, name, value)
                continue
            options[name] = value
            if name not in self._announced:
                self._announced.add(name)
                log.warning(
                    "The environment has no numeric attribute '%s', so that parameter goes to "
                    "reset(options=...), where it has an effect only if the environment reads it.",
                    name,
                )
        return options or None
