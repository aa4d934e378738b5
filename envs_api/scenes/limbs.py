"""Drive many joints through a gait."""

import numpy as np

from envs_api.scenes.scene import Outcome, Scene, continuous_actions
from envs_api.specs import ActionSpec, BehaviorSpec, ObservationSpec
from envs_api.steps import Actions, Array, Steps

_JOINTS = 39
_INERTIA, _TORQUE, _COUPLING = 0.5, 0.2, 0.02
_PHASES = np.linspace(0, 4 * np.pi, _JOINTS)
_HARMONICS = np.arange(1, 5)


class Limbs(Scene):
    """Each of 39 coupled joints follows a swinging target, for a fixed 100 decisions.

    A decision earns up to 1, falling with the joints' mean distance from their targets.
    """

    behavior = "Limbs"
    spec = BehaviorSpec(
        (ObservationSpec((243,), "VectorSensor_size243"),), ActionSpec(continuous=_JOINTS)
    )
    default_agents = 20
    time_limit = 100
    solved = 70.0

    def allocate(self) -> None:
        self.angle, self.speed, self.torque = np.zeros((3, self.agents, _JOINTS))
        self.clock, self.tempo = np.zeros((2, self.agents, 1))

    def begin(self, arena: int, random: np.random.Generator) -> None:
        self.angle[arena] = random.uniform(-0.5, 0.5, _JOINTS)
        self.speed[arena] = self.torque[arena] = 0
        self.clock[arena], self.tempo[arena] = random.uniform((0, 0.05), (2 * np.pi, 0.15))

    def _target(self, agents: Array) -> Array:
        return np.asarray(0.7 * np.sin(self.clock[agents] + _PHASES))

    def advance(self, agents: Array, actions: Actions) -> Outcome:
        angle, torque = self.angle[agents], actions.continuous.clip(-1, 1)
        pull = _COUPLING * (np.roll(angle, 1, axis=1) - angle)
        speed = _INERTIA * self.speed[agents] + _TORQUE * torque + pull
        angle = (angle + speed).clip(-1.5, 1.5)
        self.angle[agents], self.speed[agents], self.torque[agents] = angle, speed, torque
        self.clock[agents] += self.tempo[agents]
        distance = np.abs(angle - self._target(agents)).mean(axis=1)
        return Outcome(1 - distance, np.zeros(len(agents), bool))

    def observe(self, agents: Array) -> list[Array]:
        angle, target = self.angle[agents], self._target(agents)
        beat = self.clock[agents] * _HARMONICS
        joints = [target - angle, self.speed[agents], angle, np.cos(angle), target]
        gait = [np.sin(beat), np.cos(beat), self.tempo[agents]]
        return [np.concatenate([*joints, self.torque[agents], *gait], axis=1)]

    def expert(self, steps: Steps) -> Actions:
        error, speed = np.split(steps.observations[0][:, : 2 * _JOINTS], 2, axis=1)
        return continuous_actions(2.5 * error - speed)
