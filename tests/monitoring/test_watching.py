"""Evaluation while training, loggers, seeds, and films."""

import csv
import json
import threading
from pathlib import Path

import av
import gymnasium
import numpy as np
import onnx
import pytest
import torch
from gymnasium.vector import SyncVectorEnv

import tiltyard as api
from envs_api.pool import Aggregation, LocalPool, Statistic
from tests.helpers import TILTYARD, Match, curve, events, only_learner, small, train, write_config
from tiltyard import TiltyardError
from trainers.cli.main import learn, tiltyard
from trainers.experiments.reports.standings import standings
from trainers.monitoring import best_model
from trainers.runtime.session import run_session
from trainers.settings.loading import load_settings

REWARD = "Environment/Cumulative Reward"
EVALUATED = small(max_steps=3000, evaluation={"interval": 1000, "episodes": 4})


def test_evaluation_chooses_the_best_model_and_leaves_training_as_it_was():
    plain = train({"default_settings": small(max_steps=3000)}, game="gym:CartPole-v1")
    sections = {"checkpoint_settings": {"run_id": "watched"}}
    watched = train({"default_settings": EVALUATED}, game="gym:CartPole-v1", **sections)
    weights = [only_learner(run).actor.parameters() for run in (plain, watched)]
    assert all(map(torch.equal, *weights))
    scores = curve("results/watched/CartPole-v1", "Evaluation/Mean Reward")
    facts = onnx.load("results/watched/CartPole-v1-best.onnx").metadata_props
    assert len(scores) == 3 and max(scores) > 40
    assert (facts[0].key, float(facts[0].value)) == ("tiltyard.evaluation", max(scores))


def test_evaluation_needs_a_second_copy():
    with pytest.raises(TiltyardError, match="second copy"):
        api.train({"default_settings": EVALUATED})
    only = gymnasium.make("CartPole-v1")
    for env in only, lambda: only:
        with pytest.raises(TiltyardError, match="second copy"):
            api.train({"default_settings": EVALUATED}, env=env, force=True)


def test_the_game_goes_on_while_the_best_model_is_written(monkeypatch):
    game, moved_on, export = Match(), threading.Event(), best_model.export_policy
    waits, step = [], game.step

    def slow_export(actor):
        moved_on.clear()
        waits.append(bool(waits) or moved_on.wait(20))
        return export(actor)

    game.step = lambda actions: moved_on.set() or step(actions)
    monkeypatch.setattr(best_model, "export_policy", slow_export)
    train({"default_settings": small(max_steps=4000)}, game=game)
    assert waits[0] and Path("results/ppo/Match-best.onnx").exists()


class Told(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        *results, _ = super().step(action)
        return *results, {"is_success": results[2], "deep": {"x": np.float32(3)}, "note": "hi"}


@pytest.mark.parametrize("mode", [None, "NextStep", "SameStep"])
def test_the_numbers_in_an_episodes_last_info_are_logged(mode):
    game = SyncVectorEnv([Told] * 2, autoreset_mode=mode) if mode else Told
    last = api.train({"default_settings": small(summary_freq=200)}, env=game).history[-1].statistics
    assert {k: v for k, v in last.items() if "Info/" in k} == {
        "Info/is_success": 1,
        "Info/deep/x": 3,
    }
    assert last["Policy/Approximate KL"] > 0 and last["Performance/Steps Per Second"] > 0
    assert last["Policy/Explained Variance"] < 1 and last["Policy/Clip Fraction"] < 0.5


class Chatty(LocalPool):
    def receive(self):
        for exchange in (exchanges := super().receive()):
            exchange.statistics = [Statistic('=SUM(1,"2")/../x', -1, Aggregation.AVERAGE)]
        return exchanges


def logged(*names, steps=400, **start):
    sections = {"checkpoint_settings": {"loggers": list(names), **start}}
    settings = load_settings([{"default_settings": small(max_steps=steps)}, sections])
    run_session(settings, Chatty([Match()]))


def test_the_csv_file_has_what_tensorboard_has_and_text_stays_text():
    logged("csv")
    with Path("results/ppo/Match/statistics.csv").open("a") as killed:
        killed.write("500,Lost,1,1\n600,Cut")
    logged("csv", steps=800, resume=True)
    with Path("results/ppo/Match/statistics.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    rewards = [float(row["value"]) for row in rows if row["statistic"] == REWARD]
    assert len(rewards) == 8 and rewards == pytest.approx(curve("results/ppo/Match"))
    tags = {row["statistic"] for row in rows}
    assert '\'=SUM(1,"2")/../x' in tags
    assert {tag.lstrip("'") for tag in tags} == set(events("results/ppo/Match").Tags()["scalars"])


@pytest.mark.slow
def test_weights_and_biases_offline(monkeypatch, tmp_path):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    import wandb

    logged("wandb")
    wandb.teardown()
    (record,) = Path("results/ppo/Match").rglob("*.wandb")
    assert record.read_bytes().count(REWARD.encode()) >= 4


@pytest.mark.slow
def test_mlflow_in_a_local_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    import mlflow

    logged("mlflow")
    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("tiltyard").experiment_id])
    rewards = [metric.value for metric in client.get_metric_history(run.info.run_id, REWARD)]
    assert rewards == pytest.approx(curve("results/ppo/Match"))
    assert run.data.params["trainer_type"] == "ppo" and run.info.status == "FINISHED"


