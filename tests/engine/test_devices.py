"""Learning away from the CPU. A meta tensor has no values, so any wait for one raises as well."""

import copy
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from tests.experience.test_buffers import OBS
from tests.helpers import (
    CAMERA,
    DISCRETE,
    Match,
    only_behavior,
    small,
    spec_of,
    train,
)
from tests.training.variety import CASES, collect, learn_from, make_learner
from trainers.engine import cuda_graph
from trainers.engine.processor import Processor
from trainers.engine.step import Compute, Step, Tensors
from trainers.experience.agent_buffer import AgentBuffer
from trainers.experience.device import CPU
from trainers.runtime import hardware
from trainers.runtime.snapshots import Snapshots
from trainers.settings.loading import load_settings
from trainers.settings.run import TorchSettings

META, CUDA = torch.device("meta"), torch.device("cuda")


@pytest.fixture(autouse=True)
def _no_snapshots(monkeypatch):
    """They are copied to the host, which a meta tensor cannot be."""
    monkeypatch.setattr(Snapshots, "take", lambda self: None)


class OneDevice(TorchDispatchMode):
    """As strict as CUDA, which meta tensors alone are not."""

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        assert len({tensor.device for tensor in tensors if tensor.dim()}) <= 1, (
            f"{op} mixes devices"
        )
        return op(*args, **(kwargs or {}))


def update_on_meta(case, tamper=lambda algorithm: None):
    collected = collect(make_learner(case), 100)
    torch.__future__.set_swap_module_params_on_conversion(True)  # keep identities, as CUDA does
    try:
        algorithm = make_learner(case, Compute(META)).algorithm
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    tamper(algorithm)
    with OneDevice():
        for trajectories in collected:
            algorithm.observe(trajectories, step=200)
        return sum(1 for _ in algorithm.update(step=200))


@pytest.mark.parametrize("case", CASES)
def test_every_algorithm_and_signal_updates_on_another_device_without_waiting_for_it(case):
    assert update_on_meta(case) >= 3


@pytest.mark.parametrize("case", CASES)
def test_a_planted_cpu_tensor_is_caught(case):
    def plant(algorithm):
        (optimizer, *_) = (
            m for name, m in algorithm.named_children() if name.endswith("optimizer")
        )
        optimizer.second_moment = torch.zeros(optimizer.second_moment.shape)

    with pytest.raises(AssertionError, match="mixes devices"):
        update_on_meta(case, plant)


@pytest.mark.parametrize("case", ["sac", "xqc", "dqn"])
def test_a_replay_buffer_that_is_too_large_for_the_device_stays_on_the_host(case, monkeypatch):
    monkeypatch.setattr("trainers.experience.update_buffer.fits_on", lambda device, size: False)
    monkeypatch.setattr(
        OneDevice, "__torch_dispatch__", lambda _, op, __, a, k=None: op(*a, **k or {})
    )
    learners = []
    assert update_on_meta(case, learners.append) >= 3 and learners[0].replay.device == CPU


@pytest.mark.parametrize("case", CASES)
def test_a_warm_up_before_every_step_leaves_the_plain_weights(case, monkeypatch):
    plain, other = (make_learner(case, Compute(fast_path=False)) for _ in range(2))
    collected = collect(plain, 100)
    with torch.random.fork_rng(devices=[]):
        learn_from(plain, copy.deepcopy(collected))
    algorithm, call = other.algorithm, Step._call

    def rehearsed(step, batches):
        inputs = [Tensors(batch.again(batch.given), CPU) for batch in batches]
        with torch.random.fork_rng(devices=[]):
            cuda_graph.warm_up(lambda: step._function(*inputs))
        return call(step, batches)

    monkeypatch.setattr(Step, "_call", rehearsed)
    learn_from(other, collected)
    torch.testing.assert_close(algorithm.state_dict(), plain.algorithm.state_dict(), rtol=0, atol=0)


def test_a_failed_capture_leaves_the_stream_and_releases_the_generator(monkeypatch):
    cuda = mock.MagicMock()
    cuda.CUDAGraph.side_effect = broken, empty = [mock.Mock(), mock.Mock()]
    broken.capture_end.side_effect = RuntimeError("capture invalidated")
    monkeypatch.setattr(torch, "cuda", cuda)
    cuda.stream.return_value.__exit__.return_value = False
    monkeypatch.setattr(cuda_graph, "_side_stream", mock.Mock())
    monkeypatch.setattr(torch.random, "fork_rng", lambda devices: nullcontext())
    weight = torch.zeros(())
    with pytest.raises(RuntimeError, match="invalidated"):
        cuda_graph.capture(lambda: {} if broken.capture_begin.called else {"y": weight.add_(1)})
    assert not weight and empty.capture_end.called and cuda.stream.return_value.__exit__.called


