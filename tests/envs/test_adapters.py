from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from envs_api.adapters.copies import InProcess
from envs_api.adapters.from_gymnasium import GymnasiumEnvironment
from envs_api.adapters.from_pettingzoo import PettingZooEnvironment
from envs_api.adapters.spaces import Entry, SpaceAdapter
from envs_api.adapters.workers import InWorkers
from envs_api.parameters import Distribution, Sampler
from envs_api.specs import ImageLayout
from tests.helpers import ROOT, only_learner, open_game, random_actions, score, small, train
from tests.python_games.test_opening import opened, rows
from tiltyard import Actions, ActionSpec, TiltyardError

UNIT = spaces.Box(-1, 1, (1,))
NESTED = spaces.Dict(
    move=spaces.Box(np.float32([0, -4]), np.float32([10, 4])),
    rest=spaces.Tuple(
        [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([2, 4]), spaces.MultiBinary(2)]
    ),
)


def test_nested_actions_reach_their_bounds_and_stay_in_their_space():
    adapter = SpaceAdapter(UNIT, NESTED, ImageLayout.AUTO)
    assert adapter.spec.actions == ActionSpec(2, (3, 2, 4, 2, 2))
    (action,) = adapter.actions(Actions(np.float32([[1, -0.5]]), np.array([[0, 1, 3, 0, 1]])))
    np.testing.assert_equal(action, {"move": [10, -2], "rest": (-1, [1, 3], [0, 1])})
    assert NESTED.contains(action)


def test_nested_observations_become_a_sensor_each():
    picture = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    space = spaces.Dict(
        a=NESTED, camera=spaces.Box(0, 255, (4, 5, 3), np.uint8), action_mask=spaces.MultiBinary(2)
    )
    observation = {
        "a": {"move": [1, 2], "rest": (0, np.array([1, 3]), [1, 0])},
        "camera": picture,
        "action_mask": [0, 1],
    }
    steps = SpaceAdapter(space, spaces.Discrete(2), ImageLayout.AUTO).steps(
        [Entry(0, observation, {})]
    )
    *vectors, camera = (sensor[0] for sensor in steps.observations)
    assert [v.tolist() for v in vectors] == [[1, 2], [0, 1, 0], [0, 1, 0, 0, 0, 1], [1, 0]]
    assert camera.dtype == np.uint8 and (camera == picture.transpose(2, 0, 1)).all()
    assert steps.action_mask.tolist() == [[False, True]]


class Counter(gymnasium.Env):
    """Writes every observation into one array, as some real environments do."""

    observation_space, action_space, speed = spaces.Box(0, 99, (1,)), UNIT, 1

    def __init__(self):
        self.count = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        self.count[:], self.options = 0, dict(options or {})
        return self.count, {}

    def step(self, action):
        self.count += self.speed
        return self.count, 1.0, False, self.count[0] >= 2, {}


def test_truncation_reports_the_true_final_observation_and_parameters_arrive():
    game = GymnasiumEnvironment("Counter", InProcess([counter := Counter()]))
    game.parameters.update(
        {name: Sampler(Distribution.CONSTANT, (5.0,)) for name in ("speed", "wind")}
    )
    ((name, steps),) = game.reset().items()
    steps = game.step({name: Actions.idle(steps)})[name]
    assert (steps.observations[0].tolist(), steps.truncated.tolist()) == ([[5], [0]], [True, False])
    assert type(counter.speed) is int
    assert counter.options == {"wind": 5}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["gym:CartPol-v1"], "CartPole"),
        (["gym:no_such_module:X-v0"], "no_such_module"),
        (["gym:CartPole-v1", "--fast"], "name=value"),
        (["pettingzoo:json"], "parallel_env"),
    ],
)
def test_mistakes_are_named(arguments, cause):
    with pytest.raises(TiltyardError, match=cause):
        open_game(*arguments)


@pytest.mark.parametrize(
    "name", ["CartPole-v1", "Blackjack-v1", "tests.runtime.faulty_games:Faulty-v0"]
)
def test_worker_processes_play_the_same_episodes(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    played = []
    for workers in ("none", "each"):
        pool, random = opened(f"gym:{name}", num_envs=2, workers=workers), np.random.default_rng(0)
        pool.set_parameters({"length": Sampler(Distribution.UNIFORM, (0.2, 2), is_required=False)})
        played.append(rows(pool, 80, partial(random_actions, random=random)))
    assert played[0] == played[1]


def test_slow_environments_get_worker_processes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    for fault, kind in ("slow", InWorkers), (None, InProcess):
        game = "gym:tests.runtime.faulty_games:Faulty-v0"
        with opened(game, num_envs=2, env_args={"fault": fault}) as pool:
            assert isinstance(pool.environments[0]._copies, kind)


def test_an_unsupported_space_is_named():
    with pytest.raises(TiltyardError, match="Text.*not supported"):
        SpaceAdapter(spaces.Text(3), UNIT, ImageLayout.AUTO)


class Parrots:
    """A PettingZoo game: each is paid for repeating what it hears, and one leaves early."""

    random = np.random.default_rng(0)
    unwrapped = None

    def observation_space(self, agent):
        return spaces.Discrete(3)

    def action_space(self, agent):
        return spaces.Discrete(3 if agent.startswith("red") else 4)

    def reset(self, seed=None, options=None):
        self.agents, self.clock = ["red_0", "red_1", "blue_0"], 0
        self.heard = {agent: self.random.integers(3) for agent in self.agents}
        return self.heard, {}

    def step(self, actions):
        assert sorted(actions) == sorted(self.agents)
        self.clock += 1
        rewards = {agent: float(action == self.heard[agent]) for agent, action in actions.items()}
        self.heard = {agent: self.random.integers(3) for agent in self.agents}
        gone = {agent: agent == "red_1" for agent in self.agents}
        self.agents = [agent for agent in self.agents if not gone[agent] and self.clock < 2]
        return self.heard, rewards, gone, dict.fromkeys(gone, self.clock == 2), {}

    def close(self):
        pass


def test_each_pettingzoo_behavior_learns():
    behaviors = {"red": small(max_steps=4000), "blue": small("poca", max_steps=3000)}
    run = train({"behaviors": behaviors}, game=PettingZooEnvironment(Parrots()))
    assert run.behaviors["red"].reporter.recent_reward > 1.3  # of 1.5; random play earns 0.5
    assert run.behaviors["blue"].reporter.recent_reward > 1.7  # of 2; random play earns 0.5


def test_a_real_pettingzoo_game_opens_by_name():
    pytest.importorskip("mpe2")
    settings = {"default_settings": small("poca")}
    learner = only_learner(
        train(settings, game="pettingzoo:mpe2.simple_v3", env_settings={"num_envs": 2})
    )
    assert learner.name == "agent" and learner.policy_version >= 2
    random = np.random.default_rng(0)
    assert score(lambda steps: random_actions(steps, random), "pettingzoo:mpe2.simple_v3", 6) < 0
