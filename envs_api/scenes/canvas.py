"""Paint a figure, stroke by stroke."""

from itertools import pairwise

import numpy as np

from envs_api.scenes.scene import Outcome, Scene
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Array, Steps

_SIDE, _PEGS_ACROSS, _STROKES = 16, 4, 5
_PEGS = _PEGS_ACROSS**2
_ZED = (0, 3, 12, 15)  # the pegs at the corners of the figure
_START = 5


def _strokes() -> Array:
    """uint8 [from, to, height, width]: the line between each two pegs, with soft edges."""
    pegs = 1.5 + 4 * np.stack(np.divmod(np.arange(_PEGS), _PEGS_ACROSS), axis=1)
    start, line = pegs[:, None, None, None], (pegs - pegs[:, None])[:, :, None, None]
    offsets = np.indices((_SIDE, _SIDE)).transpose(1, 2, 0) - start
    along = (offsets * line).sum(axis=4) / np.maximum((line * line).sum(axis=4), 1)
    distance = np.linalg.norm(offsets - along.clip(0, 1)[..., None] * line, axis=4)
    return np.asarray(255 * (1.5 - distance).clip(0, 1), np.uint8)


_LINES = _strokes()
FIGURE = np.max([_LINES[ends] for ends in pairwise(_ZED)], axis=0)


def pixel_error(canvases: Array) -> Array:
    """The mean squared difference of each [..., height, width] from the figure."""
    return np.asarray(np.square(canvases / 255 - FIGURE / 255).mean(axis=(-2, -1)))


class Canvas(Scene):
    """Five times, move the pen to one of 16 pegs, lifted or not. The figure is a Z.

    The last step earns the share of a blank canvas's pixel error that the painting removes. The
    scene is meant for the discriminator signal, with that reward only for evaluation.
    """

    behavior = "Canvas"
    spec = BehaviorSpec(
        (
            ObservationSpec((1, _SIDE, _SIDE), "Canvas", dtype="uint8"),
            ObservationSpec((_PEGS + _STROKES + 1,), "PenAndClock"),
        ),
        ActionSpec(branches=(_PEGS, 2)),
    )
    default_agents = 32
    time_limit = _STROKES
    solved = 0.5

    def allocate(self) -> None:
        self.canvas = np.zeros((self.agents, _SIDE, _SIDE), np.uint8)
        self.pen = np.zeros(self.agents, np.int64)

    def begin(self, arena: int, random: np.random.Generator) -> None:
        self.canvas[arena], self.pen[arena] = 0, _START

    def advance(self, agents: Array, actions: Actions) -> Outcome:
        peg, down = actions.discrete.T
        ink = _LINES[self.pen[agents], peg] * (down == 1)[:, None, None]
        self.canvas[agents], self.pen[agents] = np.maximum(self.canvas[agents], ink), peg
        last = self.age[agents] == _STROKES - 1
        removed = 1 - pixel_error(self.canvas[agents]) / pixel_error(0 * FIGURE)
        return Outcome(last * removed, last)

    def observe(self, agents: Array) -> list[Array]:
        state = np.hstack([np.eye(_PEGS)[self.pen[agents]], np.eye(_STROKES + 1)[self.age[agents]]])
        return [self.canvas[agents, None], state]

    def picture(self, *, in_any_mode: bool = False) -> Array:
        return np.repeat(self.canvas[0, :, :, None], 3, axis=2)

    def expert(self, steps: Steps) -> Actions:
        clock = steps.observations[1][:, _PEGS:].argmax(axis=1)
        actions = Actions.zeros(self.spec.actions, len(steps))
        actions.discrete[:] = np.c_[np.take(_ZED, clock, mode="clip"), clock > 0]
        return actions
