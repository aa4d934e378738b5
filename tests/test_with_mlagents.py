"""Against the real ML-Agents 1.1.0. Set TILTYARD_MLAGENTS to its `mlagents-learn`.

Its server listens on every interface, so run these on an isolated machine or network namespace.
"""

import json
import logging
import os
import subprocess
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

from envs_api.scenes import SCENES
from envs_api.steps import as_values
from envs_api.unity import protocol
from tests.helpers import (
    CAMERA,
    DEMOS,
    ENTITIES,
    TILTYARD,
    VECTOR,
    free_port,
    only_learner,
    small,
    spec_of,
    train,
    write_config,
    write_noise_demo,
)
from tests.storage.test_mlagents_checkpoints import assert_models_agree
from tiltyard import ObservationSpec
from tiltyard.demos import read_demo
from trainers.cli.main import tiltyard
from trainers.experiments.reports.reading import read_run

LEARN = Path(os.environ.get("TILTYARD_MLAGENTS", "missing"))
pytestmark = pytest.mark.skipif(not LEARN.is_file(), reason="TILTYARD_MLAGENTS is not set")


def in_their_python(code):
    result = subprocess.run([LEARN.with_name("python"), "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


def wire_form(files):
    """Every message's fields, every enum's values and every method, by full name."""
    form = {}

    def visit(prefix, holder, messages):
        for enum in holder.enum_type:
            form[f"{prefix}.{enum.name}"] = {value.name: value.number for value in enum.value}
        for message in messages:
            name = f"{prefix}.{message.name}"
            form[name] = {
                f.number: (f.name, f.type, f.label, f.type_name, f.HasField("oneof_index"))
                for f in message.field
            }
            visit(name, message, message.nested_type)

    for file in files:
        visit(file.package, file, file.message_type)
        for service in file.service:
            form[f"{file.package}.{service.name}"] = [
                (m.name, m.input_type, m.output_type) for m in service.method
            ]
    return form


def test_their_generated_classes_agree_with_ours_on_every_message():
    serialised = in_their_python("""
import importlib, json, pkgutil, mlagents_envs.communicator_objects as package
names = [m.name for m in pkgutil.iter_modules(package.__path__) if m.name.endswith("_pb2")]
modules = [importlib.import_module(f"{package.__name__}.{name}") for name in names]
print(json.dumps([module.DESCRIPTOR.serialized_pb.hex() for module in modules]))""")
    theirs = wire_form(
        descriptor_pb2.FileDescriptorProto.FromString(bytes.fromhex(h)) for h in serialised
    )
    compiled = Path(protocol.__file__).with_name("protocol.binpb").read_bytes()
    ours = wire_form(descriptor_pb2.FileDescriptorSet.FromString(compiled).file)
    assert ours == {name: theirs[name] for name in ours}
    never_sent_or_telemetry = (
        "EngineConfigurationProto",
        "CustomResetParametersProto",
        "Initialized",
    )
    assert all(name.endswith(never_sent_or_telemetry) for name in theirs.keys() - ours.keys())


def test_their_loader_reads_what_we_write():
    sensors = (
        VECTOR,
        CAMERA,
        ENTITIES,
        ObservationSpec((2, 3, 4)),
        ObservationSpec((4, 3, 3), dtype="uint8"),
    )
    write_noise_demo("ours.demo", spec_of(*sensors), episodes=2, length=4)
    shapes, actions, observations = in_their_python("""
import json
from mlagents.trainers.demo_loader import demo_to_buffer
from mlagents.trainers.buffer import BufferKey, ObservationKeyPrefix
spec, buffer = demo_to_buffer("ours.demo", 1)
seen = [buffer[ObservationKeyPrefix.OBSERVATION, i][1].ravel().tolist() for i in range(5)]
acted = [list(buffer[key][1]) for key in (BufferKey.CONTINUOUS_ACTION, BufferKey.DISCRETE_ACTION)]
print(json.dumps([[list(s.shape) for s in spec.observation_specs], acted, seen]))""")
    ours = read_demo("ours.demo")
    assert shapes == [list(sensor.shape) for sensor in sensors]
    assert actions == [
        ours.actions.continuous[0].tolist(),
        ours.actions.discrete[0].tolist(),
    ]  # they pair one late
    for theirs, values in zip(observations, ours.records.observations, strict=True):
        assert theirs == pytest.approx(as_values(values[1]).ravel(), abs=1e-6)


SMALL = {"network_settings": {"hidden_units": 8, "normalize": True}}
SIGNALS = {
    "extrinsic": {},
    "curiosity": SMALL,
    "rnd": SMALL,
    "gail": SMALL | {"demo_path": str(DEMOS / "balance.demo"), "use_vail": True},
}
MEMORY = {"memory": {"sequence_length": 4, "memory_size": 8}}
RUNS = {
    "normalised": ("balance", small(network_settings={"normalize": True}, reward_signals=SIGNALS)),
    "lstm": ("hallway", small(network_settings=MEMORY)),
    "camera": ("grid", small(hyperparameters={"shared_critic": True})),
    "resnet with a goal": (
        "goal-grid",
        small(network_settings={"vis_encode_type": "resnet"}, max_steps=200),
    ),
    "attention": ("sorter", small(network_settings={"normalize": True})),
    "sac": ("balance", small("sac", network_settings={"normalize": True})),
    "poca": ("coop", small("poca", network_settings=MEMORY)),
}


@pytest.mark.parametrize("name", RUNS)
def test_they_train_our_player_and_we_resume_their_run_with_the_same_actions(name, caplog):
    caplog.set_level(logging.INFO)
    scene, settings = RUNS[name]
    behavior = SCENES[scene].behavior
    config = write_config({behavior: settings})
    player = ["--env", TILTYARD, "--env-args", "scene", scene]
    subprocess.run(
        [LEARN, config, "--seed", "1", "--base-port", str(free_port()), *player], check=True
    )
    assert tiltyard(["report", "ppo"]) == 0
    curves = read_run(Path("results/ppo"), "ppo").curves
    assert curves[behavior, "Environment/Cumulative Reward"][-1, 1] > 0
    assert tiltyard(["eval", "ppo", "--env", f"scene:{scene}", "--episodes", "3"]) == 0
    caplog.clear()
    learner = only_learner(
        train(
            Path("results/ppo/configuration.yaml"),
            game=f"scene:{scene}",
            env_settings={"env_args": []},
            checkpoint_settings={"resume": True},
        )
    )
    assert learner.first_step >= settings["max_steps"]
    fresh = caplog.text.split("Starting fresh: ")[1].split(".\n")[0].split(", ")
    assert (
        all(part.endswith(("optimizer", "temperatures")) for part in fresh)
        and "no use for" not in caplog.text
    )
    models = (
        Path(f"results/ppo/mlagents_backup/{behavior}.onnx"),
        Path(f"results/ppo/{behavior}.onnx"),
    )
    assert_models_agree(*models, their_mean_lacks_tanh=name == "sac")
