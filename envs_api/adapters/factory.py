"""How to make a copy of a Python environment, here or in a worker."""

from dataclasses import dataclass, field, replace
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from envs_api.adapters import finding
from envs_api.adapters.folding import bypass_folded
from envs_api.adapters.foreign_vectors import ForeignVector, is_foreign_vector
from envs_api.adapters.layers import inside
from envs_api.adapters.legacy_api import LegacyApiAdapter
from envs_api.adapters.options import PythonOptions, Wrapper
from envs_api.adapters.simulators import Simulator, is_simulator
from envs_api.errors import TiltyardError, did_you_mean
from envs_api.importing import import_named


def is_pettingzoo(game: Any) -> bool:
    return callable(getattr(game, "action_space", None)) or hasattr(game, "agent_iter")


@dataclass(frozen=True)
class EnvironmentFactory:
    path: str
    keywords: dict[str, Any] = field(default_factory=dict)
    options: PythonOptions = field(default_factory=PythonOptions)

    @property
    def is_instance(self) -> bool:
        """Then there is only the one, and it is its owner's to close."""
        source = self.options.source
        return source is not None and not callable(source)

    def portable(self) -> "EnvironmentFactory":
        """For a worker, which would not know an id that the user's script has registered."""
        if self.options.source is not None or self.path.count(":") > 1:
            return self
        return replace(self, options=replace(self.options, source=finding.find(self.path)))

    def make(self) -> Any:
        """A Gymnasium `Env` or `VectorEnv`, or a PettingZoo game, within its wrappers."""
        game = source = self.options.source
        if self.is_instance and self.keywords:
            raise TiltyardError("The environment is already made, so it cannot take env_args.")
        if not self.is_instance:
            game = finding.call(source or finding.find(self.path), self.path, **self.keywords)
        if is_foreign_vector(game):
            game = ForeignVector(game)
        elif not is_pettingzoo(game) and is_simulator(game):
            game = Simulator(game)
        if not (isinstance(game, VectorEnv) or is_pettingzoo(game)):
            game = LegacyApiAdapter(game)
        for wrapper in self.options.wrappers:
            game = wrap(game, wrapper)
        if self.options.trained.is_folded and not is_pettingzoo(game):
            bypass_folded(game, is_registered=finding.is_registered(self.path))
        return game


def wrap(game: Any, wrapper: Wrapper) -> Any:
    """Each layer that this adds is marked with the wrapper's name."""
    layer = wrapped = _wrap(game, wrapper)
    while layer is not game and inside(layer) is not None:
        layer.tiltyard_wrapper, layer = wrapper.name, inside(layer)
    return wrapped


def _wrap(game: Any, wrapper: Wrapper) -> Any:
    name, arguments = wrapper
    if ":" in name:
        return finding.call(import_named(name), f"the wrapper {name}", game, **arguments)
    if is_pettingzoo(game):
        raise TiltyardError(f"Gymnasium's {name} cannot wrap a PettingZoo game. Use module:name.")
    module = gymnasium.wrappers.vector if isinstance(game, VectorEnv) else gymnasium.wrappers
    if name not in module.__all__:
        raise TiltyardError(
            f"{module.__name__} has no {name}. {did_you_mean(name, module.__all__)} "
            "Any other wrapper is module:name."
        )
    shapes = {key: tuple(v) if isinstance(v, list) else v for key, v in arguments.items()}
    try:
        return finding.call(getattr(module, name), f"the wrapper {name}", game, **shapes)
    except (gymnasium.error.Error, AssertionError, TypeError, ValueError) as error:
        raise TiltyardError(f"The wrapper {name} does not fit: {error!r}") from error
