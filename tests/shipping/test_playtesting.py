import csv
import json
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import tiltyard as api
from envs_api.demos.pictures import as_picture
from envs_api.pool import Aggregation, LocalPool, Statistic
from tests.helpers import DISCRETE, TILTYARD, Match, Noise, play_episodes, small, spec_of
from tests.shipping.games import HANDS, JUMP, Cues, Jump, TwoCoins, Written
from tiltyard import Actions, TiltyardError
from trainers.cli.main import learn, tiltyard
from trainers.experiments.evaluation import EpisodeLog
from trainers.experiments.ladder import ratings
from trainers.experiments.requirements import Requirement
from trainers.experiments.summaries import summarise
from trainers.rollout.playing import episode_returns, play
from trainers.rollout.policy import FunctionPolicy, RandomPolicy

SCRIPTS = "tests.shipping.games"


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def trained(env, **more):
    return api.train({"default_settings": small(max_steps=200)}, env=env, seed=1, **more)


def test_it_reports_the_games_own_figures_timeouts_and_jitter():
    result = api.evaluate("random", JUMP, episodes=400, sums="coin")["Jump"]
    assert result["info"]["coin"] == 1 and result["info"]["is_success"] == pytest.approx(
        0.5, abs=0.07
    )
    assert result["timed_out"] == pytest.approx(1 - result["info"]["is_success"])
    assert result["jitter"] == pytest.approx(2 / 3, abs=0.05)  # of independent, uniform actions
    assert api.evaluate("random", JUMP, episodes=2)["Jump"]["info"]["coin"] == 0.25
    with pytest.raises(TiltyardError, match="no 'coins' to sum. Did you mean 'coin'"):
        api.evaluate("random", JUMP, episodes=1, sums="coins")


def test_unitys_statistics_go_to_the_episodes_that_end_with_them():
    class Reporting(LocalPool):
        def receive(self):
            (exchange,) = exchanges = super().receive()
            steps = exchange.steps[Match.name]
            won = [Statistic("Won", r > 0, Aggregation.AVERAGE) for r in steps.reward[steps.ends]]
            exchange.statistics = won + [Statistic("Coins", 2, Aggregation.SUM)] * steps.endings
            return exchanges

    pool = Reporting([Match(DISCRETE, delay=1, agents=8)])
    (episodes,) = play_episodes(play(pool, lambda *_: RandomPolicy(0)), 64).values()
    won = np.mean([episode.reward > 0 for episode in episodes])
    assert summarise(episodes)["info"] == pytest.approx({"Won": won, "Coins": 2}) and won


@pytest.mark.parametrize("kind", ["random", "run", "model"])
def test_a_row_of_the_table_replays_its_episode(kind):
    source = kind if kind == "random" else trained(JUMP).folder
    source = source / "Jump.onnx" if kind == "model" else source
    api.evaluate(source, JUMP, episodes=6, table="all.csv")
    table = rows("all.csv")
    assert len({row["action"] for row in table}) == len({row["seed"] for row in table}) == 6
    api.evaluate(source, JUMP, episodes=1, seed=int(table[4]["seed"]), table="one.csv")
    assert rows("one.csv") == [table[4]]


def test_a_row_replays_at_any_point_of_a_grid_in_a_scene():
    flags = {"env": "scene:balance", "seed": 3}
    api.evaluate("random", **flags, episodes=20, parameters={"gravity": [5, 15]}, table="all.csv")
    row = rows("all.csv")[-3]
    api.evaluate(
        "random", **flags, episodes=int(row["episode"]), parameters={"gravity": 15}, table="one.csv"
    )
    assert rows("one.csv")[-1] == row


def test_a_models_branches_are_drawn_independently_in_the_first_step():
    api.train({"default_settings": small(max_steps=0)}, env=TwoCoins, seed=1)
    assert (
        api.evaluate("results/ppo/TwoCoins.onnx", TwoCoins, episodes=300)["TwoCoins"]["mean"] < 0.65
    )


def test_a_requirement_must_hold_at_every_point_of_a_grid(capsys):
    words = ["eval", "random", "--env", JUMP, "--episodes", "40", "--require", "length==4"]
    assert tiltyard([*words, "--parameter", "gap=0,0.01", "--require", "is_success>=0.9"]) == 0
    capsys.readouterr()
    assert (
        tiltyard([*words, "--parameter", "gap=0,0.8", "--require", "is_success>=0.9", "--json"])
        == 3
    )
    out, err = capsys.readouterr()
    results = json.loads(out)
    assert [bool(each["unmet"]) for each in results.values()] == [False, True]
    assert results["Jump gap=0.8"]["parameters"] == {"gap": 0.8}
    assert "Jump gap=0.8: required is_success>=0.9, but it is 0." in err
    assert tiltyard([*words, "--require", "sucess>0"]) == 1
    out, err = capsys.readouterr()
    assert "mean reward" in out and "Nothing is called 'sucess'" in err and "is_success" in err


