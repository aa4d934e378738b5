"""`auto` finds out whether a task needs memory."""

import gymnasium
import numpy as np
import pytest

from envs_api.environment import Environment
from tests.helpers import Match, only_learner, open_game, score, train
from tests.training.tasks import exported
from tiltyard import ActionSpec, BehaviorSpec, ObservationSpec, Steps
from trainers.rollout.memory_probe import needing_memory


def positions_only():
    env = gymnasium.make("CartPole-v1")
    space = gymnasium.spaces.Box(-5, 5, (2,))
    return gymnasium.wrappers.TransformObservation(env, lambda seen: seen[::2], space)


class Echo(Environment):
    """Repeating the cue of `delay` steps ago pays 1 in all, and random play earns 0."""

    name, length = "Echo?team=0", 24
    spec = BehaviorSpec((ObservationSpec((1,)),), ActionSpec(0, (2,)))

    def __init__(self, delay, agents=16):
        super().__init__()
        self.delay, self.agents, self.random = delay, agents, np.random.default_rng(0)

    def _steps(self, **columns):
        self.cues.append(self.random.choice([-1.0, 1.0], self.agents))
        return Steps.of(self.spec, np.arange(self.agents), [self.cues[-1][:, None]], **columns)

    def reset(self):
        self.cues = [np.zeros(self.agents)] * self.delay
        return {self.name: self._steps()}

    def step(self, actions):
        answers = 2 * actions[self.name].discrete[:, 0] - 1
        reward = answers * self.cues[-1 - self.delay] / (self.length - self.delay)
        if len(self.cues) < self.length + self.delay:
            return {self.name: self._steps(reward=reward)}
        endings = self._steps(reward=reward, terminated=np.ones(self.agents, bool))
        return {self.name: Steps.concatenate([endings, self.reset()[self.name]])}


class Everyone:
    def __getitem__(self, name):
        return ()

    def __contains__(self, name):
        return True


@pytest.mark.parametrize(
    ("game", "needs"),
    [
        (f"gym:{__name__}:positions_only", True),
        (Echo(2), True),
        ("scene:hallway", True),
        (Match(delay=2), True),
        (Match(), False),
        (Echo(0), False),
        ("gym:CartPole-v1", False),
        ("gym:Pendulum-v1", False),
        ("gym:FrozenLake-v1", False),
        ("scene:balance", False),
    ],
)
def test_only_a_task_whose_past_matters_needs_memory(game, needs):
    with open_game(game) as pool:
        assert bool(needing_memory(pool, Everyone(), 2000, 1, lambda: False)) is needs


@pytest.mark.usefixtures("show_progress")
def test_auto_adds_memory_says_so_and_learns(caplog):
    train({"default_settings": {"trainer_type": "auto", "max_steps": 20_000}}, game=Echo(1))
    assert "memory, since" in caplog.text
    assert score(exported("Echo"), Echo(1)) > 0.8


@pytest.mark.parametrize("delay", [0, 2])
def test_among_thousands_of_agents_a_few_are_followed_for_long_enough(delay):
    stated = {"trainer_type": "auto", "max_steps": 400_000, "early_stopping": {"max_minutes": 1e-4}}
    run = train({"default_settings": stated}, game=Match(delay=delay, agents=2048))
    assert bool(only_learner(run).settings.network_settings.memory) == bool(delay)


def test_a_stated_null_is_kept():
    stated = {"network_settings": {"memory": None}, "early_stopping": {"max_minutes": 0.005}}
    run = train({"default_settings": {"trainer_type": "auto", **stated}}, game=Echo(1))
    assert not only_learner(run).actor.memory_size
