"""An update ends once it has moved the policy too far."""

import pytest

from tests.helpers import DISCRETE, Match, curve, small, train
from tests.training.tasks import LEARNED, final_reward


def trained(trainer, max_kl):
    tuning = {"learning_rate": 0.01, "num_epoch": 30, "epsilon": 10, "max_kl": max_kl}
    behavior = small(trainer, max_steps=600, threaded=False, hyperparameters=tuning)
    train({"default_settings": behavior}, game=Match(DISCRETE), checkpoint_settings={"force": True})
    return curve("results/ppo/Match", "Policy/Approximate KL")


@pytest.mark.parametrize("trainer", ["ppo", "poca", "appo"])
def test_it_holds_back_only_the_updates_that_exceed_it(trainer):
    free = trained(trainer, None)
    assert max(trained(trainer, 0.02)) < 0.05 and max(free) > 0.5
    assert trained(trainer, 1e12) == free


def test_it_still_learns():
    behavior = small(max_steps=4000, hyperparameters={"max_kl": 0.005})
    assert final_reward(behavior, Match(DISCRETE)) > LEARNED
