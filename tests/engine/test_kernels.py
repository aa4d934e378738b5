"""The kernels for particular processors and shapes, on any processor, against torch's own."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from trainers.engine import kernels, products
from trainers.engine.products import FasterProducts, faster_product

aten = torch.ops.aten
needs_onednn = pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="x86 only")


def matrix(rows, columns, *, turned=False):
    return torch.randn(columns, rows).T if turned else torch.randn(rows, columns)


def assert_replays(op, args):
    results = op(*args)
    results = results if isinstance(results, tuple) else (results,)
    kernel = kernels.bind(op, args, {}, results)
    for tensor in (each for each in (*args, *results) if isinstance(each, torch.Tensor)):
        tensor.normal_()
    kernel()
    expected = op(*args)
    expected = expected if isinstance(expected, tuple) else (expected,)
    torch.testing.assert_close(results, expected, rtol=1e-4, atol=1e-4)


@given(st.tuples(*[st.integers(1, 80)] * 3), st.booleans(), st.booleans())
def test_a_small_product_equals_torchs(sizes, left_turned, right_turned):
    left, right = matrix(*sizes[:2], turned=left_turned), matrix(*sizes[1:], turned=right_turned)
    assert_replays(aten.mm.default, [left, right])
    for bias in (torch.randn(sizes[2]), torch.randn(sizes[0], 1)):
        assert_replays(aten.addmm.default, [bias, left, right])
    assert_replays(aten.dot.default, [left[0], right[:, 0]])


@given(st.lists(st.integers(1, 12), min_size=1, max_size=4), st.data())
@pytest.mark.parametrize("op", [aten.sum.dim_IntList, aten.mean.dim], ids=["sum", "mean"])
def test_a_reduction_equals_torchs(op, shape, data):
    axes = st.lists(st.integers(-len(shape), len(shape) - 1), unique_by=lambda a: a % len(shape))
    values = torch.randn(shape).permute(data.draw(st.permutations(range(len(shape)))))
    assert_replays(op, [values, data.draw(axes), data.draw(st.booleans())])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("keeps_axis", [False, True])
def test_the_largest_is_found_where_torch_finds_it(axis, keeps_axis):
    values = torch.tensor([[1.0, 3, 3], [1, torch.nan, 4], [-torch.inf, -2, 4]])
    expected = values.argmax(axis, keeps_axis)
    result = torch.full_like(expected, -1)
    kernels.bind(aten.argmax.default, [values, axis, keeps_axis], {}, [result])()
    assert result.equal(expected)


def test_a_remainder_has_the_sign_of_torchs():
    values, result = torch.tensor([-7, -1, 0, 5, 2**62 - 1]), torch.zeros(5, dtype=torch.int64)
    kernels.bind(aten.remainder.Scalar, [values, 3], {}, [result])()
    assert result.equal(values % 3)


@pytest.fixture
def _on_amd(monkeypatch):
    monkeypatch.setattr(products, "uses_onednn", lambda: True)


@needs_onednn
@pytest.mark.usefixtures("_on_amd")
@pytest.mark.parametrize("left_turned", [False, True])
@pytest.mark.parametrize("right_turned", [False, True])
@pytest.mark.parametrize("name", ["mm", "addmm"])
def test_a_faster_product_equals_torchs(name, left_turned, right_turned):
    op, bias = getattr(aten, name).default, [torch.randn(160)] * (name == "addmm")
    args = [*bias, matrix(320, 96, turned=left_turned), matrix(96, 160, turned=right_turned)]
    assert faster_product(op, args, {}) and not faster_product(op, [a.double() for a in args], {})
    assert_replays(op, args)


@needs_onednn
@pytest.mark.usefixtures("_on_amd")
def test_a_large_steps_gradients_equal_torchs():
    layers = torch.nn.Linear(96, 160), torch.nn.ReLU(), torch.nn.Linear(160, 64)
    network, inputs = torch.nn.Sequential(*layers), matrix(512, 96)

    def gradients():
        return torch.autograd.grad(network(inputs).square().sum(), [*network.parameters()])

    with FasterProducts():
        faster = gradients()
    torch.testing.assert_close(faster, gradients(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("of_pictures", [False, True])
def test_a_convolutions_gradients_equal_torchs(channels, of_pictures):
    tensors = torch.randn(2, 16, 4, 5), torch.randn(2, channels, 20, 24)
    shape = [16], [4, 4], [0, 0], [1, 1], False, [0, 0], 1
    assert_replays(
        aten.convolution_backward.default,
        [*tensors, torch.randn(16, channels, 8, 8), *shape, [of_pictures, True, True]],
    )