def test_a_card_that_torch_cannot_use_is_named(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(hardware.subprocess, "check_output", lambda *_, **__: "GeForce X\n")
    assert "GeForce X, which torch" in hardware.device_warning(TorchSettings())
    assert hardware.device_warning(TorchSettings(device="cpu")) is None
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(hardware, "_failure_on", lambda device: "no kernel image")
    assert hardware.best_device(TorchSettings()) == CPU
    assert "no kernel image" in hardware.device_warning(TorchSettings())


def test_learning_needs_no_doubles_which_mps_lacks(monkeypatch):
    monkeypatch.setattr("trainers.runtime.learner.move", lambda network, device: network.float())
    scaled = {"network_settings": {"normalize": True}, "hyperparameters": {"normalize_returns": 1}}
    trained = only_behavior(
        train({"default_settings": small(max_steps=2500, **scaled)}, game=Match(DISCRETE))
    )
    assert trained.reporter.recent_reward > 0.8


def test_a_step_that_cannot_be_a_cuda_graph_runs_eagerly(monkeypatch, caplog):
    def refuse(function):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(cuda_graph, "capture", refuse)
    step = Step(lambda batch: {"y": torch.ones(())}, Compute(CUDA))
    assert [step(AgentBuffer({OBS: np.zeros(1)}))["y"] for _ in range(2)] == [1, 1]
    assert caplog.text.count("without the fast path") == 1


@pytest.mark.parametrize(
    ("asked", "trainer", "spec", "width", "learning", "acting"),
    [
        (None, "ppo", spec_of(), 128, "cpu", "cpu"),
        (None, "xqc", spec_of(), 128, "cuda", "cpu"),
        ("cuda", "ppo", spec_of(), 128, "cuda", "cpu"),
        ("auto", "ppo", spec_of(), 700, "cuda", "cpu"),
        (None, "ppo", spec_of(type(CAMERA)((3, 84, 84))), 128, "cuda", "cuda"),
        ("cpu", "xqc", spec_of(type(CAMERA)((3, 84, 84))), 128, "cpu", "cpu"),
    ],
)
def test_the_device_suits_the_work(asked, trainer, spec, width, learning, acting, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(hardware, "_failure_on", lambda device: None)
    behavior = small(
        trainer, network_settings={"hidden_units": width}, hyperparameters={"batch_size": 64}
    )
    settings = load_settings([{"default_settings": behavior, "torch_settings": {"device": asked}}])
    plan = hardware.plan_for(settings.torch_settings, settings.default_settings, spec)
    assert (plan.learning.device.type, plan.acting.device.type) == (learning, acting)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
@pytest.mark.parametrize("trainer", ["ppo", "sac", "xqc"])
def test_learning_in_mixed_precision(trainer, device):
    sections = {"torch_settings": {"device": device, "mixed_precision": True}}
    trained = only_behavior(
        train(
            {"default_settings": small(trainer, max_steps=2500)}, game=Match(DISCRETE), **sections
        )
    )
    learner = trained.learner
    assert learner.actor.body.mixed_precision and trained.reporter.recent_reward > 0.8


@pytest.mark.parametrize(
    ("trainer", "stated", "is_on"),
    [("auto", None, True), ("auto", False, False), ("ppo", None, False)],
)
def test_auto_allows_tf32_on_a_card_until_the_run_ends(trainer, stated, is_on, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    seen, products = set(), torch.backends.cuda.matmul

    def show(cues):
        seen.add(products.allow_tf32)
        return [cues[:, None]]

    behavior = {"trainer_type": trainer, "max_steps": 1}
    chosen = {"device": "cpu", "reduced_precision": stated}
    train({"default_settings": behavior}, game=Match(show=show), torch_settings=chosen)
    assert seen == {is_on} and not products.allow_tf32


@pytest.mark.parametrize(
    ("reduced", "rows", "has_it", "is_on"),
    [
        (True, 4096, True, True),
        (None, 4096, True, False),
        (True, 128, True, False),
        (True, 4096, False, False),
    ],
)
def test_bfloat16_is_chosen_only_where_it_is_faster(reduced, rows, has_it, is_on, monkeypatch):
    monkeypatch.setattr(hardware, "this_processor", lambda: Processor(False, has_it))
    behavior = small(hyperparameters={"batch_size": rows, "buffer_size": 8192})
    chosen = {"device": "cpu", "reduced_precision": reduced}
    settings = load_settings([{"default_settings": behavior, "torch_settings": chosen}])
    plan = hardware.plan_for(settings.torch_settings, settings.default_settings, spec_of())
    assert plan.mixed_precision is is_on
