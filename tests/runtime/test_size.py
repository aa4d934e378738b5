"""Input that is too large, and machines that are small."""

import errno
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from envs_api.files import write_atomically
from envs_api.unity import codec
from tests.helpers import Match, Noise, small, spec_of, train
from tiltyard import ActionSpec, ObservationSpec, Steps, TiltyardError
from tiltyard.demos import DemoWriter, read_demo
from trainers.algorithms.ppo import PPO
from trainers.experience import keys
from trainers.experience.collector import Collector
from trainers.experience.groups import Groups
from trainers.experience.slots import AgentSlots
from trainers.runtime import hardware, resources
from trainers.settings.loading import load_settings

MILLION = 10**6


@pytest.fixture
def container(tmp_path, monkeypatch):
    (tmp_path / "memory.max").write_text(f"{2**32}\n")
    monkeypatch.setattr(resources, "CONTROL_GROUP", tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"hyperparameters": {"buffer_size": MILLION}}, "buffer_size"),
        ({"trainer": "sac", "hyperparameters": {"buffer_size": MILLION}}, "buffer_size"),
        ({"trainer": "a2c", "hyperparameters": {"batch_size": MILLION}}, "batch_size"),
        ({"network_settings": {"hidden_units": MILLION}}, "hidden_units"),
        ({"network_settings": {"num_layers": MILLION}}, "num_layers"),
        (
            {"network_settings": {"memory": {"memory_size": MILLION, "sequence_length": 4}}},
            "memory_size",
        ),
        ({"reward_signals": {"rnd": {"network_settings": {"hidden_units": MILLION}}}}, "rnd"),
    ],
)
def test_what_cannot_fit_is_refused_by_name(changes, named, container):
    game = Noise(spec_of(ObservationSpec((3, 512, 512), dtype="uint8")), agents=1)
    with pytest.raises(TiltyardError, match=named):
        train({"default_settings": small(**changes)}, game=game)


def test_too_many_copies_and_text_multiplied_by_aliases_are_refused():
    with pytest.raises(TiltyardError, match="num_envs is 100000000"):
        train(game="scene:balance", env_settings={"num_envs": 100 * MILLION})
    Path("a.yaml").write_text(f"env_settings:\n  env_args: [&a {'x' * 10**5}{', *a' * 10**5}]")
    with pytest.raises(TiltyardError, match="expands to more"):
        load_settings([Path("a.yaml")])


def test_a_recording_that_declares_far_more_than_it_holds_is_refused(monkeypatch):
    declare = codec.encode_action_spec
    monkeypatch.setattr(
        codec,
        "encode_action_spec",
        lambda name, _, **rest: declare(name, ActionSpec(MILLION), **rest),
    )
    with DemoWriter("a.demo", "A", spec_of(actions=ActionSpec(1))) as demo:
        for _ in range(500):
            demo.step([[0] * 4], continuous=[0])
    with pytest.raises(TiltyardError, match="declares 1000000 continuous"):
        read_demo("a.demo")


def test_running_out_of_memory_saves_and_says_so(monkeypatch):
    monkeypatch.setattr(PPO, "update", lambda self, step: np.zeros(2**59, np.uint8))
    with pytest.raises(TiltyardError, match="Memory ran out"):
        train({"default_settings": small()}, game=Match())
    assert Path("results/ppo/Match.onnx").exists()


def test_a_containers_quota_and_omp_num_threads_are_honoured(container, monkeypatch):
    def threads():
        settings = load_settings(
            [{"default_settings": {"network_settings": {"hidden_units": 999}}}]
        )
        return hardware.plan_for(
            settings.torch_settings, settings.default_settings, spec_of()
        ).threads

    monkeypatch.setattr(resources.psutil, "cpu_count", lambda logical: 6)
    monkeypatch.setattr(resources.psutil.Process, "cpu_affinity", lambda _: range(5), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for quota, expected in ("max 100000", 5), ("350000 100000", 3):
        (container / "cpu.max").write_text(quota)
        assert threads() == expected
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads() == 1 and resources.memory().total <= 2**32


def test_groups_take_memory_by_their_size_and_not_by_the_number_of_agents():
    ids, spec = np.arange(10_000), spec_of()
    steps = Steps.of(spec, ids, [ids[:, None].repeat(4, 1)], group_id=1 + ids // 2)
    collector, slots = Collector(1, Groups([keys.observation(0)])), AgentSlots()
    tracemalloc.start()
    for _ in range(2):
        cut = collector.record(0 * ids, steps, slots.assign(0 * ids, ids, steps.ends), {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * len(ids)
    assert (cut.rows[keys.mates(keys.observation(0))][cut.starts, 0, 0] == ids ^ 1).all()


def test_a_full_disk_names_its_path(monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="space.*model.onnx"):
        write_atomically(Path("model.onnx"), b"")


def test_a_point_between_thousands_is_not_passed_over(caplog):
    Path("a.yaml").write_text("default_settings: {max_steps: 500.000, summary_freq: 5.0e4}")
    load_settings([Path("a.yaml")])
    assert caplog.text.count("WARNING") == 1 and "For thousands" in caplog.text
