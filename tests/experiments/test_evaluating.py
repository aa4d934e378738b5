"""`tiltyard eval` and `export`, the best model, stopping early, and the Python API."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from PIL import Image

import tiltyard as api
from tests.helpers import (
    CONFIG,
    DISCRETE,
    TILTYARD,
    Match,
    curve,
    only_learner,
    open_game,
    play_episodes,
    small,
    train,
)
from tests.training.tasks import MEMORY
from tiltyard import Actions, ActionSpec, Steps, TiltyardError
from trainers.cli.main import tiltyard
from trainers.experiments import intervals, summaries
from trainers.rollout import playing
from trainers.rollout.policy import FunctionPolicy


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    results = tmp_path_factory.mktemp("results")
    balance = {
        "hyperparameters": {"batch_size": 128, "buffer_size": 128, "learning_rate": 4e-3},
        "network_settings": {"normalize": True, "hidden_units": 32},
        "early_stopping": {"target_reward": 18},
        "time_horizon": 32,
        "summary_freq": 1000,
        "checkpoint_interval": 1000,
        "keep_checkpoints": 0,
    }
    return api.train(
        CONFIG / "ppo/balance.yaml",
        {"behaviors": {"Balance": balance}},
        env="scene:balance",
        seed=1,
        results_dir=results,
    )


def evaluate(capsys, *arguments):
    capsys.readouterr()
    assert tiltyard(["eval", "--json", *map(str, arguments)]) == 0
    return json.loads(capsys.readouterr().out)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_a_run_and_its_model_score_alike_and_nothing_is_changed(trained, capsys):
    before, flags = contents(trained.folder), ["--episodes", 24, "--deterministic", "--env"]
    of_run = evaluate(capsys, trained.folder, *flags, "scene:balance")["Balance"]
    over_the_wire = [*flags, TILTYARD, "--env-args", "scene", "balance"]
    assert evaluate(capsys, trained.models["Balance"], *over_the_wire)["Balance"] == pytest.approx(
        of_run
    )
    assert of_run["mean"] > 16 and of_run["episodes"] == 24 and of_run["length"] > 160
    assert contents(trained.folder) == before and not list(Path().iterdir())
    upside_down = evaluate(
        capsys, trained.folder, "--parameter", "gravity=-9", *flags, "scene:balance"
    )
    assert upside_down["Balance"]["mean"] < 3 and upside_down["Balance"]["ci95"] > 0


class Lopsided(Match):
    """Even agents' episodes last one step and pay 0. Odd ones' last 50 and pay 1."""

    def step(self, actions):
        self.age += 1
        steps = Steps.of(self.spec, self.ids, self.show(self.cues), reward=self.ids % 2 / 50)
        endings = steps[(self.ids % 2 == 0) | (self.age % 50 == 0)]
        endings.terminated[:] = True
        return {self.name: Steps.concatenate([endings, steps])}


def test_long_episodes_are_waited_for():
    with open_game(Lopsided()) as pool:
        records = playing.play(pool, lambda *_: FunctionPolicy(Actions.idle))
        summary = summaries.summarise(play_episodes(records, 32)["Match"])
    expected = {"mean": 0.5, "ci95": 2.0395 * 0.508 / 32**0.5, "episodes": 32, "length": 25.5}
    assert {key: summary[key] for key in expected} == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("freedom", "value"), [(1, 12.706), (5, 2.571), (10, 2.228), (1000, 1.962)]
)
def test_students_t(freedom, value):
    assert intervals.student_t(freedom) == pytest.approx(value, abs=5e-3)


def test_two_models_play_each_other(capsys):
    train({"default_settings": small(max_steps=1)}, game="scene:duel")
    flags = ["--against", "ppo", "--env", "scene:duel", "--episodes", 64]
    for team in (0, 1):
        results = evaluate(capsys, "expert", "--team", team, *flags)
        ours, theirs = results[f"Duel?team={team}"], results[f"Duel?team={1 - team}"]
        assert (
            ours["wins"] == theirs["losses"] > 4 * ours["losses"]
            and ours["mean"] == -theirs["mean"]
        )
    assert tiltyard(["eval", "expert", "--against", "expert", "--env", "scene:maze"]) == 1
    assert "teams are [0]" in capsys.readouterr().err


@pytest.mark.parametrize("scene", ["grid", "maze"])
def test_a_gif_of_a_camera_or_of_a_scenes_own_picture(scene, capsys):
    flags = ["eval", "expert", "--env", f"scene:{scene}", "--episodes", "1", "--video", "a.gif"]
    assert tiltyard(flags) == 0
    with Image.open("a.gif") as gif:
        assert f"1 episodes of {gif.n_frames}.0 steps" in capsys.readouterr().out
    assert tiltyard(flags) == 1 and "exists" in capsys.readouterr().err


def test_a_group_reward_is_reported(capsys):
    assert evaluate(capsys, "expert", "--env", "scene:coop")["Coop"]["group_mean"] > 0.9


def test_mlagents_own_model_runs(corpus, capsys):
    model = next(corpus.rglob("unity_3DBall.onnx"))
    assert (
        evaluate(capsys, model, "--env", "scene:balance", "--episodes", 5)["Balance"]["episodes"]
        == 5
    )
    assert tiltyard(["eval", str(model), "--env", "scene:maze"]) == 1
    assert "does not fit" in capsys.readouterr().err


def test_any_checkpoint_exports_the_model_that_was_saved_with_it(trained, capsys):
    checkpoint = sorted((trained.folder / "Balance").glob("*.safetensors"))[0]
    assert tiltyard(["export", str(checkpoint)]) == tiltyard(["export", str(trained.folder)]) == 0
    assert (
        Path(f"{checkpoint.stem}.onnx").read_bytes() == checkpoint.with_suffix(".onnx").read_bytes()
    )
    assert Path("Balance.onnx").read_bytes() == trained.models["Balance"].read_bytes()
    for arguments, message in (
        ([str(trained.folder)], "exists"),
        (["nothing"], "There is no 'nothing'"),
        ([str(trained.folder), "--behavior", "Balanse"], "Did you mean 'Balance'"),
    ):
        assert tiltyard(["export", *arguments]) == 1 and message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rule", "reason"),
    [
        ({"target_reward": 0.5}, "has reached the target"),
        ({"patience": 1000, "min_improvement": 0.01}, "has not improved since step"),
        ({"max_minutes": 0.01}, "minutes are up"),
    ],
)
def test_stopping_early(rule, reason, caplog):
    with caplog.at_level("INFO"):
        train(
            {"default_settings": small(max_steps=10**9, early_stopping=rule)}, game=Match(DISCRETE)
        )
    assert reason in caplog.text and Path("results/ppo/Match.onnx").exists()
    rewards = curve("results/ppo/Match")
    assert "max_minutes" in rule or (
        rewards[-1] >= 0.5 and (max(rewards[:-1]) < 0.5) == ("patience" not in rule)
    )


def test_a_target_counts_only_in_the_last_lesson():
    criteria = {"behavior": "Match", "measure": "progress", "threshold": 0.5}
    lessons = [
        {"name": "A", "value": 0, "completion_criteria": criteria},
        {"name": "B", "value": 1},
    ]
    settings = {
        "default_settings": small(max_steps=4000, early_stopping={"target_reward": -9}),
        "environment_parameters": {"x": {"curriculum": lessons}},
    }
    assert 2000 < only_learner(train(settings, game=Match(DISCRETE))).step < 2300


def test_train_reports_what_it_did_and_refuses_to_overwrite(trained):
    assert trained.steps["Balance"] < 40_000 and trained.rewards["Balance"] > 1
    with pytest.raises(TiltyardError, match="exists already"):
        api.train(
            CONFIG / "ppo/balance.yaml", env="scene:balance", results_dir=trained.folder.parent
        )


@pytest.mark.parametrize("source", ["results/ppo", "results/ppo/Match.onnx"])
def test_a_loaded_policy_remembers_each_row_until_it_is_reset(source):
    behavior = small(max_steps=6000, network_settings=MEMORY)
    train({"default_settings": behavior}, game=Match(ActionSpec(0, (2,)), delay=1))
    policy = api.load_policy(source)
    policy.act([[[1], [-1], [1], [-1]]])
    policy.reset([2, 3])
    first, second, third, fourth = policy.act([np.zeros((4, 1))]).discrete[:, 0]
    assert (first, second) == (1, 0) and third == fourth
    assert policy.act([[[1]]], action_mask=[[True, False]]).discrete == 0
    with pytest.raises(TiltyardError, match="axis of agents"):
        policy.act([[1]])


def test_a_loaded_policy_plays_in_gymnasiums_own_spaces():
    result = api.train({"default_settings": small("sac")}, env="gym:Pendulum-v1", seed=1)
    env, policy = gymnasium.make("Pendulum-v1"), api.load_policy(result.folder)
    observation, info = env.reset(seed=0)
    action = policy.for_env(env)(observation, info)
    assert action in env.action_space
    np.testing.assert_allclose(action, 2 * policy.act([observation[None]]).continuous[0], atol=1e-6)
    with pytest.raises(TiltyardError, match="The environment has"):
        policy.for_env(gymnasium.make("CartPole-v1"))


def test_a_run_is_scored_under_its_own_parameters(capsys):
    train(
        {"default_settings": small(), "environment_parameters": {"gravity": 0}},
        game="scene:balance",
    )
    flags = ["--env", "scene:balance", "--episodes", 24]
    weightless = evaluate(capsys, "results/ppo/Balance.onnx", *flags)["Balance"]["mean"]
    assert (
        weightless
        > 2 * evaluate(capsys, "ppo", "--parameter", "gravity=9", *flags)["Balance"]["mean"]
    )
