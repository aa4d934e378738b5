"""Walk to the right square, seen through a camera."""

import numpy as np

from envs_api.scenes.scene import Outcome, Scene, discrete_actions
from envs_api.scenes.walking import MOVE_KEYS, MOVES, moves_towards
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Array, Steps

_SIDE, _CELL = 5, 12  # cells across the board, and pixels across a cell
_TOP, _LEFT = 2, 12
_RED, _GREEN, _WALKER = 0, 1, 2  # each piece is drawn in the colour channel of its number
_CAMERA = ObservationSpec((3, 64, 84), "CameraSensor", dtype="uint8")


class Grid(Scene):
    """The green square ends the episode with 1, the red with -1, and other steps cost 0.01.

    Moves off the board are masked.
    """

    behavior = "Grid"
    spec = BehaviorSpec((_CAMERA,), ActionSpec(branches=(len(MOVES),)))
    default_agents = 9
    time_limit = 40
    solved = 0.8
    keys = MOVE_KEYS

    def allocate(self) -> None:
        self.pieces = np.zeros((self.agents, 3, 2), np.int64)
        self.wanted = np.full(self.agents, _GREEN)

    def begin(self, arena: int, random: np.random.Generator) -> None:
        cells = random.choice(_SIDE**2, size=3, replace=False)
        self.pieces[arena] = np.stack(np.divmod(cells, _SIDE), axis=1)

    def allowed(self, agents: Array) -> Array:
        reached = self.pieces[agents, _WALKER, None] + MOVES
        return np.asarray(((reached >= 0) & (reached < _SIDE)).all(axis=2))

    def advance(self, agents: Array, actions: Actions) -> Outcome:
        walker = (self.pieces[agents, _WALKER] + MOVES[actions.discrete[:, 0]]).clip(0, _SIDE - 1)
        self.pieces[agents, _WALKER] = walker
        won = (walker == self.pieces[agents, self.wanted[agents]]).all(axis=1)
        lost = (walker == self.pieces[agents, 1 - self.wanted[agents]]).all(axis=1)
        return Outcome(np.where(won, 1.0, np.where(lost, -1.0, -0.01)), won | lost)

    def observe(self, agents: Array) -> list[Array]:
        images = np.zeros((len(agents), *_CAMERA.shape), np.uint8)
        images[..., _TOP : _TOP + _SIDE * _CELL, _LEFT : _LEFT + _SIDE * _CELL] = 32
        corners = self.pieces[agents] * _CELL + (_TOP + 1, _LEFT + 1)
        for image, pieces in zip(images, corners.tolist(), strict=True):
            for channel, (top, left) in zip(image, pieces, strict=True):
                channel[top : top + _CELL - 2, left : left + _CELL - 2] = 255
        return [images]

    def wanted_colours(self, steps: Steps) -> Array:
        return np.full(len(steps), _GREEN)

    def expert(self, steps: Steps) -> Actions:
        centres = _CELL // 2 + _CELL * np.arange(_SIDE)
        boards = steps.observations[0][:, :, _TOP + centres][..., _LEFT + centres] > 128
        choices = []
        for board, wanted in zip(boards, self.wanted_colours(steps), strict=True):
            moves = moves_towards(divmod(int(board[wanted].argmax()), _SIDE), ~board[1 - wanted])
            choices.append(moves.flat[board[_WALKER].argmax()])
        return discrete_actions(np.array(choices))


class GoalGrid(Grid):
    """`Grid`, with a goal sensor that says whether red or green is wanted this episode."""

    behavior = "GoalGrid"
    spec = BehaviorSpec(
        (_CAMERA, ObservationSpec((2,), "GoalSensor", goal=True)), Grid.spec.actions
    )

    def begin(self, arena: int, random: np.random.Generator) -> None:
        super().begin(arena, random)
        self.wanted[arena] = random.choice((_RED, _GREEN))

    def observe(self, agents: Array) -> list[Array]:
        return [*super().observe(agents), np.eye(2)[self.wanted[agents]]]

    def wanted_colours(self, steps: Steps) -> Array:
        return np.asarray(steps.observations[1].argmax(axis=1))
