"""XQC's discount rises where a short horizon misleads, and only there."""

import numpy as np
import pytest

from envs_api.environment import Environment
from tests.helpers import only_learner, score, small, train
from tests.training.tasks import exported
from tiltyard import ActionSpec, BehaviorSpec, ObservationSpec, Steps
from trainers.algorithms.parts.horizon import reward_spacing


class Loan(Environment):
    """Borrowing pays 1 at the first of 12 steps, and costs 3 at the last."""

    name = "Loan?team=0"
    spec = BehaviorSpec((ObservationSpec((3,)),), ActionSpec(0, (2,)))

    def __init__(self, wage=0.0):
        super().__init__()
        self.wage, self.ids = wage, np.arange(16)

    def _steps(self, **columns):
        seen = np.c_[self.owes, np.tile([self.age == 0, self.age / 12], (16, 1))]
        return Steps.of(self.spec, self.ids, [seen], **columns)

    def reset(self):
        self.owes, self.age = np.zeros(16), 0
        return {self.name: self._steps()}

    def step(self, actions):
        if not self.age:
            self.owes = 1.0 * actions[self.name].discrete[:, 0]
        reward = self.wage + self.owes * ((self.age == 0) - 3 * (self.age == 11))
        self.age += 1
        if self.age < 12:
            return {self.name: self._steps(reward=reward)}
        endings = self._steps(reward=reward, terminated=np.ones(16, bool))
        return {self.name: Steps.concatenate([endings, self.reset()[self.name]])}


def discount_after(game, steps, max_gamma):
    tuning = {"max_gamma": max_gamma, "n_step": 8}
    signals = {"extrinsic": {"gamma": 0.5}}
    behavior = small("xqc", max_steps=steps, hyperparameters=tuning, reward_signals=signals)
    run = train({"default_settings": behavior}, game=game)
    algorithm = only_learner(run).algorithm
    gamma = float(algorithm.signals.gammas[0])
    assert algorithm.n_step.n == (8 if gamma == 0.5 else 16)
    return gamma


@pytest.mark.parametrize("max_gamma", [None, 0.999])
def test_an_early_gain_that_costs_more_later_is_refused_only_with_a_longer_horizon(max_gamma):
    assert discount_after(Loan(), 8000, max_gamma) == pytest.approx(11 / 12 if max_gamma else 0.5)
    assert (score(exported("Loan"), Loan()) > -0.3) == bool(max_gamma)


def test_steady_rewards_leave_the_discount_alone():
    assert discount_after(Loan(wage=1), 1000, 0.999) == 0.5


def test_the_spacing_runs_from_one_stretch_to_the_whole_episode():
    assert reward_spacing(np.ones(1000), 100) == 100
    assert reward_spacing(np.eye(1000)[700], 100) == 1000
    assert reward_spacing(np.zeros(1000), 100) == 0
