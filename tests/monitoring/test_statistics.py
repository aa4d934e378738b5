import json
import re

import pytest

from envs_api.pool import Aggregation, LocalPool, Statistic
from tests.helpers import (
    Noise,
    curve,
    events,
    small,
    spec_of,
    train,
)
from tests.runs import RUN, noisy, stored
from trainers.runtime.session import run_session
from trainers.settings.loading import load_settings

pytestmark = pytest.mark.usefixtures("show_progress")


def test_the_results_have_mlagents_layout_tags_and_console_line(caplog):
    run = noisy(small(checkpoint_interval=100, keep_checkpoints=3))
    assert [int(path.stem.split("-")[1]) // 100 for path in stored()] == [2, 3, 4]
    assert sorted(RUN.glob("Noise/*.onnx")) == [path.with_suffix(".onnx") for path in stored()]
    assert (RUN / "Noise.onnx").read_bytes() == stored()[-1].with_suffix(".onnx").read_bytes()
    assert load_settings([RUN / "configuration.yaml"]) == run.settings
    status = json.loads((RUN / "run_logs/training_status.json").read_text())
    assert status["metadata"]["stats_format_version"] == "0.3.0"
    assert [entry["auxillary_file_paths"] for entry in status["Noise"]["checkpoints"]] == [
        [str(p)] for p in stored()
    ]
    assert (
        json.loads((RUN / "run_logs/timers.json").read_text())["children"]["learning"]["count"] >= 2
    )

    logged = events(RUN / "Noise")
    names = [
        "Entropy",
        "Learning Rate",
        "Epsilon",
        "Beta",
        "Extrinsic Reward",
        "Extrinsic Value Estimate",
    ]
    assert {f"Policy/{name}" for name in names} | {
        "Losses/Policy Loss",
        "Losses/Value Loss",
    } <= set(logged.Tags()["scalars"])
    assert [(e.step, e.value) for e in logged.Scalars("Environment/Episode Length")] == [
        (100 * n, 7) for n in (1, 2, 3, 4)
    ]
    assert "Environment/Cumulative Reward_hist" in logged.Tags()["histograms"]
    assert logged.Tags()["tensors"] == ["Hyperparameters/text_summary", "Time/text_summary"]
    assert sum(
        curve(RUN / "Noise", tag)[-1] for tag in logged.Tags()["scalars"] if tag.startswith("Time/")
    ) == pytest.approx(1)
    assert re.search(
        r"The time went on: game \d+%, transport \d+%, acting .* For speed alone, try ", caplog.text
    )
    rates = curve(RUN / "Noise", "Policy/Learning Rate")
    assert rates[0] == pytest.approx(3e-3 * (1 - 140 / 400)) and rates[1] < rates[0]

    caplog.clear()
    train(
        {"default_settings": small()}, game="scene:balance", checkpoint_settings={"run_id": "plain"}
    )
    line = (
        r"Balance\. Step: 400\. Time Elapsed: \d+\.\d{3} s\. "
        r"Mean Reward: -?\d+\.\d{3}\. Std of Reward: \d+\.\d{3}\. Training\."
    )
    assert re.search(line, caplog.text)


def test_the_games_statistics_are_counted_once_however_many_teams_there_are():
    class Reporting(LocalPool):
        def receive(self):
            exchanges = super().receive()
            for exchange in exchanges:
                exchange.statistics = [
                    Statistic(kind.name, 1 + exchange.worker, kind) for kind in Aggregation
                ]
            return exchanges

    games = [Noise(spec_of(), names=("A?team=0", "A?team=1"), length=5) for _ in range(2)]
    run_session(load_settings([{"default_settings": small(summary_freq=80)}]), Reporting(games))
    assert [curve(RUN / "A", kind.name)[1] for kind in Aggregation] == [1.5, 1, 15, 1.5]
