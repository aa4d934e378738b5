"""Escape as a group, at the price of one member."""

import numpy as np

from envs_api.scenes.scene import Outcome, Scene, discrete_actions
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Array, Steps

_MEMBERS = 3
_TRAP, _DOOR = 0, 10  # the corridor's two ends
_LEFT, _STAY, _RIGHT = range(3)


class Coop(Scene):
    """Three agents stand in a corridor. The door at one end opens only when someone steps into
    the trap at the other, which removes that agent at a cost to it of 0.1. Reaching the open door
    then gives a group reward of 1, which the removed agent does not receive.

    The scene is scored by the mean group reward over all agents, at best 2/3.
    """

    behavior = "Coop"
    spec = BehaviorSpec((ObservationSpec((6,), "VectorSensor_size6"),), ActionSpec(branches=(3,)))
    default_agents = 24
    time_limit = 25
    solved = 0.6
    agent_teams = (0,) * _MEMBERS
    grouped = True

    def allocate(self) -> None:
        self.place = np.zeros(self.agents, np.int64)

    def begin(self, arena: int, random: np.random.Generator) -> None:
        starts = random.permutation(np.arange(_TRAP + 2, _DOOR - 1))[:_MEMBERS]
        self.place.reshape(-1, _MEMBERS)[arena] = starts

    def advance(self, agents: Array, actions: Actions) -> Outcome:
        self.place[agents] = np.minimum(self.place[agents] + actions.discrete[:, 0] - _STAY, _DOOR)
        places = self.place.reshape(-1, _MEMBERS)[agents // _MEMBERS]
        fell = self.place[agents] == _TRAP
        escaped = (places == _TRAP).any(axis=1) & (places == _DOOR).any(axis=1)
        return Outcome(-0.1 * fell, fell | escaped, 1.0 * (escaped & ~fell))

    def observe(self, agents: Array) -> list[Array]:
        """Its place, whether the door is open, and each mate's offset and whether it has fallen."""
        own = self.place[agents, None]
        mates = (agents - agents % _MEMBERS)[:, None] + (agents[:, None] + (1, 2)) % _MEMBERS
        places = np.sort(self.place[mates], axis=1)
        fallen = places == _TRAP
        columns = [2 * own / _DOOR - 1, fallen[:, :1] | (own == _TRAP), (places - own) / 3, fallen]
        return [np.concatenate(columns, axis=1)]

    def expert(self, steps: Steps) -> Actions:
        view = steps.observations[0]
        nearest_the_trap = (view[:, 1] == 0) & (view[:, 2] > 0)
        return discrete_actions(np.where(nearest_the_trap, _LEFT, _RIGHT))
