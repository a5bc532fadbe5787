"""Bit views, distances, col2im, volumes, antialiasing and integer matmul, beyond OpInfo."""

import math

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as F

import shaderloom as sl
import shaderloom.torch
from compiled_peer import Call, composite, exact, outcomes
from opinfo_samples import with_special_values
from torch_models import compile_function, export_function

aten = torch.ops.aten
slow = pytest.mark.exhaustive
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
FILTERS = ("bilinear", "bicubic", "lanczos")


def agree(device, calls, judge=composite, route="export", **options):
    found = outcomes(calls, route, device, judge, **options)
    assert [f"{x.call}: {x.kind} {x.text}" for x in found if x.kind != "agrees"] == []


def call(function, *args, **kwargs):
    return Call(function, args, kwargs)


def normal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def integers(dtype, *shape):
    seeded, limits = torch.Generator().manual_seed(sum(shape)), torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max, shape, dtype=dtype, generator=seeded)


@slow
def test_the_core_overloads_can_be_called_directly(any_device):
    row, image, volume = normal(2, 3, 9), normal(2, 4, 5, 6), normal(2, 4, 5, 6, 7)
    calls = [
        call(aten._adaptive_avg_pool3d.default, volume, [2, 4, 9]),
        call(aten.avg_pool3d.default, volume, [3, 2, 3], [], [1, 0, 1], True, False),
        call(aten.avg_pool3d.default, volume, [2], [1], [1], False, True, -3),
        call(aten.max_pool3d_with_indices.default, volume, [2, 3, 2]),
        call(aten.avg_pool1d.default, row, [3], [2], [1]),
        call(aten.adaptive_avg_pool1d.default, row, [4]),
        call(aten.col2im.default, normal(2, 12, 12), [4, 5], [2, 2], [1, 1], [0, 0], [1, 1]),
        call(aten._cdist_forward.default, row, normal(1, 5, 9), 3.0, None),
        call(aten._cdist_forward.default, row, normal(30, 9), 2.0, None),
        call(aten._pdist_forward.default, row[0]),
        call(aten.grid_sampler_2d.default, image, normal(2, 3, 4, 2), 0, 0, False),
        call(aten.reflection_pad3d.default, volume, [1, 2, 0, 1, 2, 1]),
        call(aten.replication_pad3d.default, volume, [1, 2, 0, 1, 2, 1]),
        call(aten.upsample_bilinear2d.vec, image, None, True, [1.5, 0.7]),
        call(aten.upsample_nearest2d.vec, image, [7, 4], None),
    ]
    for x in (row.repeat(1, 2, 1)[:, :4], image, volume):
        taps = (2, 3, 2)[: x.ndim - 2]
        for transposed in (False, True):
            window = [2], [1], [2], transposed, [int(transposed)], 2
            calls.append(call(aten.convolution.default, x, normal(4, 2, *taps), normal(4), *window))
    agree(any_device, calls)


@slow
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_products_wrap(device, dtype):
    a, b, v = integers(dtype, 2, 5, 7), integers(dtype, 2, 7, 3), integers(dtype, 7)
    calls = [call(torch.bmm, a, b), call(torch.mv, a[0], v), call(torch.dot, v, v)]
    calls += [call(torch.addmm, v[:3], a[0], b[1], beta=3, alpha=5), call(torch.matmul, v, b)]
    calls += [call(torch.einsum, "bij,cjk->kbic", a, b), call(torch.mm, a[0, :, :0], b[0, :0])]
    calls += [call(torch._int_mm, a[0], b[0])] * (dtype is torch.int8)
    agree(device, calls, exact)


@pytest.mark.parametrize("mode", [pytest.param(m, marks=slow) for m in FILTERS])
def test_antialiasing(device, mode):
    if mode == "lanczos" and torch.__version__ < "2.13":
        pytest.skip("torch has no such filter")
    sizes = [{"size": size} for size in ((7, 5), (1, 2), (23, 40), (50, 31), (20, 9))]
    sizes += [{"scale_factor": factor} for factor in (0.37, 1.7, (1.02, 0.5))]
    corners = (False, True)[: 1 + (mode != "lanczos")]
    options = [{"mode": mode, "align_corners": each, **size} for size in sizes for each in corners]

    def calls(x):
        return [call(F.interpolate, x, antialias=True, **each) for each in options]

    (spoiled,), _ = with_special_values(((normal(1, 2, 23, 31),), {}))
    agree(device, calls(spoiled))
    agree(device, calls(integers(torch.uint8, 1, 3, 23, 31)), exact)


def test_a_photograph_shrinks_to_eager_s_bytes(device):
    x = integers(torch.uint8, 1, 3, 300, 401).contiguous(memory_format=torch.channels_last)
    agree(device, [call(F.interpolate, x, (64, 85), mode="bicubic", antialias=True)], exact)


def layers(x):
    """x is [2, 4, n, 6] of float32."""
    whole, filters = (x * 100).int(), x[0, :, :2, :4].reshape(4, 1, 2, 2, 2)
    return (
        F.interpolate(x, (3, 4), mode="bicubic", antialias=True),
        F.interpolate(x, scale_factor=0.6, mode="bilinear", antialias=True),
        F.avg_pool3d(x, 2, 1, 1),
        F.max_pool3d(x, 2),
        F.adaptive_avg_pool3d(x, (3, 2, 4)),
        F.conv_transpose3d(x[None].transpose(1, 2), filters, None, 2, 1, 1, 2),
        F.fold(x.flatten(2), (x.shape[2] + 1, 7), 2),
        torch.cdist(x, x[0], 1.5),
        F.pdist(x[0, 0], math.inf),
        whole.mT @ whole,
        x.view(torch.int16),
    )


@slow
def test_one_program_serves_every_size_also_once_saved(any_device, tmp_path):
    sizes = [{2: Dim.DYNAMIC(min=4, max=2100)}]
    program = compile_function(layers, any_device, normal(2, 4, 9, 6), sizes=sizes)
    program.save(tmp_path / "layers")
    loaded = sl.Program.load(tmp_path / "layers", any_device)
    for rows in (4, 37, 300) if torch.__version__ >= "2.13" else (5, 37, 301):
        x = normal(2, 4, rows, 6)
        for got, saved, expected in zip(program(x), loaded(x.numpy()), layers(x), strict=True):
            torch.testing.assert_close(got, expected)
            assert (got.numpy() == saved).all()


@pytest.mark.parametrize(
    "options", [{"force_fp16": True}, pytest.param({"rounding": "boundary"}, marks=slow)], ids=str
)
def test_no_option_changes_the_bits_that_are_read(device, options):
    def bits(x, halves):
        exponents = (x * 3 + 1).view(torch.int32) & 0x7F800000
        rounded = (halves * 3 + halves).view(torch.int16)
        return x.view(torch.uint8), exponents.view(torch.float32).view(torch.int32), rounded

    arguments = normal(3, 5) * 1e6, normal(64).half()
    got = compile_function(bits, device, *arguments, **options)(*arguments)
    torch.testing.assert_close(got, bits(*arguments), rtol=0, atol=0)


def test_float64_has_no_bits_to_view(device):
    exported = export_function(lambda x: x.sum().double().view(torch.int64), normal(3))
    with pytest.raises(sl.UnsupportedError, match="float64 is held as float32"):
        shaderloom.torch.compile(exported, device)
