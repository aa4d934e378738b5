"""Pick numbered tiles in order, seen as a list of varying length."""

import numpy as np

from envs_api.scenes.scene import Outcome, Scene, discrete_actions
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Array, Steps

_SLOTS = 6
_NUMBERS = np.linspace(-1, 1, 8)


class Sorter(Scene):
    """Tiles lie in some of six slots. Taking them all from lowest to highest earns 1 in total,
    and taking one out of turn ends the episode with -1. Empty slots are masked.

    An episode has from two tiles up to the parameter `tiles` (4, at most 6).
    """

    behavior = "Sorter"
    spec = BehaviorSpec(
        (ObservationSpec((_SLOTS, 1 + _SLOTS), "BufferSensor"), ObservationSpec((1,), "Remaining")),
        ActionSpec(branches=(_SLOTS,)),
    )
    default_agents = 16
    time_limit = _SLOTS
    solved = 0.8

    def allocate(self) -> None:
        self.number = np.zeros((self.agents, _SLOTS))  # infinite in an empty slot
        self.listing = np.zeros((self.agents, _SLOTS))  # the order in which the sensor lists them
        self.dealt = np.ones(self.agents)

    def begin(self, arena: int, random: np.random.Generator) -> None:
        most = int(np.clip(self.parameters.draw("tiles", 4), 2, _SLOTS))
        self.dealt[arena] = tiles = random.integers(2, most + 1)
        self.number[arena] = np.inf
        numbers, slots = random.permutation(_NUMBERS), random.permutation(_SLOTS)
        self.number[arena, slots[:tiles]] = numbers[:tiles]
        self.listing[arena] = random.random(_SLOTS)

    def allowed(self, agents: Array) -> Array:
        return np.asarray(np.isfinite(self.number[agents]))

    def advance(self, agents: Array, actions: Actions) -> Outcome:
        slot = actions.discrete[:, 0]
        right = slot == self.number[agents].argmin(axis=1)
        self.number[agents, slot] = np.inf
        cleared = ~self.allowed(agents).any(axis=1)
        return Outcome(np.where(right, 1 / self.dealt[agents], -1.0), cleared | ~right)

    def observe(self, agents: Array) -> list[Array]:
        """A row a tile (its number, then its slot one-hot), and how full the slots are."""
        filled = self.allowed(agents)
        slots = np.argsort(self.listing[agents] - filled, axis=1)
        number = np.take_along_axis(self.number[agents], slots, axis=1)[..., None]
        rows = np.concatenate([number, np.eye(_SLOTS)[slots]], axis=2)
        return [np.where(np.isfinite(number), rows, 0), filled.mean(axis=1, keepdims=True)]

    def picture(self, *, in_any_mode: bool = False) -> str:
        tiles = ((slot, number) for slot, number in enumerate(self.number[0]) if number < np.inf)
        return "\n".join(f"slot {slot}: {number:+.2f}" for slot, number in tiles)

    def expert(self, steps: Steps) -> Actions:
        rows = steps.observations[0]
        lowest = np.where(rows.any(axis=2), rows[..., 0], np.inf).argmin(axis=1)
        return discrete_actions(rows[np.arange(len(rows)), lowest, 1:].argmax(axis=1))
