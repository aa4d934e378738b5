"""Find the far end of a maze, with no reward on the way."""

import numpy as np

from envs_api.scenes.scene import Outcome, Scene, discrete_actions
from envs_api.scenes.walking import MOVE_KEYS, MOVES, moves_towards
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Array, Steps

_PLAN = np.array(
    [
        list("#############"),
        list("#SS.#...#...#"),
        list("#SS...#...#.#"),
        list("###########.#"),
        list("#...#...#...#"),
        list("#.#...#...#.#"),
        list("#.###########"),
        list("#.#...#.....#"),
        list("#...#...###G#"),
        list("#############"),
    ]
)
_OPEN = _PLAN != "#"
_STARTS = np.argwhere(_PLAN == "S")
_GOAL = divmod(int((_PLAN == "G").argmax()), _PLAN.shape[1])
_ROWS, _COLUMNS = _PLAN.shape
_BEST_MOVES = moves_towards(_GOAL, _OPEN)


class Maze(Scene):
    """The only reward is 1 for reaching the goal, about 50 moves away, within 150 decisions."""

    behavior = "Maze"
    spec = BehaviorSpec(
        (ObservationSpec((_ROWS + _COLUMNS,), "Position"),), ActionSpec(branches=(len(MOVES),))
    )
    default_agents = 16
    time_limit = 150
    solved = 0.9
    keys = MOVE_KEYS

    def allocate(self) -> None:
        self.cell = np.zeros((self.agents, 2), np.int64)

    def begin(self, arena: int, random: np.random.Generator) -> None:
        self.cell[arena] = _STARTS[random.integers(len(_STARTS))]

    def advance(self, agents: Array, actions: Actions) -> Outcome:
        ahead = self.cell[agents] + MOVES[actions.discrete[:, 0]]
        free = _OPEN[ahead[:, 0], ahead[:, 1]]
        self.cell[agents[free]] = ahead[free]
        arrived = (self.cell[agents] == _GOAL).all(axis=1)
        return Outcome(arrived.astype(np.float32), arrived)

    def observe(self, agents: Array) -> list[Array]:
        """The row and the column, each one-hot."""
        row, column = self.cell[agents].T
        return [np.concatenate([np.eye(_ROWS)[row], np.eye(_COLUMNS)[column]], axis=1)]

    def picture(self, *, in_any_mode: bool = False) -> str:
        plan = np.where(_PLAN == "S", ".", _PLAN)
        plan[tuple(self.cell[0])] = "@"
        return "\n".join(map(" ".join, plan))

    def expert(self, steps: Steps) -> Actions:
        rows, columns = np.split(steps.observations[0], [_ROWS], axis=1)
        return discrete_actions(_BEST_MOVES[rows.argmax(axis=1), columns.argmax(axis=1)])
