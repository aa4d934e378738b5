"""A shoot-out between two teams of one."""

import numpy as np

from envs_api.scenes.scene import Outcome, Scene, discrete_actions
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Array, Steps

_LANES, _RELOAD = 5, 4
_UP, _STAY, _DOWN, _FIRE = range(4)


class Duel(Scene):
    """Two agents face each other across five lanes, and either change lane or fire. A shot hits
    whoever ends the turn in its lane, and leaves the shooter unable to act for four turns.

    The winner gets 1 and the loser -1; both hit, or neither in 30 turns, is 0. The scene is scored
    against an opponent that acts at random.
    """

    behavior = "Duel"
    spec = BehaviorSpec((ObservationSpec((5,), "VectorSensor_size5"),), ActionSpec(branches=(4,)))
    default_agents = 32
    time_limit = 30
    solved = 0.6
    agent_teams = (0, 1)

    def allocate(self) -> None:
        self.lane, self.reloading = np.zeros((2, self.agents), np.int64)

    def begin(self, arena: int, random: np.random.Generator) -> None:
        self.lane.reshape(-1, 2)[arena] = random.permutation(_LANES)[:2]
        self.reloading.reshape(-1, 2)[arena] = 0

    def allowed(self, agents: Array) -> Array:
        return np.asarray((self.reloading[agents, None] == 0) | (np.arange(4) == _STAY))

    def advance(self, agents: Array, actions: Actions) -> Outcome:
        choice = np.where(self.reloading[agents] > 0, _STAY, actions.discrete[:, 0])
        fires = choice == _FIRE
        self.lane[agents] = (self.lane[agents] + (choice - _STAY) * ~fires).clip(0, _LANES - 1)
        self.reloading[agents] = np.where(fires, _RELOAD, (self.reloading[agents] - 1).clip(0))
        hits = np.zeros(self.agents)
        hits[agents] = fires & (self.lane[agents] == self.lane[agents ^ 1])
        return Outcome(hits[agents] - hits[agents ^ 1], hits[agents] + hits[agents ^ 1] > 0)

    def observe(self, agents: Array) -> list[Array]:
        """Its lane, the opponent's offset, whether they are in line, and both reload times."""
        offset = self.lane[agents ^ 1] - self.lane[agents]
        waits = self.reloading[agents] / _RELOAD, self.reloading[agents ^ 1] / _RELOAD
        return [np.stack([self.lane[agents] / 2 - 1, offset / 2, offset == 0, *waits], axis=1)]

    def expert(self, steps: Steps) -> Actions:
        """Keep out of line until the opponent has fired, then step in and fire."""
        lane, offset, in_line, _, opponent_wait = steps.observations[0].T
        attack = np.where(in_line, _FIRE, _STAY + np.sign(offset))
        evade = np.where(in_line, np.where(lane > 0, _UP, _DOWN), _STAY)
        choice = np.where(opponent_wait > 0, attack, evade)
        return discrete_actions(np.where(steps.action_mask[:, _FIRE], choice, _STAY))