def test_a_plug_in_logs_until_it_fails_and_one_of_ml_agents_is_named(tmp_path, monkeypatch, caplog):
    (folder := tmp_path / "board-1.0.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: board\nVersion: 1.0\n")
    (folder / "entry_points.txt").write_text(
        f"[tiltyard.loggers]\nboard = {__name__}:Board\n[mlagents.stats_writer]\nold = old:make\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    logged("board")
    assert json.loads(Path("results/ppo/Match/board").read_text()) == ["ppo", "Match", 200]
    assert "board failed" in caplog.text and "'old' of mlagents.stats_writer" in caplog.text
    with pytest.raises(TiltyardError, match="Did you mean 'board'"):
        logged("bored")


class Board:
    def __init__(self, run):
        self.run = run

    def write(self, step, statistics):
        assert step < 300
        (self.run.folder / "board").write_text(json.dumps([*self.run[:2], step]))


def test_seeds_train_resume_and_are_reported_together(capsys):
    write_config({"Balance": small()})
    words = ["config.yaml", "--env", "scene:balance", "--run-id", "x", "--seeds"]
    assert learn([*words, "2"]) == 0 and learn([*words, "2"]) == 1
    assert learn([*words, "3", "--resume"]) == 0 and tiltyard(["report", "x"]) == 0
    assert capsys.readouterr().out.count("resumes at step") == 2
    assert len({tuple(curve(f"results/x-seed{seed}/Balance")) for seed in (1, 2, 3)}) == 3
    assert "<td>x (3 seeds)</td><td>3</td>" in Path("report.html").read_text("utf-8")


def test_runs_are_told_apart_only_by_more_than_chance():
    def seeds(*levels):
        return [np.array([[s, s, level + s % 2 / 10] for s in range(8)]) for level in levels]

    curves = {"a": seeds(9, 10, 11), "b": seeds(8, 9, 12), "c": seeds(1, 2, 3), "d": seeds(0)}
    verdicts = {row[0]: row[-1] for row in standings(curves)}
    assert verdicts["b"] == "Cannot be told apart from a" and verdicts["c"] == "Lower than a"
    assert "one seed" in verdicts["d"]


@pytest.mark.parametrize("name", ["a.mp4", "b.MP4"])
def test_a_film_is_what_its_name_says(name):
    words = ["eval", "expert", "--env", "scene:grid", "--episodes", "1", "--video"]
    assert tiltyard([*words, name]) == 0 and tiltyard([*words, "c.avi"]) == 1
    with av.open(name) as video:
        frames = [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]
        assert video.streams.video[0].codec.name == "h264" and frames[0].std() > 10


def test_a_player_is_evaluated_again_and_again(capsys):
    write_config({"Balance": small(evaluation={"interval": 100, "episodes": 2})})
    assert learn(["config.yaml", "--env", TILTYARD, "--env-args", "scene", "balance"]) == 0
    out, err = capsys.readouterr()
    assert out.count("evaluated at step") == 4 and not err
