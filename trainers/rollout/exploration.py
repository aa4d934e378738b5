"""Random actions that are held for a while (εz-greedy, Dabney et al., 2021).

Noise that is drawn afresh at each step cancels out, and so never builds up a swing or crosses a
room. Each episode has a chance ε of its own that such an action begins at a step. Half of them have
none. They show how the policy itself plays, and keep clear of absorbing states, such as a fall, in
which the others may spend most of their steps.
"""

import numpy as np

from envs_api.specs import ActionSpec
from envs_api.steps import Actions, Array, Steps
from trainers.experience.slots import with_room

_LEAST_CHANCE = 0.02  # from which ε is log-uniform, up to 1
_UNEXPLORED_SHARE = 0.5
_DURATION_EXPONENT, _LONGEST = 2, 100  # of a zeta distribution
_REACH = 1.5  # continuous actions are drawn from beyond ±1, so that many lie at the limits


class HeldActions:
    def __init__(self, spec: ActionSpec, random: np.random.Generator) -> None:
        self._spec, self._random = spec, random
        self._held = Actions.zeros(spec, 0)  # by slot, as are the rest
        self._chance, self._steps_left = np.zeros(0), np.zeros(0, np.int64)

    def apply(
        self, actions: Actions, steps: Steps, slots: Array, first: Array, scale: float
    ) -> tuple[Array, Array]:
        """Replace some of the `actions`. Returns which rows' episodes explore, and at which rows a
        random action begins.

        `scale` multiplies every ε.
        """
        if first.any():
            self._begin(slots[first], scale)
        chance, held, random = self._chance[slots], self._held, self._random
        left = self._steps_left[slots]
        is_allowed = np.ones(len(slots), bool)
        for branch, part in enumerate(self._spec.branch_slices):
            choices = part.start + held.discrete[slots, branch]
            is_allowed &= steps.action_mask[np.arange(len(slots)), choices]
        left[~is_allowed] = 0
        if (begins := (left == 0) & (random.random(len(slots)) < scale * chance)).any():
            drawn = Actions.random(steps[begins], random)
            drawn.continuous = (_REACH * drawn.continuous).clip(-1, 1)
            held[slots[begins]] = drawn
            left[begins] = random.zipf(_DURATION_EXPONENT, begins.sum()).clip(max=_LONGEST)
        actions[left > 0] = held[slots[left > 0]]
        self._steps_left[slots] = np.maximum(left - 1, 0)
        return chance > 0, begins

    def explores(self, slots: Array) -> Array:
        return np.isin(slots, np.flatnonzero(self._chance))

    def _begin(self, slots: Array, scale: float) -> None:
        size, held = int(slots.max()) + 1, self._held
        held.continuous, held.discrete, self._chance, self._steps_left = (
            with_room(column, size)
            for column in (held.continuous, held.discrete, self._chance, self._steps_left)
        )
        chance = _LEAST_CHANCE ** self._random.random(len(slots))
        explores = (self._random.random(len(slots)) >= _UNEXPLORED_SHARE) & (scale > 0)
        self._chance[slots], self._steps_left[slots] = chance * explores, 0