@given(
    st.text(max_size=12),
    st.sampled_from([">=", "<=", "==", ">", "<", "=", ""]),
    st.text(max_size=6) | st.floats().map(str),
)
def test_a_requirement_is_a_name_a_comparison_and_a_number_or_is_refused(name, sign, number):
    with suppress(TiltyardError):
        parsed = Requirement.parse(text := name + sign + number)
        before, _, after = text.partition(parsed.comparison)
        assert (before.strip(), float(after)) == (parsed.name, parsed.bound)


@given(
    st.sampled_from([">=", "<=", "==", ">", "<"]), st.floats(allow_nan=False, allow_infinity=False)
)
def test_any_number_can_be_required(sign, bound):
    assert Requirement.parse(f" Wins/Red team {sign} {bound}") == ("Wins/Red team", sign, bound)


def test_a_repeated_parameter_adds_to_its_values():
    words = ["eval", "random", "--env", JUMP, "--episodes=2", "--require", "is_success==1"]
    assert tiltyard([*words, "--parameter", "gap=1", "--parameter", "gap=0"]) == 3


def test_a_model_plays_under_its_runs_parameters_wherever_it_is():
    settings = {"default_settings": small(max_steps=200), "environment_parameters": {"gap": 1}}
    folder = api.train(settings, env=JUMP, seed=1).folder
    api.export(folder, "exported.onnx")
    earlier = next(folder.glob("Jump/earlier/*"))
    for source in ("exported.onnx", shutil.copy(folder / "Jump.onnx", "copied.onnx"), earlier):
        assert api.evaluate(source, JUMP, episodes=20)["Jump"]["info"]["is_success"] == 0


def test_a_game_that_draws_only_text_is_filmed():
    api.evaluate("random", Written, episodes=1, video="a.gif")
    assert Image.open("a.gif").n_frames == 4


def test_a_requirement_is_never_run():
    with pytest.raises(TiltyardError, match="Nothing is called"):
        api.evaluate("random", JUMP, episodes=1, require="open('made', 'w').write('x')>0")
    assert not Path("made").exists()


@pytest.mark.parametrize(("pick", "choose"), [("worst", min), ("best", max)])
def test_the_picked_episode_is_filmed(pick, choose):
    api.evaluate("random", JUMP, episodes=8, video="a.gif", pick=pick, table="a.csv")
    luck = choose(float(row["reward"]) for row in rows("a.csv")) - 1
    assert Image.open("a.gif").convert("L").getpixel((0, 0)) == pytest.approx(255 * luck, abs=2)


@pytest.mark.parametrize(
    "drawn",
    [
        np.full((5, 6, 3), 0.2),
        np.full((5, 6), 51),
        np.full((4, 5, 6), 51.0),
        [np.full((5, 6, 4), 51)],
        Image.new("L", (6, 5), 51),
    ],
)
def test_any_ordinary_picture_is_read(drawn):
    np.testing.assert_array_equal(as_picture(drawn), np.full((5, 6, 3), 51, np.uint8), strict=True)


def test_an_episode_that_never_ends_is_cut_off_and_counted():
    result = api.evaluate(
        "random", JUMP, env_args={"endless": True}, episodes=3, max_episode_steps=20
    )["Jump"]
    assert (result["episodes"], result["length"], result["cut_off"], result["mean"]) == (
        3,
        20,
        1,
        5,
    )


def test_agents_that_share_a_game_count_once_in_the_interval():
    records = play(LocalPool([Noise(spec_of(), agents=5)]), lambda *_: FunctionPolicy(Actions.idle))
    (log := EpisodeLog(30)).follow(records)
    summary = summarise(episodes := log.episodes["Noise"])
    games = np.reshape([episode.reward for episode in episodes], (6, 5)).mean(axis=1)
    assert summary["games"] == 6
    assert summary["ci95"] == pytest.approx(2.571 * games.std(ddof=1) / 6**0.5, rel=1e-2)


def test_a_model_that_onnxruntime_refuses_gets_a_plain_message():
    model = onnx.load(path := trained(JUMP).models["Jump"])
    next(node for node in model.graph.node if node.op_type == "Gemm").op_type = "Unheard"
    onnx.save(model, path)
    with pytest.raises(TiltyardError, match="onnxruntime cannot run .*Unheard.*Export it again"):
        api.evaluate(path, JUMP)


