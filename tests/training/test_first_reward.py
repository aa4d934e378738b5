"""A policy keeps exploring until the game has paid for something."""

import math

import numpy as np
import pytest

from envs_api import ActionSpec, BehaviorSpec, ObservationSpec, Steps
from envs_api.environment import Environment
from tests.helpers import DISCRETE, Match, curve, small, train
from tests.training.tasks import LEARNED, final_reward


class Unpaid(Environment):
    """A walk round a ring of rooms. It never ends or pays, but a critic's noise prefers some."""

    name, spec = "Ring?team=0", BehaviorSpec((ObservationSpec((32,)),), ActionSpec(0, (3,)))
    sights = np.random.default_rng(0).normal(size=(64, 32))

    def reset(self):
        self.room = np.arange(8) * 8
        return self._steps()

    def step(self, actions):
        self.room = (self.room + actions[self.name].discrete[:, 0] - 1) % 64
        return self._steps()

    def _steps(self):
        return {self.name: Steps.of(self.spec, np.arange(8), [self.sights[self.room]])}


@pytest.mark.parametrize("trainer", ["ppo", "poca", "appo"])
def test_only_a_policy_that_awaits_reward_stays_random_without_any(trainer):
    entropies = []
    for awaits in (True, False):
        behavior = small(trainer, max_steps=3000, hyperparameters={"await_reward": awaits})
        train({"default_settings": behavior}, game=Unpaid(), checkpoint_settings={"force": True})
        entropies.append(min(curve("results/ppo/Ring", "Policy/Entropy")))
    lost_awaiting, lost = math.log(3) - np.array(entropies)
    assert lost_awaiting < 1e-3 and lost > 5 * lost_awaiting


def test_it_learns_once_it_is_paid():
    behavior = small(max_steps=4000, hyperparameters={"await_reward": True})
    assert final_reward(behavior, Match(DISCRETE)) > LEARNED
