"""Loggers, seeds, and films."""

import csv
import json
from pathlib import Path

import av
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv

import tiltyard as api
from envs_api.pool import Aggregation, LocalPool, Statistic
from tests.helpers import TILTYARD, Match, curve, events, free_port, small, write_config
from tests.runs import contents
from tiltyard import TiltyardError
from trainers.cli.main import learn, tiltyard
from trainers.experiments.reports.standings import standings
from trainers.runtime.session import run_session
from trainers.settings.loading import load_settings

REWARD = "Environment/Cumulative Reward"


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


class Broken(Match):
    def step(self, actions):
        raise TiltyardError("the game broke")


def logged(*names, steps=400, game=Match, **start):
    sections = {"checkpoint_settings": {"loggers": list(names), **start}}
    settings = load_settings([{"default_settings": small(max_steps=steps)}, sections])
    run_session(settings, Chatty([game()]))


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
def test_weights_and_biases_logs_offline_with_no_login_and_shows_a_failure(monkeypatch, tmp_path):
    for name, value in {
        "BASE_URL": f"http://127.0.0.1:{free_port()}",
        "ERROR_REPORTING": "false",
        "SILENT": "true",
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    for name in ("WANDB_API_KEY", "WANDB_MODE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    import wandb

    logged("wandb")
    endings, finish = [], wandb.Run.finish
    monkeypatch.setattr(wandb.Run, "finish", lambda run, **k: endings.append(k) or finish(run, **k))
    with pytest.raises(TiltyardError, match="broke"):
        logged("wandb", game=Broken, run_id="failed")
    wandb.teardown()
    assert endings == [{"exit_code": 1}]
    (record,) = Path("results/ppo/Match").rglob("*.wandb")
    assert record.read_bytes().count(REWARD.encode()) >= 4


@pytest.mark.slow
def test_mlflow_in_its_default_store_shows_a_failure(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    import mlflow

    logged("mlflow")
    client = mlflow.MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("tiltyard").experiment_id])
    rewards = [metric.value for metric in client.get_metric_history(run.info.run_id, REWARD)]
    assert rewards == pytest.approx(curve("results/ppo/Match"))
    assert run.data.params["trainer_type"] == "ppo" and run.info.status == "FINISHED"
    with pytest.raises(TiltyardError, match="broke"):
        logged("mlflow", game=Broken, force=True)
    states = {each.info.status for each in client.search_runs([run.info.experiment_id])}
    assert states == {"FINISHED", "FAILED"}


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
    assert capsys.readouterr().out.count("has finished") == 2
    assert len({tuple(curve(f"results/x-seed{seed}/Balance")) for seed in (1, 2, 3)}) == 3
    assert "<td>x (3 seeds)</td><td>3</td>" in Path("report.html").read_text("utf-8")


def test_seeds_that_have_used_their_minutes_stay_as_they_are_until_the_budget_changes():
    write_config({"Balance": small(max_steps=10**6)})
    words = ["config.yaml", "--env", "scene:balance", "--run-id", "x", "--minutes"]
    assert learn([*words, "0.002", "--seeds", "1"]) == 0
    before = contents("results/x-seed1")
    assert learn([*words, "0.002", "--seeds", "2", "--resume"]) == 0
    assert contents("results/x-seed1") == before and Path("results/x-seed2/Balance.onnx").exists()
    assert learn([*words, "0.003", "--seeds", "2", "--resume"]) == 0
    assert contents("results/x-seed1") != before


def test_forced_seeds_leave_none_of_an_earlier_experiments_and_auto_chooses_once(capsys):
    words = ["--auto", "--set=default_settings.max_steps=50", "--env", "gym:CartPole-v1"]
    assert learn([*words, "--seeds", "3"]) == 0 == learn([*words, "--run-id", "ppo-seed1-tuned"])
    assert capsys.readouterr().out.count("auto chose") == 2
    assert learn([*words, "--seeds", "1", "--seed", "2", "--force"]) == 0
    assert sorted(path.name for path in Path("results").iterdir()) == [
        "ppo-seed1-tuned",
        "ppo-seed2",
    ]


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
