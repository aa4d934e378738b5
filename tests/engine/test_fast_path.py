"""The tape against plain autograd, and our Adam against torch's."""

import copy
import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from tests.helpers import ROOT, small, write_config
from tests.training.variety import CASES, collect, give, make_learner
from trainers.engine import kernels, tape
from trainers.engine.adam import Adam, flat_views, pack
from trainers.engine.recording import phase
from trainers.engine.step import Compute, Step
from trainers.experience.agent_buffer import AgentBuffer


def taped(function):
    function.recordable = True
    return Step(function, Compute())


def batch(*values):
    return AgentBuffer({"x": np.array(values, np.float32)})


def update_side_by_side(fast, plain):
    """Each gradient step starts from the same weights, or rounding would grow from one to the next
    until it tipped a sampled choice. Returns how many there were.
    """

    def weights(learner):
        return torch.nn.utils.parameters_to_vector(learner.algorithm.parameters()).detach()

    ours, theirs = (learner.algorithm.update(learner.step) for learner in (fast, plain))
    for step in itertools.count():
        before, ended = weights(plain), []
        for update in (ours, theirs):
            torch.manual_seed(step)
            ended.append(next(update, "ended"))
        assert ended[0] == ended[1]
        moved = (weights(plain) - before).abs().sum()
        assert (weights(fast) - weights(plain)).abs().sum() <= 0.05 * moved
        if ended[0]:
            return step
        for own, other in zip(
            fast.algorithm.parameters(), plain.algorithm.parameters(), strict=True
        ):
            own.detach().copy_(other.detach())


@pytest.mark.parametrize("case", CASES)
def test_a_taped_update_equals_plain_autograd(case, caplog):
    fast, plain = make_learner(case), make_learner(case, Compute(fast_path=False))
    for trajectories in collect(plain):
        give(fast, trajectories)
        give(plain, trajectories)
    assert update_side_by_side(fast, plain) > 3
    assert fast.algorithm.gradient_step.is_taped and not plain.algorithm.gradient_step.is_taped
    assert "without the fast path" not in caplog.text
    # Adam's moments record every gradient. Weights would say less, as it rescales their noise.
    ours, theirs = fast.algorithm.state_dict(), plain.algorithm.state_dict()
    moments = [name for name in ours if name.endswith("_moment")]
    assert moments
    for name in moments:
        assert (ours[name] - theirs[name]).norm() <= 2e-3 * theirs[name].norm() > 0, name
    statistics = [learner.algorithm.context.metrics.take_means() for learner in (fast, plain)]
    assert statistics[0] == pytest.approx(statistics[1], rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("case", ["ppo", "ppo-every-sensor", "sac-memory"])
def test_taped_acting_equals_plain_acting(case):
    replayed, plain = (
        collect(make_learner(case, Compute(fast_path=fast)), 50) for fast in (True, False)
    )
    for ours, theirs in zip(replayed, plain, strict=True):
        for key, column in theirs.rows.columns.items():
            np.testing.assert_allclose(ours.rows[key], column, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("kind", ["eager", "recording"])
@pytest.mark.parametrize("max_norm", [None, 0.1])
def test_adam_equals_torchs(max_norm, kind):
    ours = torch.nn.Linear(3, 2)
    theirs = copy.deepcopy(ours)
    pack(ours)
    assert len(flat_views(ours.parameters())) == 1 < len(flat_views(theirs.parameters()))
    optimizer, reference = (
        Adam(ours.parameters(), 0.01, max_norm),
        torch.optim.Adam(theirs.parameters(), 0.01),
    )
    for inputs in torch.randn(20, 5, 3):
        with phase(kind):
            optimizer.minimise(ours(inputs).square().mean())
        reference.zero_grad()
        theirs(inputs).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), max_norm or torch.inf)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize("poison", [np.nan, np.inf])
@pytest.mark.parametrize("recordable", [False, True])
def test_a_step_that_is_not_finite_changes_nothing(poison, recordable):
    weight = torch.nn.Parameter(torch.ones(1))
    optimizer = Adam([weight], 0.1)
    make = taped if recordable else lambda function: Step(function, Compute())
    step = make(lambda b: {"norm": optimizer.minimise((weight * b["x"]).sum())})
    step(batch(1))
    before = copy.deepcopy((weight, optimizer.state_dict()))
    step(batch(poison))
    torch.testing.assert_close((weight, optimizer.state_dict()), before, rtol=0, atol=0)
    assert step.is_taped == recordable and optimizer.skipped == 1


def test_state_changes_once_a_call_and_scratch_space_is_cleared():
    total = torch.zeros(())

    def accumulate(inputs):
        scratch = torch.zeros(2)
        scratch += inputs["x"] * torch.tensor([1.0, 2.0]).add_(1)
        return {"total": total.add_(scratch.sum()).clone()}

    step = taped(accumulate)
    assert [step(batch(1, n))["total"].item() for n in (1, 2, 3)] == [5, 13, 24]
    assert step.is_taped


@pytest.mark.parametrize("function", [lambda x: x * x.sum().item(), lambda x: x[x > 1] * x.sum()])
def test_what_depends_on_the_data_is_not_taped(function):
    step = taped(lambda inputs: {"y": function(inputs["x"])})
    assert [step(batch(n))["y"].item() for n in (2, 3)] == [4, 9] and not step.is_taped


