"""The wrappers that a self-contained model takes the place of."""

from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import VectorActionWrapper, VectorEnv, VectorObservationWrapper

from envs_api.adapters.layers import (
    attributes,
    changing_layers,
    innermost,
    layers,
    space_of,
    sub_environments,
    whole_stack,
)
from envs_api.adapters.running_statistics import is_vec_normalize, normalizers
from envs_api.errors import TiltyardError


class Folded(NamedTuple):
    """Each outermost first."""

    candidates: list[Any]  # all that are not part of the game itself
    actions: list[Any]  # the candidates that are action wrappers
    observations: list[Any]  # the normaliser, and any that change observations after it

    @property
    def names(self) -> list[str]:
        return [type(layer).__name__ for layer in (*self.observations, *self.actions)]

    @property
    def listed_names(self) -> set[str | None]:
        """As the run's settings spell them."""
        return {attributes(x).get("tiltyard_wrapper") for x in (*self.observations, *self.actions)}

    def action_space(self) -> Any:
        """That inside them, if any changes actions."""
        return space_of(self.actions[-1].env, "action") if self.actions else None

    def send(self, action: Any) -> Any:
        for layer in self.actions:
            action = _for_one(layer, "action")(action)
        return action

    def after_normalizing(self, observation: Any) -> Any:
        for layer in reversed(self.observations[:-1]):
            observation = _for_one(layer, "observation")(observation)
        return observation


def _for_one(layer: Any, method: str) -> Callable[[Any], Any]:
    if not isinstance(layer, VectorEnv):
        return getattr(layer, method)  # type: ignore[no-any-return]
    return lambda value: getattr(layer, f"{method}s")(np.stack([value] * layer.num_envs))[0]


def folded_layers(game: Any, *, is_registered: bool, copy: int = 0) -> Folded:
    """The wrappers that an id comes with are part of its game. `copy` is which of a vector's."""
    stacks = [game, *sub_environments(game)[copy : copy + 1]]
    stack = [layer for each in stacks for layer in changing_layers(each, whole=True)]
    candidates = [x for x in stack if not is_registered or "tiltyard_wrapper" in attributes(x)]
    actions = [
        x for x in candidates if isinstance(x, gymnasium.ActionWrapper | VectorActionWrapper)
    ]
    if not (found := [layer for each in stacks for layer in normalizers(each)]):
        return Folded(candidates, actions, [])
    if found[1:] or isinstance(found[0].obs_rms, dict):
        raise TiltyardError(
            "A self-contained model can hold the statistics of one array of observations, and no "
            "more. Train with `normalize: true` instead."
        )
    kinds = gymnasium.ObservationWrapper, VectorObservationWrapper
    outside = takewhile(
        lambda layer: layer is not found[0], (x for s in stacks for x in whole_stack(s))
    )
    return Folded(candidates, actions, [*(x for x in outside if isinstance(x, kinds)), found[0]])


def _unchanged(value: Any) -> Any:
    return value


def bypass_folded(game: Any, *, is_registered: bool) -> None:
    """So that a self-contained model plays the game that it is shipped for."""
    for copy in range(max(len(sub_environments(game)), 1)):
        folded = folded_layers(game, is_registered=is_registered, copy=copy)
        for method, wrappers in (("action", folded.actions), ("observation", folded.observations)):
            for layer in wrappers:
                if is_vec_normalize(layer):
                    layer.norm_obs = False
                setattr(layer, method + "s" * isinstance(layer, VectorEnv), _unchanged)
        if (space := folded.action_space()) is not None:
            for each in (game, *sub_environments(game)[copy : copy + 1]):
                for layer in (*layers(each), innermost(each), *whole_stack(each)):
                    if layer is folded.actions[-1].env:
                        break
                    setattr(layer, "single_" * isinstance(layer, VectorEnv) + "action_space", space)