@pytest.mark.parametrize("out", ["replay.gif", "replay.png"])
def test_a_replay_into_a_game_is_drawn(out):
    assert (
        tiltyard(["demo", "record", "--from=random", "--out=a.demo", "--episodes=2", "--env", JUMP])
        == 0
    )
    assert tiltyard(["demo", "replay", "a.demo", "--out", out, "--env", JUMP]) == 0
    assert min(Image.open(out).size) >= 256


def test_a_replay_with_no_picture_is_refused_at_its_first_step(capsys):
    game = ["--env", f"gym:{SCRIPTS}:Cues"]
    assert tiltyard(["demo", "record", "--from=random", "--out=a.demo", *game]) == 0
    assert tiltyard(["demo", "replay", "a.demo", "--out=seen.gif", *game]) == 1
    assert "nothing to film" in capsys.readouterr().err


def test_scoring_a_few_of_many_agents_makes_records_of_those_alone():
    def records(rows):
        for record in play(LocalPool([Match(delay=9, agents=500)]), policy, rows=rows):
            made.append(record)
            yield record

    made, policy = [], lambda *_: RandomPolicy(0)
    returns, taken = episode_returns(records, bool, 5, 100)
    whole = play_episodes(play(LocalPool([Match(delay=9, agents=500)]), policy), 5)["Match"]
    assert returns == [episode.reward for episode in whole]
    assert taken == 500 * 12 and len(made) == 500 + 5 * 10


def test_a_game_that_the_caller_made_stays_open_over_a_grid():
    (game := Jump()).close = lambda: closed.append(True)
    closed = []
    assert len(api.evaluate("random", game, episodes=2, parameters={"gap": [0, 1, 2]})) == 3
    assert len(closed) <= 1


def test_training_shows_the_success_rate_of_episodes_that_do_not_explore(caplog, show_progress):
    settings = small("xqc", max_steps=1600, summary_freq=400, hyperparameters={"exploration": 1000})
    settings["hyperparameters"]["exploration_fraction"] = 1
    result = api.train({"default_settings": settings}, env=lambda: Cues(True), num_envs=4, seed=1)
    last = result.history[-2].statistics
    assert last["Info/is_success"] > 0.9 > 0.75 > last["Exploring/Info/is_success"]
    assert f"Training. Success Rate: {last['Info/is_success']:.3f}." in caplog.text
    assert tiltyard(["report", "ppo"]) == 0
    assert Path("report.html").read_text("utf-8").count(": is_success</h3>") == 1


def test_a_ladder_rates_every_pair_from_both_seats():
    players = [f"{SCRIPTS}:{name}" for name in ("rock", "by_seat", "paper")]
    rated = api.ladder(players, HANDS, episodes=10)
    assert list(rated) == players[::-1] and rated[players[1]]["rating"] == pytest.approx(
        0, abs=1e-6
    )
    assert rated[players[1]]["against"][players[0]] == {"wins": 10, "draws": 10, "losses": 0}
    assert 0 < rated[players[0]]["ci95"] < rated[players[2]]["rating"]
    with pytest.raises(TiltyardError, match="two teams"):
        api.ladder(["random", "expert"], "scene:balance", episodes=1)


def test_a_ladder_plays_a_unity_player(capsys):
    assert (
        tiltyard(
            [
                "ladder",
                "random",
                "expert",
                "--episodes=16",
                "--env",
                TILTYARD,
                "--env-args",
                "scene",
                "duel",
            ]
        )
        == 0
    )
    assert "expert: " in capsys.readouterr().out.splitlines()[-2]


def test_ratings_intervals_hold_the_truth_nineteen_times_in_twenty():
    random, truth = np.random.default_rng(0), np.array([-150.0, 30, 120])
    chances, hits = 1 / (1 + 10 ** ((truth - truth[:, None]) / 400)), []
    for _ in range(300):
        won = np.triu(random.binomial(200, chances), 1)
        elos, margins = ratings(won + np.tril(200 - won.T, -1))
        hits.append(abs(elos - truth) < margins)
    assert np.mean(hits) == pytest.approx(0.95, abs=0.025)


def test_a_model_says_where_it_came_from(capsys):
    result = trained(JUMP, run_id="mine")
    info = api.model_info(result.models["Jump"])
    assert (info["run"], info["behavior"], info["step"]) == ("mine", "Jump", result.steps["Jump"])
    assert 1 < info["score"]["mean"] < 2 and info["score"]["episodes"] >= 10
    assert api.export("mine", "again.onnx") == info
    assert api.export("mine", "own.onnx", JUMP, self_contained=True) == info
    assert tiltyard(["info", "again.onnx"]) == 0 and "run: mine\n" in capsys.readouterr().out
    for command in (tiltyard, learn):
        with pytest.raises(SystemExit):
            command(["--version"])
        assert capsys.readouterr().out == f"tiltyard {info['tiltyard']}\n"
