"""The kernels for particular processors and shapes, on any processor, against torch's own."""

import pytest
import torch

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
