"""Turn-based games and vector environments, in the forms that other packages give them."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from pettingzoo import AECEnv

import tiltyard
import tiltyard.demos
from envs_api.adapters.sensors import Sensor
from envs_api.specs import ImageLayout, ObservationSpec
from tests.helpers import only_learner, small, train
from tiltyard import TiltyardError


class Bet(AECEnv):
    """The first player folds and pays 1, or bets. The second then calls, and pays 3."""

    possible_agents = ("player_0", "player_1")

    def __init__(self, ante=0, clears=False):
        self.ante, self.clears = ante, clears

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Box(0, 2, (1,)), action_mask=spaces.MultiBinary(2))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def observe(self, agent):
        mask = np.full(2, not self.terminations[agent], np.int8)
        return {"observation": np.float32([self.moves]), "action_mask": mask}

    def reset(self, seed=None, options=None):
        self.agents, self.moves, self.agent_selection = list(self.possible_agents), 0, "player_0"
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos, self._cumulative_rewards = {}, dict.fromkeys(self.agents, 0)

    def step(self, action):
        self._cumulative_rewards[self.agent_selection] = 0
        self.moves, self.agent_selection = self.moves + 1, "player_1"
        won = 3 if self.moves == 2 else -1 if action == 0 else 0
        self.terminations = dict.fromkeys(self.agents, bool(won))
        self.rewards = {"player_0": won, "player_1": -won + self.ante * (self.moves == 1)}
        self._accumulate_rewards()
        if self.clears:
            self._clear_rewards()


def fold(observations):
    return [0]


def bet(observations):
    return [1]


@pytest.mark.parametrize("clears", [False, True])
@pytest.mark.parametrize("script", ["fold", "bet"])
def test_every_reward_reaches_its_player(script, clears, caplog):
    arguments = {"ante": 10, "clears": clears}
    results = tiltyard.evaluate(f"{__name__}:{script}", Bet, env_args=arguments, episodes=6)
    assert results["player"]["mean"] == 5 and "masks every" not in caplog.text


def test_a_hand_that_ends_early_does_not_hide_the_teams_and_the_model_can_be_self_contained():
    game = f"pettingzoo:{__name__}:Bet"
    run = train({"default_settings": {"auto": True, "max_steps": 100}}, game=game)
    assert only_learner(run).settings.self_play
    tiltyard.export_self_contained("results/ppo", "alone.onnx", game)
    alone, whole = (
        tiltyard.evaluate(s, game, episodes=4, deterministic=True) for s in ("alone.onnx", "ppo")
    )
    assert alone == whole


@pytest.mark.parametrize(
    ("shape", "read"),
    [
        ((8, 8, 111), (111, 8, 8)),
        ((20, 9, 9), (20, 9, 9)),
        ((6, 7, 2), (2, 6, 7)),
        ((3, 3, 3), (3, 3, 3)),
    ],
)
def test_two_equal_axes_are_a_boards_sides_unless_a_policy_was_trained_otherwise(shape, read):
    assert Sensor((), spaces.Box(0, 1, shape), ImageLayout.AUTO).spec.shape == read
    trained = ObservationSpec(shape)
    assert Sensor((), spaces.Box(0, 1, shape), ImageLayout.AUTO, trained).spec.shape == shape


class Counters(VectorEnv):
    """Two games that count to 5, and pay `wage` for each step."""

    num_envs = 2
    single_observation_space, single_action_space = spaces.Box(0, 5, (1,)), spaces.Discrete(2)
    observation_space = spaces.Box(0, 5, (2, 1))

    def __init__(self, resets, stated=None, final=None, wage=1):
        self.resets, self.final, self.wage = resets, final, wage
        self.metadata = {"autoreset_mode": stated} if stated else {}

    def look(self):
        return np.full((2, 1), self.age, np.float32)

    def reset(self, *, seed=None, options=None):
        self.age = 0
        return self.look(), {}

    def step(self, actions):
        self.age = (self.age + 1) % 6 if self.resets == "next" else self.age + 1
        over, wage = self.age >= 5, self.wage * bool(self.age)
        info = {self.final: self.look()} if over and self.final else {}
        self.age *= not (over and self.resets == "at once")
        return self.look(), np.full(2, wage), np.full(2, over), np.zeros(2, bool), info


class Baselines:
    """The same, with Stable-Baselines3's API."""

    num_envs, step_async = 2, None
    observation_space, action_space = Counters.single_observation_space, spaces.Discrete(2)

    def __init__(self):
        self.inner = Counters("at once", final="last")

    def reset(self):
        return self.inner.reset()[0]

    def step(self, actions):
        seen, rewards, over, _, info = self.inner.step(actions)
        ending = (
            {"terminal_observation": info["last"][0], "TimeLimit.truncated": True} if info else {}
        )
        return seen, rewards, over, [ending] * 2


class Pooled(Counters):
    """The same, with EnvPool's."""

    single_observation_space = single_action_space = send = recv = None
    observation_space, action_space = Baselines.observation_space, Baselines.action_space
    spec = object()


@pytest.mark.parametrize(
    "make",
    [
        lambda: Counters("next"),
        lambda: Counters("at once", final="final_observation"),
        lambda: Counters("at once", AutoresetMode.NEXT_STEP, "final_obs"),
        Baselines,
        lambda: Pooled("next"),
    ],
)
def test_a_vectors_episodes_are_whole_however_it_resets(make):
    (result,) = tiltyard.evaluate("random", make, episodes=30).values()
    assert (result["mean"], result["length"]) == (5, 5)
    assert list(
        tiltyard.train({"default_settings": small(max_steps=40)}, env=make).rewards.values()
    ) == [5]


@pytest.mark.parametrize(
    "arguments",
    [("at once",), ("at once", None, None, 0), ("never",), ("next", AutoresetMode.SAME_STEP)],
    ids=str,
)
def test_a_vector_that_resets_otherwise_than_it_seems_is_refused(arguments):
    with pytest.raises(TiltyardError, match="autoreset_mode"):
        tiltyard.evaluate("random", lambda: Counters(*arguments), episodes=30)


class Crowd(gymnasium.Env):
    observation_space = spaces.Box(0, 1, (1,))

    def __init__(self, choices=2):
        self.action_space = spaces.Discrete(choices)

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), [1.0, 2.0], [False, False], [False, False], {}


def test_a_gymnasium_game_with_several_agents_is_told_of_pettingzoo():
    with pytest.raises(TiltyardError, match="PettingZoo"):
        tiltyard.evaluate("random", Crowd)


def test_the_limit_on_actions_holds_for_python_games_and_for_writing():
    with pytest.raises(TiltyardError, match="1,048,576"):
        tiltyard.evaluate("random", Crowd, env_args={"choices": 2**20 + 1})
    spec = tiltyard.BehaviorSpec((ObservationSpec((1,)),), tiltyard.ActionSpec(2**20 + 1))
    with pytest.raises(TiltyardError, match="1,048,576"):
        tiltyard.demos.DemoWriter("big.demo", "Big", spec)
    assert not Path("big.demo").exists()
