"""Imitation with no reward, from a demonstrator who ends episodes and from one who survives."""

from pathlib import Path

import numpy as np
import pytest
import torch

from envs_api.environment import Environment
from tests.helpers import only_learner, random_actions, record_expert, score, small, spec_of, train
from tests.training.variety import DEMO, collect, give, learner_for
from tiltyard import Actions, ActionSpec, BehaviorSpec, ObservationSpec, Steps, TiltyardError
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.device import CPU
from trainers.rollout.policies import OnnxPolicy
from trainers.settings.loading import load_settings


class Ridge(Environment):
    """A walker slips further down whichever side it is on, and the wind is from the right.

    It scores 1 for leaving on the right within 12 steps, or if it is `staying` for lasting 25.
    """

    name = "Ridge?team=0"

    def __init__(self, *, staying, discrete=False, agents=8):
        super().__init__()
        actions = ActionSpec(0, (3,)) if discrete else ActionSpec(1)
        self.spec, self.staying = BehaviorSpec((ObservationSpec((1,)),), actions), staying
        self.place, self.age = np.zeros(agents), np.zeros(agents)
        self.random = np.random.default_rng(0)

    def _steps(self, **columns):
        return Steps.of(self.spec, np.arange(len(self.age)), [self.place[:, None]], **columns)

    def reset(self):
        self.place[:] = self.age[:] = 0
        return {self.name: self._steps()}

    def step(self, actions):
        chosen = actions[self.name]
        push = np.c_[chosen.continuous, chosen.discrete - 1][:, 0]
        self.place += 0.2 * (push + self.place) + self.random.normal(-0.05, 0.02, len(push))
        self.age += 1
        fell = abs(self.place) > 1
        lasted = ~fell & (self.age == 25)
        won = lasted if self.staying else (self.place > 1) & (self.age <= 12)
        endings = self._steps(reward=won, terminated=fell, truncated=lasted)[over := fell | lasted]
        self.place[over] = self.age[over] = 0
        return {self.name: Steps.concatenate([endings, self._steps()])}

    def expert(self, steps):
        place = steps.observations[0]
        push = (-4 * place).clip(-1, 1) if self.staying else np.ones_like(place)
        actions = Actions.zeros(self.spec.actions, len(steps))
        actions.continuous[:], actions.discrete[:] = push, push.round() + 1
        return actions


@pytest.mark.parametrize(
    "staying", [pytest.param(True, marks=pytest.mark.slow), False], ids=["survives", "leaves"]
)
@pytest.mark.parametrize(("trainer", "discrete"), [("xqc", False), ("xqc", True), ("ppo", False)])
def test_the_signal_alone_imitates_two_episodes(trainer, discrete, staying):
    def game(agents=8):
        return Ridge(staying=staying, discrete=discrete, agents=agents)

    record_expert(game(agents=1), "shown", episodes=2)
    behavior = {
        "trainer_type": trainer,
        "auto": True,
        "max_steps": (2500 if trainer == "xqc" else 14_000) * (3 if staying else 1),
        "threaded": False,
        "network_settings": {"hidden_units": 32},
        "reward_signals": {"gail": {"demo_path": "shown"}},
        "behavioral_cloning": None,
    }
    learner = only_learner(train({"default_settings": behavior}, game=game()))
    assert not learner.settings.behavioral_cloning
    random = np.random.default_rng(0)
    assert score(lambda steps: random_actions(steps, random), game(), 50) < 0.3
    assert score(OnnxPolicy(Path("results/ppo/Ridge.onnx"), deterministic=True), game(), 50) > 0.9


@pytest.mark.parametrize("use_actions", [False, True])
def test_the_reward_and_the_loss_written_out(use_actions):
    gail = DEMO | {
        "reward_form": "outcome",
        "gamma": 0.9,
        "strength": 2,
        "use_actions": use_actions,
    }
    learner = learner_for(spec_of(), small("xqc", reward_signals={"gail": gail}))
    for trajectories in collect(learner, 40):
        give(learner, trajectories)
    signal, live = (
        learner.algorithm.signals.gail,
        learner.algorithm.replay.sample(64),
    )
    ours, theirs = (Tensors(batch, CPU) for batch in signal.batches(live))

    def expert_like(batch):
        seen, ended = keys.observation(0), batch[keys.TERMINATED].float()[:, None]
        inputs = [batch[keys.following(seen)], ended]
        if use_actions:
            choices = [torch.eye(n)[batch[keys.DISCRETE][:, b]] for b, n in enumerate((3, 2))]
            inputs = [batch[seen], batch[keys.CONTINUOUS], *choices, ended]
        return signal.verdict(signal.body.dense(torch.cat(inputs, dim=1))).sigmoid()[:, 0]

    loss, _ = signal.loss(ours, theirs)  # first, since it moves the spectral norms
    ended, their_ended = ours[keys.TERMINATED], theirs[keys.TERMINATED]
    assert ended.any() and their_ended.any()
    torch.testing.assert_close(signal.reward(ours), (2 * expert_like(ours) - 1) * (1 + 9 * ended))
    terms = (
        ((1 - expert_like(ours)).log(), 1 + 20 * ended),
        (expert_like(theirs).log(), 1 + 20 * their_ended),
    )
    torch.testing.assert_close(loss, -sum((term * w).sum() / w.sum() for term, w in terms))
    assert learner.algorithm.scales["gail"].scale.item() == pytest.approx(2 * 10 / 5)


def test_it_has_no_bottleneck():
    gail = DEMO | {"reward_form": "outcome", "use_vail": True}
    with pytest.raises(TiltyardError, match="use_vail does not go with"):
        load_settings([{"default_settings": {"reward_signals": {"gail": gail}}}])