def test_large_steps_are_not_taped(monkeypatch):
    monkeypatch.setattr(tape, "MAX_BYTES", 4)
    step = taped(lambda inputs: {"y": inputs["x"] + 1})
    assert step(batch(1, 2))["y"].tolist() == [2, 3] and not step.is_taped


def learning(loss=lambda weight, x: (weight * x).square().sum()):
    """A taped step, and the same eagerly. Each gives its weights, which no result shows."""

    def make(wrap):
        weight = torch.nn.Parameter(torch.tensor([1.0, -2.0]))
        optimizer, calls = Adam([weight], 0.1), itertools.count(1)

        def function(inputs):
            optimizer.minimise(loss(weight, inputs["x"] * torch.randn_like(weight).sign()))
            return {"norm": inputs["x"].sum()}

        def call(*values):
            torch.manual_seed(next(calls))
            step(batch(*values))
            return weight.tolist()

        call.step = step = wrap(function)
        return call

    return make(taped), make(lambda function: Step(function, Compute(fast_path=False)))


def assert_right_and_abandoned(caplog, fast, plain):
    for values in ((1, 2), (3, -1), (0.5, 4), (2, 2)):
        assert fast(*values) == pytest.approx(plain(*values), rel=1e-5)
    assert not fast.step.is_taped and caplog.text.count("without the fast path") == 1


@pytest.mark.parametrize(
    "name", ["mul", "sum", "sign", "randn_like", "cat", "add_", "_fused_adam_"]
)
@pytest.mark.parametrize("fault", ["idle", "raising"])
def test_a_broken_kernel_is_caught(name, fault, monkeypatch, caplog):
    def bind(op, *arguments):
        broken = (lambda: None) if fault == "idle" else (lambda: 1 / 0)
        return broken if op.overloadpacket.__name__ == name else kernels.bind(op, *arguments)

    monkeypatch.setattr(tape, "bind", bind)
    assert_right_and_abandoned(caplog, *learning())


def test_a_kernel_that_is_wrong_is_caught(monkeypatch, caplog):
    monkeypatch.setitem(kernels._UFUNCS, "mul", np.add)
    assert_right_and_abandoned(caplog, *learning())


@pytest.mark.parametrize(
    "frozen",
    [lambda x: torch.from_numpy(np.tanh(x.numpy())), lambda x: x * (1 + 1e-6 * x.tolist()[0])],
    ids=["numpy", "python"],
)
def test_a_stale_constant_is_caught(frozen, caplog):
    assert_right_and_abandoned(caplog, *learning(lambda w, x: (w * frozen(x)).square().sum()))


def test_a_stale_constant_that_the_tape_itself_made_is_caught(monkeypatch, caplog):
    def freeze_the_first(calls):
        return [call for call in calls if call.op is not torch.ops.aten.sum.default]

    monkeypatch.setattr(tape, "_without_constants", freeze_the_first)
    step = taped(lambda inputs: {"y": inputs["x"].sum() + 1})
    assert [step(batch(n))["y"].item() for n in (1, 1, 1, 2, 3, 4)] == [2, 2, 2, 3, 4, 5]
    assert "came out differently" in caplog.text


def test_a_sound_tape_is_trusted_after_two_batches():
    calls = []
    step = taped(lambda inputs: calls.append(1) or {"y": inputs["x"] + 1})
    assert [step(batch(n))["y"].item() for n in range(4)] == [1, 2, 3, 4] and len(calls) == 2


def test_a_function_that_does_not_declare_itself_is_never_recorded():
    scale = [1]
    step = Step(lambda inputs: {"y": inputs["x"] * scale[0]}, Compute())
    assert [step(batch(n))["y"].item() for n in range(20)] == list(range(20))
    scale[0] = 3
    assert step(batch(2))["y"].item() == 6


def test_a_functions_own_error_is_raised_as_it_is(caplog):
    with pytest.raises(KeyError, match="missing"):
        taped(lambda inputs: {"y": inputs["missing"]})(batch(1))
    assert not caplog.text


@pytest.mark.parametrize(
    ("fast_path", "change"),
    [
        (False, "del torch._fused_adam_, dispatch.TorchDispatchMode"),
        (True, "del dispatch.TorchDispatchMode"),
        (True, "torch._fused_adam_ = lambda: None"),
    ],
)
def test_a_torch_with_other_internals_costs_one_warning_at_most(fast_path, change):
    write_config({"Balance": small("sac")}, torch_settings={"fast_path": fast_path})
    program = f"""
import sys, torch, torch.utils._python_dispatch as dispatch
{change}
from trainers.cli.main import learn
assert learn(["config.yaml", "--env", "scene:balance"]) == 0
assert {fast_path} or "trainers.engine.kernels" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, len(done.stderr.splitlines())) == (0, fast_path), done.stderr


def test_only_what_a_recording_runs_names_anything_private_in_torch():
    private = re.compile(
        r"torch(\.\w+)*\._[a-z]|from torch.* import .*\b_[a-z]|\._schema|torch\.ops"
    )
    users = {
        p.name for p in (ROOT / "trainers").rglob("*.py") if private.search(p.read_text("utf-8"))
    }
    assert users == {"adam.py", "dispatch.py", "kernels.py", "products.py", "recorder.py"}
