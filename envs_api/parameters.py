"""Environment parameters: numbers that the trainer sets and the game reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from enum import StrEnum

import numpy as np

from envs_api.errors import TiltyardError


class Distribution(StrEnum):
    CONSTANT = "constant"  # value
    UNIFORM = "uniform"  # low, high
    GAUSSIAN = "gaussian"  # mean, standard deviation
    MULTI_RANGE = "multirangeuniform"  # low, high, low, high, ...


@dataclass(frozen=True)
class Sampler:
    """How a game draws a parameter each time it reads it."""

    distribution: Distribution
    arguments: tuple[float, ...]
    seed: int = 0
    #: Whether a game that would ignore it is refused. A stored run's may be for another game.
    is_required: bool = field(default=True, compare=False)

    def for_stream(self, stream: int) -> "Sampler":
        """The same distribution with a sequence of its own, so that games do not draw alike."""
        return replace(self, seed=(self.seed + 10_007 * stream) % 2**31)

    def draw(self, random: np.random.Generator) -> float:
        if self.distribution is Distribution.CONSTANT:
            return self.arguments[0]
        if self.distribution is Distribution.GAUSSIAN:
            return float(random.normal(self.arguments[0], self.arguments[1]))
        lows, highs = np.reshape(self.arguments, (-1, 2)).T
        widths = highs - lows
        interval = random.choice(len(widths), p=widths / widths.sum() if widths.any() else None)
        return float(random.uniform(lows[interval], highs[interval]))


class Parameters:
    """The game's side: the latest sampler of each name, drawn afresh on every read."""

    def __init__(self) -> None:
        self._samplers: dict[str, tuple[Sampler, np.random.Generator]] = {}

    def update(self, samplers: Mapping[str, Sampler]) -> None:
        for name, sampler in samplers.items():
            self._samplers[name] = sampler, np.random.default_rng(sampler.seed % 2**32)

    def reseed(self, seed: int) -> None:
        for number, (name, (sampler, _)) in enumerate(self._samplers.items()):
            self._samplers[name] = sampler, np.random.default_rng([seed, number])

    def is_required(self, name: str) -> bool:
        return name in self._samplers and self._samplers[name][0].is_required

    def draw_all(self) -> dict[str, float]:
        return {name: self.draw(name) for name in self._samplers}

    def draw(self, name: str, default: float = 0.0) -> float:
        if name not in self._samplers:
            alike = get_close_matches(name, self._samplers, cutoff=0.75) if self._samplers else ()
            for misspelt in filter(self.is_required, alike):
                raise TiltyardError(
                    f"The environment parameter '{misspelt}' would do nothing. "
                    f"Did you mean '{name}'?"
                )
            return default
        sampler, random = self._samplers[name]
        return sampler.draw(random)
