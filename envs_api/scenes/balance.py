"""Keep a ball on a tilting plate."""

import numpy as np

from envs_api.scenes.scene import Outcome, Scene, continuous_actions
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Array, Steps

_SECONDS = 0.1  # between decisions
_TURN, _MAX_TILT = 0.17, 0.5  # radians
_ROLLING = 5 / 7  # the share of gravity that accelerates a solid ball
_HALF_WIDTH = 3.0


class Balance(Scene):
    """Two actions turn the plate. Each decision earns 0.1, and dropping the ball costs 1.

    The parameter `gravity` (9.81) is read at the start of each episode.
    """

    behavior = "Balance"
    spec = BehaviorSpec((ObservationSpec((8,), "VectorSensor_size8"),), ActionSpec(continuous=2))
    default_agents = 12
    time_limit = 200
    solved = 18.0

    def allocate(self) -> None:
        self.state = np.zeros((self.agents, 3, 2))  # tilt, position and velocity, along two axes
        self.gravity = np.zeros((self.agents, 1))

    def begin(self, arena: int, random: np.random.Generator) -> None:
        self.state[arena] = random.uniform(-1, 1, (3, 2)) * [[_TURN], [1.5], [0.5]]
        self.gravity[arena] = self.parameters.draw("gravity", 9.81)

    def advance(self, agents: Array, actions: Actions) -> Outcome:
        state = self.state[agents]
        tilt, position, velocity = state.swapaxes(0, 1)
        tilt[...] = (tilt + _TURN * actions.continuous.clip(-1, 1)).clip(-_MAX_TILT, _MAX_TILT)
        velocity += _SECONDS * _ROLLING * self.gravity[agents] * np.sin(tilt)
        position += _SECONDS * velocity
        self.state[agents] = state
        dropped = (np.abs(position) > _HALF_WIDTH).any(axis=1)
        return Outcome(np.where(dropped, -1.0, 0.1), dropped)

    def observe(self, agents: Array) -> list[Array]:
        """The tilt, the ball's position and velocity, and its height and vertical speed."""
        state = self.state[agents]
        vertical = -(state[:, 1:] * np.sin(state[:, :1])).sum(axis=2)
        return [np.concatenate([state.reshape(-1, 6), vertical], axis=1)]

    def picture(self, *, in_any_mode: bool = False) -> str:
        plate = np.full((13, 13), ".")
        right, up = np.rint(2 * self.state[0, 1]).astype(int).clip(-6, 6)
        plate[6 - up, 6 + right] = "O"
        return "\n".join(map(" ".join, plate))

    def expert(self, steps: Steps) -> Actions:
        tilt, position, velocity = np.split(steps.observations[0][:, :6], 3, axis=1)
        return continuous_actions(0.5 * (-0.15 * position - 0.25 * velocity - tilt) / _TURN)
