"""What each release stored, in `stored/`, must open whole for good. Never rewrite those files.

Each run there, but for those in `python/`, trained on a built-in scene. Its model is the record of
what its checkpoint means, and `optimizers.json` lists the parameters behind each optimiser's
moments, in their order.
"""

import json
import logging
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pytest
import safetensors
import torch

from envs_api.scenes import SCENES
from envs_api.specs import BehaviorSpec
from tests.helpers import ROOT, only_learner, random_steps
from tiltyard import evaluate, load_policy, model_info, train
from tiltyard.demos import read_demo
from trainers.cli.main import tiltyard
from trainers.experiments.sweeps.sweep_state import State, SweepState
from trainers.rollout.policies import OnnxPolicy, trained_policy
from trainers.runtime.run import Run
from trainers.runtime.session import run_session
from trainers.settings.loading import load_settings
from trainers.storage.migrations import RENAMED_COUNTERS, tensor_name
from trainers.storage.starting import load_checkpoint, stored_earlier

STORED = ROOT / "tests" / "stored"
RUNS = sorted(path.parent for path in STORED.glob("*/*/configuration.yaml"))
SWEEPS = sorted(path.parent for path in STORED.glob("*/*/sweep.json"))


def name(path):
    return path.relative_to(STORED).as_posix()


def test_nothing_is_missing():
    assert len(RUNS) >= 22 and len(SWEEPS) >= 2


@pytest.mark.parametrize("run", RUNS, ids=name)
def test_a_run_still_means_the_same_and_resumes_whole(run, caplog):
    (model,) = (path for path in run.glob("*.onnx") if not path.stem.endswith("-best"))
    policy, random = trained_policy(run, None, None, deterministic=True), np.random.default_rng(0)
    steps = random_steps(policy.actor.spec, range(16), random)
    memory = random.normal(size=(16, policy.memory_size)).astype(np.float32)
    for key, values in OnnxPolicy(model, deterministic=True)(steps, memory).items():
        np.testing.assert_allclose(policy(steps, memory)[key], values, atol=1e-4)

    copy = shutil.copytree(run, Path("results", run.name))
    longer = [f"behaviors.{model.stem}.max_steps=400"]
    with caplog.at_level(logging.INFO):
        caplog.clear()
        settings = load_settings(
            [copy / "configuration.yaml"], longer, {"checkpoint_settings": {"resume": True}}
        )
        learner = only_learner(run_session(settings))
    assert (
        learner.first_step >= 200
        and learner.step >= 400
        and "Starting fresh: nothing" in caplog.text
    )
    assert "no use for" not in caplog.text and "does not fit" not in caplog.text
    assert ("steps of replay" in caplog.text) == any(run.glob("*/replay*"))


