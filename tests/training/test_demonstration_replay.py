"""A few demonstrations in every batch, and the cloning term that fades."""

from pathlib import Path

import numpy as np
import pytest
import torch

from envs_api.environment import Environment
from tests.helpers import DISCRETE, Match, only_learner, record_expert, score, small, spec_of, train
from tests.training.tasks import LEARNED, final_reward
from tests.training.test_more_learning import Repaid
from tests.training.variety import DEMO, collect, give, learner_for
from tiltyard import Actions, ActionSpec, BehaviorSpec, ObservationSpec, Steps, TiltyardError
from tiltyard.demos import read_demo, write_demo
from trainers.engine.step import Tensors
from trainers.experience import keys
from trainers.experience.device import CPU
from trainers.rollout.policies import OnnxPolicy
from trainers.settings.loading import load_settings

CODE = np.array([2, 0, 1, 1, 2, 0, 0, 2, 1, 0])


class Lock(Environment):
    """Ten right choices of three in a row pay 1, and a wrong one ends the episode. Each step
    costs 0.01, so that giving up at once is a local optimum.
    """

    name = "Lock?team=0"
    spec = BehaviorSpec((ObservationSpec((len(CODE) + 1,)),), ActionSpec(0, (3,)))

    def __init__(self, agents=8):
        super().__init__()
        self.place = np.zeros(agents, int)

    def _steps(self, **columns):
        seen = np.eye(len(CODE) + 1)[self.place]
        return Steps.of(self.spec, np.arange(len(seen)), [seen], **columns)

    def reset(self):
        self.place[:] = 0
        return {self.name: self._steps()}

    def step(self, actions):
        right = actions[self.name].discrete[:, 0] == CODE[self.place]
        self.place += right
        over = ~right | (opened := self.place == len(CODE))
        endings = self._steps(reward=opened - 0.01, terminated=over)[over]
        self.place[over] = 0
        return {self.name: Steps.concatenate([endings, self._steps(reward=-0.01 * ~over)])}

    def expert(self, steps):
        return Actions(np.zeros((len(steps), 0)), CODE[steps.observations[0].argmax(1), None])


def best_play():
    return score(OnnxPolicy(Path("results/ppo/Lock.onnx"), deterministic=True), Lock(), 8)


def shown(change=lambda reward: reward):
    record_expert(Lock(agents=1), "true.demo", 2)
    recording = read_demo("true.demo")
    recording.records.reward = change(recording.records.reward)
    write_demo("shown.demo", recording)
    return {"demo_path": "shown.demo"}


@pytest.mark.parametrize("in_replay", [True, False])
@pytest.mark.parametrize("trainer", ["xqc", "sac", "dqn"])
def test_replay_alone_opens_a_lock_that_exploring_does_not(trainer, in_replay):
    cloning = shown() | {"strength": 0, "in_replay": in_replay}
    tuning = {"steps_per_update": 4, "n_step": 3}
    final_reward(
        small(trainer, max_steps=2500, hyperparameters=tuning, behavioral_cloning=cloning), Lock()
    )
    assert best_play() > LEARNED if in_replay else best_play() < 0


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        (np.zeros_like, "2 of 2 episodes have no rewards"),
        (lambda reward: 100 * reward, "rewards near -1, and the game's near -0.01"),
        (np.abs, "rewards near 0.01"),
        (lambda reward: np.where(reward > 0, 50, reward), "does not pay its reward of 50"),
    ],
)
def test_rewards_that_are_not_the_games_are_named_and_play_is_still_as_good_as_the_clones(
    change, warning, caplog
):
    behavior = small("xqc", max_steps=1500, behavioral_cloning=shown(change))
    learner = only_learner(train({"default_settings": behavior}, game=Lock()))
    assert warning in caplog.text and not learner.algorithm.pacer.demonstrations.is_trusted
    assert best_play() > LEARNED


def test_what_the_game_now_punishes_is_unlearned():
    record_expert(Match(DISCRETE, agents=1), "shown.demo", 40)
    game = Repaid(lambda earned, _: -earned, DISCRETE)
    behavior = small("xqc", max_steps=5000, behavioral_cloning={"demo_path": "shown.demo"})
    assert final_reward(behavior, game) > LEARNED


@pytest.mark.slow
@pytest.mark.parametrize(("recorded", "is_matched"), [(0.6, True), (1.1, True), (1.8, False)])
def test_cloning_fades_early_once_play_matches_the_demonstrations_and_else_by_the_end(
    recorded, is_matched
):
    cloning = shown(lambda reward: np.where(reward > 0, recorded, reward))
    behavior = small("xqc", max_steps=8000, behavioral_cloning=cloning)
    learner = only_learner(train({"default_settings": behavior}, game=Lock()))
    decay = learner.context.states["cloning_regularizer"].decay
    assert decay > 1 if is_matched else decay == 0
    assert learner.algorithm.pacer.demonstrations.is_trusted
    assert learner.algorithm.cloning_regularizer.weight < 0.01 and best_play() > LEARNED


def test_the_cloning_term_is_the_error_on_demonstrated_rows_alone():
    learner = learner_for(spec_of(), small("xqc", behavioral_cloning=DEMO | {"strength": 2}))
    for trajectories in collect(learner, 40):
        give(learner, trajectories)
    guide, actor = learner.algorithm.cloning_regularizer, learner.actor
    live = learner.algorithm.replay.sample(6)
    policy = actor.policy(batch := Tensors(guide.beside(live), CPU))
    errors = [
        (policy.gaussian.mean[row].tanh() - batch[keys.CONTINUOUS][row]).square().mean()
        - sum(policy.branches[b][row, batch[keys.DISCRETE][row, b]] for b in range(2)) / 2
        for row in (6, 7)
    ]
    torch.testing.assert_close(guide.loss(actor, policy, batch), guide.weight * sum(errors) / 2)
    assert guide.weight > 0


def test_demos_is_short_for_the_setting_and_only_replay_can_replay():
    settings = load_settings([{"behaviors": {"A": {}}}], demos="shown")
    assert settings.behaviors["A"].behavioral_cloning.demo_path == "shown"
    with pytest.raises(TiltyardError, match="only xqc, sac and dqn"):
        load_settings([{"default_settings": {"behavioral_cloning": DEMO | {"in_replay": True}}}])
