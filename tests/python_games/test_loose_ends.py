"""Ways in which a game could be misread with no error."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from gymnasium import spaces

import tiltyard
from envs_api.adapters.agent_registry import AgentRegistry, Common
from envs_api.adapters.legacy_api import LegacyApiAdapter
from envs_api.adapters.options import SpaceOptions, parse_keywords
from envs_api.importing import import_named
from tests.helpers import small
from tiltyard import Actions, TiltyardError
from trainers.settings.loading import load_settings
from trainers.settings.python_games import read_arguments

SMALL = {"default_settings": small(max_steps=50)}


def test_one_object_is_not_taken_for_several_copies():
    game = gymnasium.make("CartPole-v1")
    with pytest.raises(TiltyardError, match="same object every time"):
        tiltyard.train(SMALL, {"env_settings": {"workers": "none"}}, env=lambda: game, num_envs=2)


def test_workers_know_an_id_that_a_script_registered_and_go_if_the_start_fails(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Here-v0", import_named("mine:Dial"))
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    each = {"env_settings": {"workers": "each"}}
    assert tiltyard.train(SMALL, each, env="gym:Here-v0").steps == {"Here-v0": 50}
    before = psutil.Process().children()
    with pytest.raises(TiltyardError, match="no key 'x'"):
        tiltyard.train(
            each, {"env_settings": {"observation_keys": ["x"]}}, env="gym:Here-v0", force=True
        )
    assert psutil.Process().children() == before


def test_text_arguments_stay_text():
    given = {"a": "007", "b": "no", "c": "3e-4", "d": ["1:30", 2], "e": 0.5}
    assert parse_keywords(read_arguments(given | {"e": np.float64(0.5)}, from_python=True)) == given
    Path("a.yaml").write_text(f"env_settings: {{env_args: {json.dumps(given)}}}")
    assert parse_keywords(load_settings([Path("a.yaml")]).env_settings.env_args) == given


def test_each_agent_acts_within_its_own_bounds():
    class Arms:
        def observation_space(self, agent):
            return spaces.Discrete(1)

        def action_space(self, agent):
            return spaces.Box(*{"arm_0": (-1, 1), "arm_1": (10, 20)}[agent])

    registry = AgentRegistry(Arms(), SpaceOptions(), (), Common())
    report = registry.report([registry.entry(agent, 0, {}) for agent in ("arm_0", "arm_1")])
    assert registry.answers({n: Actions.idle(s) for n, s in report.items()}) == {
        "arm_0": 0,
        "arm_1": 15,
    }


def test_an_old_wrapper_is_not_given_what_its_game_cannot_take():
    class Passing:
        observation_space = action_space = spaces.Discrete(2)
        step = None

        def __init__(self):
            self.env = type("Old", (), {"reset": lambda self: 1})()

        def reset(self, **keywords):
            return self.env.reset(**keywords)

    assert LegacyApiAdapter(Passing()).reset(seed=3) == (1, {})


def test_a_runs_wrappers_are_applied_exactly_once():
    wrappers = [
        {"TimeLimit": {"max_episode_steps": 5}},
        {"FrameStackObservation": {"stack_size": 2}},
    ]
    folder = tiltyard.train(
        SMALL, {"env_settings": {"wrappers": wrappers}}, env="gym:CartPole-v1"
    ).folder
    wrapped = tiltyard.load_policy(folder).wrap(gymnasium.make("CartPole-v1"))
    assert tiltyard.evaluate(folder, wrapped, episodes=3)["CartPole-v1"]["length"] == 5
