"""Run folders written by ML-Agents 1.1.0."""

import json
import logging
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from envs_api import TiltyardError
from tests.helpers import Noise, only_learner, random_steps, small, spec_of, train
from trainers.cli.main import tiltyard
from trainers.experience import keys
from trainers.experiments.policies import OnnxPolicy
from trainers.export.contract import implied_spec


def spec_of_model(path):
    return implied_spec(onnx.load(path))


def assert_models_agree(theirs, ours, *, their_mean_lacks_tanh=False):
    random, models = (
        np.random.default_rng(0),
        [OnnxPolicy(path, deterministic=True) for path in (theirs, ours)],
    )
    steps = random_steps(spec_of_model(theirs), range(200), random)
    memory = random.normal(size=(200, models[0].memory_size)).astype(np.float32)
    expected, actual = (model(steps, memory) for model in models)
    if their_mean_lacks_tanh and keys.CONTINUOUS in expected:
        expected[keys.CONTINUOUS] = np.tanh(expected[keys.CONTINUOUS])
    assert expected.keys() == actual.keys()
    for name, values in expected.items():
        assert len(np.unique(values)) > 1, "the comparison would say nothing"
        np.testing.assert_allclose(actual[name], values, atol=1e-4, err_msg=name)


@pytest.fixture
def theirs(corpus):
    return Path(
        shutil.copytree(
            corpus / "checkpoints/stmproduction_traffic",
            "results/traffic_1531",
            copy_function=shutil.copyfile,
        )
    )


def move_in(folder, max_steps, **start):
    for path in (folder, *folder.iterdir()):
        path.chmod(0o755)
    game = Noise(
        spec_of_model(folder / "TrafficLightBrain.onnx"), names=("TrafficLightBrain?team=0",)
    )
    changes = {
        "behaviors": {"TrafficLightBrain": {"max_steps": max_steps}},
        "environment_parameters": {"x": {"curriculum": LESSONS}},
    }
    return train(folder / "configuration.yaml", changes, game=game, checkpoint_settings=start)


LESSONS = [
    {"name": "A", "value": 0, "completion_criteria": {"behavior": "None"}},
    {"name": "B", "value": 1},
]


def test_a_real_run_resumes_with_the_same_actions_and_loses_no_file(theirs, caplog):
    caplog.set_level(logging.INFO)
    theirs.chmod(0o755)
    (theirs / "run_logs").mkdir()
    (theirs / "run_logs/training_status.json").write_text(json.dumps({"x": {"lesson_num": 1}}))
    before = {
        path.relative_to(theirs): path.read_bytes() for path in theirs.rglob("*") if path.is_file()
    }
    run = move_in(theirs, max_steps=0, resume=True)
    step = only_learner(run).step
    assert step > 1000 and run.curriculum.lesson_numbers == {"x": 1}
    assert "actor, critic, critic.heads.extrinsic. Starting fresh: optimizer." in caplog.text
    assert_models_agree(
        theirs / "mlagents_backup/TrafficLightBrain.onnx", theirs / "TrafficLightBrain.onnx"
    )
    assert only_learner(move_in(theirs, step + 2500, resume=True)).policy_version == 1
    for path, data in before.items():
        assert (
            theirs / path if path.suffix == ".pt" else theirs / "mlagents_backup" / path
        ).read_bytes() == data


def test_after_both_trainers_have_continued_a_run_neither_is_chosen_silently(theirs):
    move_in(theirs, 0, resume=True)
    latest = theirs / "TrafficLightBrain/checkpoint.pt"
    latest.write_bytes(latest.read_bytes() + b"trained on")
    with pytest.raises(TiltyardError, match="ML-Agents has trained in"):
        move_in(theirs, 0, resume=True)
    assert (theirs / "mlagents_backup_2/TrafficLightBrain.onnx").exists()


def test_a_real_run_initialises_a_new_one(theirs):
    assert only_learner(move_in(theirs, 0, run_id="new", initialize_from=theirs.name)).step == 0
    assert_models_agree(
        theirs / "TrafficLightBrain.onnx", Path("results/new/TrafficLightBrain.onnx")
    )


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("executed"),)


@pytest.mark.parametrize(
    "write",
    [
        lambda p: torch.save({"Policy": Trap()}, p),
        lambda p: p.write_text("junk"),
        lambda p: torch.save([1], p),
    ],
)
def test_a_checkpoint_that_holds_code_or_junk_is_refused_and_never_run(write):
    write(Path("model.pt"))
    with pytest.raises(TiltyardError, match="not an ML-Agents 1.1.0 checkpoint"):
        train({"behaviors": {"Noise": small(init_path="model.pt")}}, game=Noise(spec_of()))
    assert not Path("executed").exists()


def test_their_checkpoint_exports_without_a_game(theirs):
    assert tiltyard(["export", str(theirs / "TrafficLightBrain/checkpoint.pt")]) == 0
    assert_models_agree(theirs / "TrafficLightBrain.onnx", Path("checkpoint.onnx"))