@pytest.mark.parametrize("run", RUNS, ids=name)
def test_every_optimiser_moment_returns_to_its_own_parameter(run):
    start = {"resume": True, "results_dir": run.parent}
    settings = load_settings([run / "configuration.yaml"], flags={"checkpoint_settings": start})
    (scene,) = (scene for scene in SCENES.values() if scene.behavior in settings.behaviors)
    learner, _ = Run(settings, None).build_learner(scene.behavior, scene.spec, training=True)
    algorithm, stored = learner.algorithm, load_checkpoint(run / scene.behavior).part("algorithm")
    layouts = json.loads((run.parent / "optimizers.json").read_text())[run.name]
    layouts = {tensor_name(o): list(map(tensor_name, names)) for o, names in layouts.items()}
    assert {f"{o}.steps" for o in layouts} == {key for key in stored if key.endswith("r.steps")}
    for optimizer, names in layouts.items():
        # With no gradient, a step moves each weight by its own moments alone.
        parameters, steps = (
            list(map(algorithm.get_parameter, names)),
            stored[f"{optimizer}.steps"] + 1,
        )
        before = torch.nn.utils.parameters_to_vector(parameters).detach()
        algorithm.get_submodule(optimizer).learning_rate.fill_(1)
        algorithm.get_submodule(optimizer).minimise(0 * sum(p.sum() for p in parameters))
        momentum = 0.5 if "discriminator" in optimizer else 0.9
        first = momentum * stored[f"{optimizer}.first_moment"] / (1 - momentum**steps)
        second = 0.999 * stored[f"{optimizer}.second_moment"] / (1 - 0.999**steps)
        moved = before - torch.nn.utils.parameters_to_vector(parameters)
        assert moved.any()
        torch.testing.assert_close(moved, first / (second.sqrt() + 1e-8), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("sweep", SWEEPS, ids=name)
def test_an_unfinished_sweep_resumes_and_is_reported(sweep):
    before = SweepState.load(copy := shutil.copytree(sweep, Path("results", sweep.name)))
    assert any(trial.state is State.RUNNING for trial in before.trials)
    assert (
        tiltyard(["sweep", str(sweep.with_suffix(".yaml")), "--run-id", sweep.name, "--resume"])
        == 0
    )
    after = SweepState.load(copy)
    assert {trial.state for trial in after.trials} == {State.COMPLETE}
    assert after.trials[0].curves[0][0] == before.trials[0].curves[0][0]
    assert tiltyard(["report", sweep.name]) == 0


@pytest.mark.parametrize("path", sorted(STORED.glob("*/walk.*")), ids=name)
def test_a_demonstration_reads_as_it_was_written(path):
    assert tiltyard(["demo", "convert", str(path), "--out", "walk.demo"]) == 0
    recording = read_demo("walk.demo")
    assert recording.records.observations[0].tolist() == [[0, 1], [0.5, 1], [1, 1]]
    assert recording.records.reward.tolist() == [0, 1, 2] and recording.records.terminated[-1]
    assert recording.actions.continuous[:2, 0].tolist() == [0.5, -0.25]
    assert recording.actions.discrete[:2, 0].tolist() == [2, 1]


def test_a_stored_spec_keeps_what_no_stored_run_has():
    plain = {"name": "", "goal": False, "dtype": "float32"}
    sensors = [
        plain | {"shape": [2, 3, 3], "counts": True},
        plain | {"shape": [4, 5], "for_barracuda": True},
    ]
    stored = {"observations": sensors, "actions": {"continuous": 1, "branches": []}}
    board, entities = (spec := BehaviorSpec.from_json(stored)).observations
    assert not board.takes_pixels and entities.for_barracuda
    assert json.loads(json.dumps(spec.to_json())) == stored


def resume(run, steps):
    copy = shutil.copytree(STORED / run, Path("results", Path(run).name))
    (behavior,) = load_settings([copy / "configuration.yaml"]).behaviors
    longer = {"behaviors": {behavior: {"max_steps": steps}}}
    return train(copy / "configuration.yaml", longer, resume=True)


def test_a_resumed_run_keeps_its_logged_rows_and_the_best_model_that_has_no_checkpoint():
    folder, stored = resume("0.2/xqc", 400).folder, STORED / "0.2/xqc"
    before, after = ((run / "Balance/statistics.csv").read_text() for run in (stored, folder))
    assert after.startswith(before) and "\n400," in after
    assert (folder / "Balance-earlier-best.onnx").read_bytes() == (
        stored / "Balance-best.onnx"
    ).read_bytes()


@pytest.mark.parametrize("path", sorted(STORED.glob("0.[12]/*/*/*.safetensors")), ids=name)
def test_every_counter_of_format_1_comes_back(path):
    with safetensors.safe_open(path, "pt") as file:
        counters = json.loads(file.metadata()["state"])["counters"]
    start = {"resume": True, "results_dir": path.parents[2]}
    settings = load_settings(
        [path.parents[1] / "configuration.yaml"], flags={"checkpoint_settings": start}
    )
    (scene,) = (scene for scene in SCENES.values() if scene.behavior in settings.behaviors)
    learner, _ = Run(settings, None).build_learner(scene.behavior, scene.spec, training=True)
    retired = {"cooled", "paid", "terminations", "has_ended", "has_paid", "periods", "spell_ends"}
    for counter in counters.keys() - retired - {"returns_counted", "returns_summed"}:
        part, field = RENAMED_COUNTERS[counter].split(".")
        assert getattr(learner.context.states[part], field) == counters[counter]


def test_a_report_gives_a_stored_diagnosis():
    assert tiltyard(["report", str(STORED / "0.2/diagnosed-grid"), "--out", "report.html"]) == 0
    assert "0.3 makes updates far too large" in Path("report.html").read_text("utf-8")


def test_a_python_games_run_keeps_its_wrappers_and_agrees_with_its_self_contained_model():
    run, model = STORED / "0.2/python/pendulum", STORED / "0.2/python/self-contained.onnx"
    policy = load_policy(run)
    frames, info = policy.wrap(gymnasium.make("Pendulum-v1")).reset(seed=0)
    (action,) = onnxruntime.InferenceSession(model).run(["action"], {"observation": frames[None]})
    played = policy.for_env(gymnasium.make("Pendulum-v1"))(frames[-1], info)
    np.testing.assert_allclose(played, action[0], atol=1e-4)
    assert evaluate(run, episodes=1)["Pendulum-v1"]["length"] == 200
    assert resume("0.2/python/pendulum", 400).steps["Pendulum-v1"] >= 400


def test_earlier_policies_and_a_models_origin_still_read():
    run = STORED / "0.3/xqc"
    earlier = stored_earlier(run / "Balance")
    assert earlier and evaluate(earlier[0].path, "scene:balance", episodes=1)["Balance"]["length"]
    info = model_info(run / "Balance.onnx")
    assert (info["tiltyard"], info["run"], info["trainer_type"]) == ("0.3.0", "xqc", "xqc")
    assert model_info(STORED / "0.2/xqc/Balance.onnx").keys() == {"producer"}


@pytest.mark.parametrize("model", ["pendulum/Pendulum-v1.onnx", "self-contained.onnx"])
def test_a_copied_model_still_opens_its_own_game_and_plays_as_its_run(model):
    folder, flags = STORED / "0.3/python", {"episodes": 1, "deterministic": True}
    played = evaluate(shutil.copy(folder / model, "copy.onnx"), **flags)["Pendulum-v1"]
    wanted = evaluate(folder / "pendulum", **flags)["Pendulum-v1"]
    assert played["length"] == 20 and played["mean"] == pytest.approx(wanted["mean"], rel=1e-3)
