"""Remember a sign until the end of a corridor."""

import numpy as np

from envs_api.scenes.scene import Outcome, Scene, discrete_actions
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Array, Steps

_WAIT, _FORWARD, _LEFT_DOOR, _RIGHT_DOOR = range(4)
_CELLS = 6
_LONGEST_PAUSE = 3  # ticks between an agent's decisions


class Hallway(Scene):
    """A sign, visible only from the first of six cells, names one of two doors in the last.

    The right door gives 1, the wrong one -1, and other steps cost 0.01. Without memory the best
    mean is below 0. Each agent decides at irregular moments, one to three ticks apart.
    """

    behavior = "Hallway"
    spec = BehaviorSpec(
        (ObservationSpec((2 + _CELLS,), "VectorSensor_size8"),), ActionSpec(branches=(4,))
    )
    default_agents = 16
    time_limit = 40
    solved = 0.8

    def allocate(self) -> None:
        self.cell, self.sign, self.pause = np.zeros((3, self.agents), np.int64)
        self.pauses = np.zeros((self.agents, self.time_limit + 1), np.int64)
        self._signs_seen: dict[int, int] = {}

    def begin(self, arena: int, random: np.random.Generator) -> None:
        self.cell[arena], self.sign[arena] = 0, random.integers(2)
        self.pauses[arena] = random.integers(1, _LONGEST_PAUSE + 1, self.time_limit + 1)
        self.pause[arena] = self.pauses[arena, -1]

    def due(self) -> Array:
        self.pause -= 1
        return np.asarray(self.pause == 0)

    def advance(self, agents: Array, actions: Actions) -> Outcome:
        choice, cell = actions.discrete[:, 0], self.cell[agents]
        leaves = (cell == _CELLS - 1) & (choice >= _LEFT_DOOR)
        self.cell[agents] = np.minimum(cell + (choice == _FORWARD), _CELLS - 1)
        self.pause[agents] = self.pauses[agents, self.age[agents]]
        door_reward = np.where(choice - _LEFT_DOOR == self.sign[agents], 1.0, -1.0)
        return Outcome(np.where(leaves, door_reward, -0.01), leaves)

    def observe(self, agents: Array) -> list[Array]:
        place = np.eye(_CELLS)[self.cell[agents]]
        return [np.concatenate([np.eye(2)[self.sign[agents]] * place[:, :1], place], axis=1)]

    def picture(self, *, in_any_mode: bool = False) -> str:
        cells = " ".join("@" if cell == self.cell[0] else "." for cell in range(_CELLS))
        sign = f"The sign says {_LEFT_DOOR + self.sign[0]}." if self.cell[0] == 0 else ""
        hint = f"{_FORWARD} walks on; {_LEFT_DOOR} and {_RIGHT_DOOR} open a door."
        return f"{cells} doors\n{hint} {sign}"

    def expert(self, steps: Steps) -> Actions:
        choices = []
        for agent, view in zip(steps.agent_id.tolist(), steps.observations[0], strict=True):
            if view[:2].any():
                self._signs_seen[agent] = int(view[1])
            choices.append(_LEFT_DOOR + self._signs_seen.pop(agent, 0) if view[-1] else _FORWARD)
        return discrete_actions(np.array(choices))
