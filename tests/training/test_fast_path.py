"""The tape against plain autograd, and our Adam against torch's."""

import copy

import numpy as np
import pytest
import torch

from tests.training.variety import CASES, collect, learn_from, make_learner
from trainers.engine import kernels, tape
from trainers.engine.adam import Adam, pack, runs
from trainers.engine.step import Compute, Step
from trainers.experience.agent_buffer import AgentBuffer


def batch(*values):
    return AgentBuffer({"x": np.array(values, np.float32)})


@pytest.mark.parametrize("case", CASES)
def test_a_taped_update_equals_plain_autograd(case, caplog):
    taped, plain = make_learner(case), make_learner(case, Compute(fast_path=False))
    collected = collect(plain)
    assert learn_from(taped, collected) == learn_from(plain, collected) > 3
    assert taped.algorithm.gradient_step.is_taped and not plain.algorithm.gradient_step.is_taped
    assert "without the fast path" not in caplog.text
    # Adam's moments record every gradient. Weights would say less, as it rescales their noise.
    ours, theirs = taped.algorithm.state_dict(), plain.algorithm.state_dict()
    moments = [name for name in ours if name.endswith("_moment")]
    assert moments
    for name in moments:
        assert (ours[name] - theirs[name]).norm() <= 2e-3 * theirs[name].norm() > 0, name
    statistics = [learner.algorithm.context.metrics.take_means() for learner in (taped, plain)]
    assert statistics[0] == pytest.approx(statistics[1], rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("case", ["ppo", "ppo-every-sensor", "sac-memory"])
def test_taped_acting_equals_plain_acting(case):
    taped, plain = (
        collect(make_learner(case, Compute(fast_path=fast)), 50) for fast in (True, False)
    )
    for ours, theirs in zip(taped, plain, strict=True):
        for key, column in theirs.rows.columns.items():
            np.testing.assert_allclose(ours.rows[key], column, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("max_norm", [None, 0.1])
def test_adam_equals_torchs(max_norm):
    ours = torch.nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    pack(ours)
    assert len(runs(ours.parameters())) == 1 < len(runs(theirs.parameters()))
    optimizer, reference = (
        Adam(ours.parameters(), 0.01, max_norm),
        torch.optim.Adam(theirs.parameters(), 0.01),
    )
    for inputs in torch.randn(20, 5, 3):
        optimizer.minimise(ours(inputs).square().mean())
        reference.zero_grad()
        theirs(inputs).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or torch.inf)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_step_that_is_not_finite_changes_nothing(poison):
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer = Adam([weight], 0.1)
    step = Step(lambda b: {"norm": optimizer.minimise((weight * b["x"]).sum())}, Compute())
    step(batch(1))
    before = copy.deepcopy((weight, optimizer.state_dict()))
    step(batch(poison))
    torch.testing.assert_close((weight, optimizer.state_dict()), before, rtol=0, atol=0)
    assert step.is_taped and optimizer.skipped == 1


def test_state_changes_once_a_call_and_scratch_space_is_cleared():
    total = torch.zeros(())

    def accumulate(inputs):
        scratch = torch.zeros(2)
        scratch += inputs["x"] * torch.tensor([1.0, 2.0]).add_(1)
        return {"total": total.add_(scratch.sum()).clone()}

    step = Step(accumulate, Compute())
    assert [step(batch(1, n))["total"].item() for n in (1, 2, 3)] == [5, 13, 24]
    assert step.is_taped


@pytest.mark.parametrize("function", [lambda x: x * x.sum().item(), lambda x: x[x > 1] * x.sum()])
def test_what_depends_on_the_data_is_not_taped(function):
    step = Step(lambda inputs: {"y": function(inputs["x"])}, Compute())
    assert [step(batch(n))["y"].item() for n in (2, 3)] == [4, 9] and not step.is_taped


def test_large_steps_are_not_taped(monkeypatch):
    monkeypatch.setattr(tape, "MAX_BYTES", 4)
    step = Step(lambda inputs: {"y": inputs["x"] + 1}, Compute())
    assert step(batch(1, 2))["y"].tolist() == [2, 3] and not step.is_taped


def test_a_tape_that_disagrees_is_thrown_away(monkeypatch, caplog):
    monkeypatch.setitem(kernels._UFUNCS, "add", np.subtract)
    step = Step(lambda inputs: {"y": inputs["x"] + 1}, Compute())
    assert step(batch(1))["y"].item() == 2 and "without the fast path" in caplog.text
