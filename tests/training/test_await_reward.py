"""A policy keeps exploring while the game pays nothing."""

import math

import numpy as np
import pytest

from envs_api.environment import Environment
from tests.helpers import DISCRETE, Match, curve, small, train
from tests.training.tasks import LEARNED, final_reward
from tiltyard import ActionSpec, BehaviorSpec, ObservationSpec, Steps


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


class PaidOnce(Unpaid):
    """Everybody gets one reward, for nothing that they did."""

    clock = 0

    def step(self, actions):
        self.clock += 1
        steps = super().step(actions)
        steps[self.name].reward.fill(5 * (self.clock == 8))
        return steps


def entropy_lost(trainer, game, steps, *, awaits):
    behavior = small(trainer, max_steps=steps, hyperparameters={"await_reward": awaits})
    train({"default_settings": behavior}, game=game, checkpoint_settings={"force": True})
    return math.log(3) - min(curve("results/ppo/Ring", "Policy/Entropy"))


@pytest.mark.parametrize("trainer", ["ppo", "poca", "appo"])
def test_one_lucky_reward_does_not_let_the_noise_back_in(trainer):
    lost_awaiting = entropy_lost(trainer, PaidOnce(), 6000, awaits=True)
    assert entropy_lost(trainer, PaidOnce(), 6000, awaits=False) > 2 * lost_awaiting


@pytest.mark.parametrize("trainer", ["ppo", "poca", "appo"])
def test_only_a_policy_that_awaits_reward_stays_random_without_any(trainer):
    lost_awaiting = entropy_lost(trainer, Unpaid(), 3000, awaits=True)
    assert lost_awaiting < 1e-3
    assert entropy_lost(trainer, Unpaid(), 3000, awaits=False) > 5 * lost_awaiting


def test_it_learns_once_it_is_paid():
    behavior = small(max_steps=4000, hyperparameters={"await_reward": True})
    assert final_reward(behavior, Match(DISCRETE)) > LEARNED
