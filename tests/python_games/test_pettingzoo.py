"""Turn-based games, teams, and games that are loose about how agents finish."""

import attrs
import pytest

import tiltyard
from envs_api.importing import import_named
from tests.helpers import only_learner, small, train
from tests.python_games.test_opening import exchanges, opened, rows
from tests.runtime.test_auto import chosen
from tiltyard import TiltyardError
from trainers.rollout.survey import try_game


@pytest.mark.parametrize("way", ["", "old", "unseen", "vanishes", "lingers", "echoes"])
def test_each_episode_ends_once_and_with_its_reward(way, caplog):
    played = rows(opened("pettingzoo:mine:Loose", env_args=[f"way={way}"]), 9)
    a, b = ([(reward, over) for _, reward, over, *_ in played[agent]] for agent in (0, 1))
    assert a[:10] == [(0, False), (1, False), (1, False), (1, False), (1, True)] * 2
    assert b[:6] == [(0, False), (0, False), (-1, True)] * 2
    assert ("no flag set" in caplog.text) == (way == "vanishes")


def test_copies_say_each_thing_once(caplog):
    caplog.set_level("INFO")
    exchanges(opened("pettingzoo:mine:Loose", env_args=["way=vanishes"], num_envs=3), 20)
    assert caplog.text.count("no flag set") == 1
    pytest.importorskip("pettingzoo.classic.tictactoe.tictactoe")
    exchanges(opened("pettingzoo:classic/tictactoe-v3", num_envs=3), 20)
    assert caplog.text.count("with channels last") == 1


def test_short_turn_based_contests_get_more_entropy_and_pull_and_learn_on_both_sides():
    surveys = try_game(opened("pettingzoo:mine:Nim", num_envs=4)).surveys
    (short,) = surveys.values()
    assert 1 < short.episode_steps < 8
    (at_once,) = try_game(opened("scene:duel")).surveys.values()
    others = attrs.evolve(short, episode_steps=500), at_once
    both = [chosen({"trainer_type": "ppo"}, survey) for survey in (short, others[0])]
    assert [(s.hyperparameters.beta, s.self_play.magnet) for s in both] == [
        (0.067, 0.3),
        (0.01, 0.015),
    ]
    assert chosen({}, short).self_play.together_steps
    assert not any(chosen({}, other).self_play.together_steps for other in others)


def test_the_loser_is_paid_on_the_winners_turn_and_rivals_are_teams():
    turns = exchanges(opened("pettingzoo:mine:Nim"), 9)
    names = ["player?team=0", "player?team=1"]
    assert [list(turn.steps) for turn in turns[:2]] == [[name] for name in names]
    last = next(turn.steps for turn in turns if len(turn.steps) == 2)
    assert sorted(last[name].reward[0] for name in names) == [-1, 1]
    assert all(last[name].terminated[0] for name in names)


def test_the_turn_of_an_agent_that_has_left_is_passed_on():
    class Deserted(import_named("mine:Nim")):
        def reset(self, seed=None, options=None):
            super().reset()
            self.agents = ["player_1"]  # and player_0 is still selected

        def step(self, action):
            self.agent_selection = "player_1"

    turns = exchanges(opened("pettingzoo:own", Deserted, teams=["player_0", "player_1"]), 3)
    assert [list(turn.steps) for turn in turns] == [["player?team=1"]] * 3


def test_teams_can_be_stated_and_self_play_needs_two():
    (first,) = exchanges(opened("pettingzoo:mine:Loose", teams=["b", ["a"]]), 1)
    assert sorted(first.steps) == ["a?team=1", "b?team=0"]
    for teams, cause in ([["a"], ["c"]], "'c', who does not play"), ([["a"]], "'b' is in none"):
        with pytest.raises(TiltyardError, match=cause):
            exchanges(opened("pettingzoo:mine:Loose", teams=teams), 1)
    with pytest.raises(TiltyardError, match="self_play needs an opponent"):
        train({"default_settings": small(self_play={})}, game="pettingzoo:mine:Loose")


def test_self_play_learns_a_turn_based_game():
    behavior = {
        "auto": True,
        "trainer_type": "ppo",
        "threaded": False,
        "max_steps": 12_000,
        "self_play": {"save_steps": 1000},
    }
    learner = only_learner(train({"default_settings": behavior}, game="pettingzoo:mine:Nim"))
    assert learner.snapshots.elo != 1200
    wins = [
        tiltyard.evaluate(source, "pettingzoo:mine:Nim", against="random", deterministic=True)
        for source in ("ppo", "random")
    ]
    assert [w["player?team=0"]["wins"] > 95 for w in wins] == [True, False]


def test_a_real_board_game_opens_by_name():
    pytest.importorskip("pettingzoo.classic.tictactoe.tictactoe")
    results = tiltyard.evaluate(
        "random", "pettingzoo:pettingzoo.classic.tictactoe_v3", against="random"
    )
    first, second = results["player?team=0"], results["player?team=1"]
    assert first["wins"] == second["losses"] > first["losses"] > 0
