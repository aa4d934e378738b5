"""Run folders written by ML-Agents 1.1.0."""

import json
import logging
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from tests.helpers import Noise, only_learner, random_steps, small, spec_of, train
from tiltyard import ActionSpec, TiltyardError
from trainers.cli.main import tiltyard
from trainers.experience import keys
from trainers.export.contract import implied_spec
from trainers.export.policy import export_policy
from trainers.networks.actor import Actor
from trainers.rollout.policies import OnnxPolicy
from trainers.settings.loading import load_settings
from trainers.settings.network import NetworkSettings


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


def _without_its_configuration(run):
    (run / "configuration.yaml").unlink()


def _with_a_forks_settings(run):
    with (run / "configuration.yaml").open("a") as file:
        file.write("\nforked: {a: [\n")


def _killed_as_it_saved(run):
    latest = run / "TrafficLightBrain/checkpoint.pt"
    shutil.copy(latest, latest.with_name("TrafficLightBrain-70.pt"))
    latest.with_name("TrafficLightBrain-80.pt").write_bytes(latest.read_bytes()[:999])
    latest.write_bytes(b"")
    (run / "TrafficLightBrain/TrafficLightBrain-80.onnx").touch()


def _forced_over_another_run(run):
    _killed_as_it_saved(run)
    content = torch.load(run / "TrafficLightBrain/TrafficLightBrain-70.pt", weights_only=True)
    content["Policy"] = {name: -tensor for name, tensor in content["Policy"].items()}
    torch.save(content, stale := run / "TrafficLightBrain/TrafficLightBrain-900.pt")
    os.utime(stale, (1e9, 1e9))
    other = replace(spec_of_model(run / "TrafficLightBrain.onnx"), actions=ActionSpec(0, (4, 4)))
    model = export_policy(Actor(other, NetworkSettings()))
    onnx.save(model, run / "TrafficLightBrain/TrafficLightBrain-70.onnx")


@pytest.mark.parametrize(
    "damage",
    [
        _without_its_configuration,
        _with_a_forks_settings,
        _killed_as_it_saved,
        _forced_over_another_run,
    ],
)
def test_a_folder_as_it_is_really_found_is_exported(theirs, damage):
    for path in (theirs, *theirs.iterdir()):
        path.chmod(0o755)
    damage(theirs)
    assert tiltyard(["export", theirs.name, "--out", "ours.onnx"]) == 0
    assert_models_agree(theirs / "TrafficLightBrain.onnx", Path("ours.onnx"))


def test_a_behavior_that_the_source_lacks_starts_fresh(caplog):
    train({"default_settings": small()}, game=Noise(spec_of()))
    start = {"run_id": "next", "initialize_from": "ppo"}
    game = Noise(spec_of(), names=("Noise?team=0", "New?team=0"))
    caplog.set_level("INFO")
    learners = train({"default_settings": small()}, game=game, checkpoint_settings=start).behaviors
    assert caplog.text.count("Restored from") == 1 and "no checkpoint for 'New'" in caplog.text
    assert list(load_settings([Path("results/next/configuration.yaml")]).behaviors) == list(
        learners
    )


def test_the_keys_of_their_example_dqn_are_honoured_or_passed_over(caplog):
    theirs = {"exploration_final_eps": 0.3, "exploration_schedule": "linear", "gamma": 0.9}
    settings = load_settings(
        [{"default_settings": {"trainer_type": "dqn", "hyperparameters": theirs}}]
    )
    assert settings.default_settings.hyperparameters.exploration_final == 0.3
    assert caplog.text.count("is ignored") == 2
