"""The kernels for particular processors and shapes, on any processor, against torch's own."""

import pytest
import torch

from trainers.engine import kernels, processor
from trainers.engine.processor import Processor, better_kernel

aten = torch.ops.aten
AVX2, AVX512 = Processor(is_amd=True, has_avx512=False), Processor(is_amd=True, has_avx512=True)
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


@pytest.mark.parametrize(
    ("kind", "name", "args"),
    [
        (AVX2, "tanh", [matrix(64, 64)]),
        (AVX2, "tanh", [matrix(64, 64, turned=True)]),
        (AVX512, "tanh", [matrix(512, 64)]),
        (AVX2, "mm", [matrix(64, 128), matrix(128, 3)]),
        (AVX2, "mm", [matrix(128, 64, turned=True), matrix(64, 14)]),
        *(
            pytest.param(AVX512, name, args, marks=needs_onednn)
            for name, args in [
                ("mm", [matrix(512, 128), matrix(128, 256)]),
                ("addmm", [torch.randn(256), matrix(512, 128), matrix(128, 256, turned=True)]),
            ]
        ),
    ],
)
def test_a_processors_own_kernel_equals_torchs(kind, name, args, monkeypatch):
    op = getattr(aten, name).default
    monkeypatch.setattr(processor, "this_processor", lambda: kind._replace(is_amd=False))
    assert not better_kernel(name, args, op(*args))
    monkeypatch.setattr(processor, "this_processor", lambda: kind)
    assert better_kernel(name, args, op(*args))
    assert_replays(op, args)


def test_tanh_keeps_its_limits(monkeypatch):
    monkeypatch.setattr(processor, "this_processor", lambda: AVX2)
    values = torch.tensor([-torch.inf, -3e38, -20, -1e-3, 0, 20, 3e38, torch.nan]).repeat(512)
    kernels.run([better_kernel("tanh", [values], result := torch.empty_like(values))])
    torch.testing.assert_close(result, values.tanh(), rtol=0, atol=2e-7, equal_nan=True)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("of_pictures", [False, True])
def test_a_convolutions_gradients_equal_torchs(channels, of_pictures):
    tensors = torch.randn(2, 16, 4, 5), torch.randn(2, channels, 20, 24)
    shape = [16], [4, 4], [0, 0], [1, 1], False, [0, 0], 1
    assert_replays(
        aten.convolution_backward.default,
        [*tensors, torch.randn(16, channels, 8, 8), *shape, [of_pictures, True, True]],
    )
