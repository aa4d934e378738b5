"""Scripted players that are as imperfect as people, for `tiltyard demo record --from`."""

import random
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
from gymnasium.envs.box2d.lunar_lander import heuristic

from envs_api.steps import Array

Script = Callable[[list[Array]], Any]


def hesitant(script: Script) -> Script:
    """A third of the time it repeats its last action, as a hand does."""
    last, chance = None, random.Random(0)

    def act(observations: list[Array]) -> Any:
        nonlocal last
        if last is None or chance.random() >= 1 / 3:
            last = script(observations)
        return last

    return act


def _lander(*, continuous: bool) -> Script:
    game = SimpleNamespace(unwrapped=SimpleNamespace(continuous=continuous))
    return lambda observations: heuristic(game, observations[0])  # type: ignore[no-untyped-call]


lander = hesitant(_lander(continuous=False))
continuous_lander = hesitant(_lander(continuous=True))
car = hesitant(lambda observations: 2 if observations[0][1] >= 0 else 0)
continuous_car = hesitant(lambda observations: np.where(observations[0][1:] >= 0, 1.0, -1.0))
