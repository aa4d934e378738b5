"""Offline clones of demonstrators who lag, and who do different things in the same place."""

from pathlib import Path

import numpy as np
import pytest
import torch

from tests.helpers import (
    Match,
    Noise,
    curve,
    only_learner,
    record_expert,
    score,
    small,
    spec_of,
    train,
)
from tests.training.tasks import LEARNED, exported
from tiltyard import Actions, ActionSpec, Steps, TiltyardError
from trainers.rollout.policies import OnnxPolicy, trained_policy

SHOWN = {"behavioral_cloning": {"demo_path": "shown"}}
AUTO = {"trainer_type": "bc", "auto": True} | SHOWN


class Fork(Match):
    """Hard left and hard right both pay 1, with the second action as the cue says."""

    def __init__(self):
        super().__init__(ActionSpec(2))

    def step(self, actions):
        steer, answer = actions[self.name].continuous.T
        paid = (abs(steer) > 0.6) * (answer * self.cues > 0.4)
        report = super().step(actions)
        report[self.name].reward[: len(paid)] = paid
        return report

    def expert(self, steps):
        actions = super().expert(steps)
        actions.continuous[:, 0] = self.random.choice([-1, 1], len(steps))
        return actions


def clone(behavior, **sections):
    sections.setdefault("checkpoint_settings", {"force": True})
    return only_learner(train({"default_settings": behavior}, **sections))


def likeliest():
    return OnnxPolicy(Path("results/ppo/Match.onnx"), deterministic=True)


def test_modes_keep_left_or_right_from_becoming_straight_on():
    record_expert(Fork(), "shown", episodes=128)
    clone(AUTO | {"max_steps": 40_000, "network_settings": {"action_modes": 1}})
    assert score(likeliest(), Fork()) < 0.1
    clone(AUTO | {"max_steps": 40_000})
    assert score(likeliest(), Fork()) == 1 and score(exported("Match"), Fork()) > 0.95

    (steps,) = Fork().reset().values()
    many, memory = Steps.concatenate([steps] * 20), np.zeros((640, 0))
    own = trained_policy(Path("results/ppo"), None, None, deterministic=True)
    np.testing.assert_allclose(
        own(steps, memory[:32])["continuous"], likeliest()(steps, memory)["continuous"], atol=1e-5
    )
    for sampling in (
        exported("Match"),
        trained_policy(Path("results/ppo"), None, None, deterministic=False),
    ):
        for cue in -1, 1:
            steering = sampling(many, memory)["continuous"][many.observations[0][:, 0] == cue, 0]
            assert 0.25 < np.mean(steering > 0) < 0.75


@pytest.mark.parametrize("trainer", ["ppo", "sac", "xqc"])
def test_a_clone_with_modes_is_fine_tuned_without_being_told_of_them(trainer):
    record_expert(Fork(), "shown", episodes=128)
    network = {"action_modes": 3}
    clone(
        small("bc", max_steps=12_000, network_settings=network, **SHOWN),
        checkpoint_settings={"run_id": "clone"},
    )
    gentle = small(trainer, hyperparameters={"learning_rate": 1e-4})
    tuned = clone(gentle, game=Fork(), checkpoint_settings={"initialize_from": "clone"})
    assert tuned.settings.network_settings.action_modes == 3
    assert score(likeliest(), Fork()) == 1


class Lagging(Noise):
    """Its demonstrator names the sign of an observation, and a third of the time is late."""

    def __init__(self):
        super().__init__(spec_of(actions=ActionSpec(0, (2,))), agents=1, length=50)
        self.last = np.zeros((1, 1), int)

    def expert(self, steps):
        if self.random.random() > 1 / 3:
            self.last = (steps.observations[0][:, :1] > 0).astype(int)
        return Actions(np.zeros((1, 0)), self.last)


@pytest.mark.parametrize("hesitation", [True, False])
def test_a_clone_learns_the_choice_and_not_the_lag(hesitation):
    record_expert(Lagging(), "shown", episodes=12)
    tuning = {"hesitation": hesitation, "validation_fraction": 0, "learning_rate": 0.02}
    clone(
        small(
            "bc",
            max_steps=20_000,
            hyperparameters=tuning,
            network_settings={"hidden_units": 4},
            **SHOWN,
        )
    )
    (steps,) = Noise(Lagging().spec, agents=2000, seed=1).reset().values()
    steps.action_mask[:] = True
    chosen = exported("Noise")(steps, np.zeros((2000, 0)))["discrete"][:, 0]
    right = np.mean(chosen == (steps.observations[0][:, 0] > 0))
    assert right > 0.93 if hesitation else right < 0.85
    if hesitation:
        assert curve("results/ppo/Noise", "Policy/Hesitation")[-1] == pytest.approx(1 / 3, abs=0.06)


def test_weight_decay_is_adamws():
    record_expert(Match(), "shown", episodes=8)
    cloning = clone(
        small("bc", max_steps=1, hyperparameters={"weight_decay": 2}, **SHOWN)
    ).algorithm
    before = [parameter.clone() for parameter in cloning.live.parameters()]
    cloning.optimizer.learning_rate.fill_(0.1)
    cloning.optimizer.shrink(2)
    torch.testing.assert_close(list(cloning.live.parameters()), [0.8 * p for p in before])


class Contrary(Match):
    """Pays for the opposite of what was demonstrated, so a clone earns less as it learns."""

    def step(self, actions):
        (report := super().step(actions))[self.name].reward *= -1
        return report


def test_given_a_game_the_weights_that_played_best_are_kept():
    record_expert(Match(), "shown", episodes=40)
    slow = AUTO | {"max_steps": 16_000, "hyperparameters": {"learning_rate": 1e-4}}
    for start in ({}, {"resume": True}):
        newest = clone(slow, game=Contrary(), checkpoint_settings=start).policy
        shipped = OnnxPolicy(Path("results/ppo/Match.onnx"), deterministic=False)
        assert score(shipped, Contrary()) > score(newest, Contrary()) + 0.2
        slow["max_steps"] += 4000


def test_an_evaluation_ends_though_no_episode_does_and_another_game_is_refused():
    record_expert(Match(), "shown", episodes=40)
    endless = Noise(Match().spec, names=[Match.name], length=10**9)
    assert clone(AUTO | {"max_steps": 8000}, game=endless).step >= 8000
    assert score(likeliest(), Match()) > LEARNED
    with pytest.raises(TiltyardError, match="demonstrations of Match have"):
        clone(AUTO | {"max_steps": 100}, game=Noise(spec_of(), names=[Match.name]))
