"""Calls whose decomposition or tracing differs from eager, where OpInfo has no such sample."""

import math

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as F

import shaderloom as sl
import shaderloom.torch
from compiled_peer import ROUTES, Call, composite, exact, outcomes
from opinfo_samples import with_special_values
from torch_models import compile_function, export_function

aten = torch.ops.aten
LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}
slow = pytest.mark.exhaustive


@pytest.fixture(params=ROUTES)
def agree(request, device):
    def check(calls, judge=exact, **options):
        found = outcomes(calls, request.param, device, judge, **options)
        assert [f"{x.call}: {x.kind} {x.text}" for x in found if x.kind != "agrees"] == []

    return check


def call(function, *args, **kwargs):
    return Call(function, args, kwargs)


def ramp(*shape):
    return torch.arange(float(math.prod(shape))).reshape(shape)


def channels_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def test_a_factor_that_leaves_the_size_as_it_is(agree):
    x = ramp(1, 1, 1, 4)
    calls = [call(F.interpolate, x, scale_factor=1.2, mode=m) for m in ("nearest", "bilinear")]
    assert [each.answer()[0].flatten().tolist() for each in calls] == [[0, 1, 2, 3]] * 2
    agree([*calls, call(aten.upsample_bilinear2d.default, x, [1, 4], False, 1.2, 1.2)])


# Each rank, in each of the kernels that eager has for it.
IMAGES = [ramp(1, 2, 4), ramp(2, 1, 3, 4), ramp(1, 4, 130, 4), channels_last(ramp(1, 4, 130, 4))]
IMAGES += [ramp(1, 4, 2, 3, 4), channels_last(ramp(1, 4, 2, 3, 4))]


@slow
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_pixels(agree, mode):
    sizes = [{"scale_factor": factor} for factor in (0.6, 1.2, 2.2)] + [{"size": 41}]
    sizes += [{"scale_factor": 1.7, "recompute_scale_factor": True}]
    calls = [call(F.interpolate, x, mode=mode, **size) for x in IMAGES for size in sizes]
    for dtype, count in [(torch.uint8, 82), (torch.bfloat16, 166), (torch.float16, 41)]:
        calls += [call(F.interpolate, ramp(1, 1, n).to(dtype), count, mode=mode) for n in (2, 14)]
    agree([*calls, call(F.interpolate, torch.ones(0, 2, 3, 3), scale_factor=2, mode=mode)])


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_weighted_pixels_with_infinities(agree, dtype):
    sizes = [{"scale_factor": 1.2}, {"scale_factor": 0.6}, {"size": 7, "align_corners": True}]
    images = [with_special_values(x.sin().to(dtype)) for x in IMAGES[:3] + IMAGES[4:5]]
    images.append(channels_last(images[-1]))
    calls = [call(F.interpolate, x, mode=LINEAR[x.ndim - 2], **n) for x in images for n in sizes]
    agree(calls + [call(F.interpolate, images[2], mode="bicubic", **n) for n in sizes], composite)


@slow
def test_uint8_images_are_resized_in_fixed_point(agree):
    x = torch.randint(256, (1, 3, 7, 20), dtype=torch.uint8)
    sizes = [{"scale_factor": 1.1}, {"size": (3, 47)}, {"size": (9, 1), "align_corners": True}]
    images, modes = (x, channels_last(x), x[:, :1, :1]), ("bilinear", "bicubic")
    agree([call(F.interpolate, x, mode=m, **n) for x in images for m in modes for n in sizes])


def resized(x):
    modes = ("nearest", "nearest-exact", "bilinear", "bicubic")
    return [F.interpolate(x, scale_factor=1.2, mode=mode) for mode in modes] + [
        F.interpolate(x, (2, 9), mode="bilinear", align_corners=True),
        F.interpolate(x, (1, 2 * x.shape[3] + 1), mode="nearest-exact"),
    ]


@pytest.mark.parametrize("route", ["export", pytest.param("backend", marks=slow)])
def test_interpolation_at_dynamic_sizes(device, route, tmp_path):
    torch.compiler.reset()
    program = torch.compile(resized, backend="shaderloom", dynamic=True, options={"device": device})
    if route == "export":
        program = compile_function(resized, device, ramp(1, 1, 2, 7), sizes=[{3: Dim.DYNAMIC}])
        program.save(tmp_path / "resize")
        loaded, x = sl.Program.load(tmp_path / "resize", device), torch.randn(1, 1, 2, 3)
        torch.testing.assert_close(list(map(torch.tensor, loaded(x.numpy()))), resized(x))
    for width in (7, 4, 9, 150):
        x = torch.randn(1, 1, 2, width)
        torch.testing.assert_close(program(x), resized(x))


def test_interpolation_stays_whole_in_a_model_that_is_traced_again(device):
    def function(x):
        x[..., 0].add_(1)
        direct = aten.upsample_bilinear2d.default(x, [1, 4], False, 1.2, 1.2)
        return F.interpolate(x, scale_factor=1.2), direct

    results = compile_function(function, device, ramp(1, 1, 1, 4))(ramp(1, 1, 1, 4))
    assert [each.flatten().tolist() for each in results] == [[1, 1, 2, 3]] * 2


def test_the_backend_keeps_interpolation_whole_in_inference_mode(device):
    torch.compiler.reset()
    model = torch.nn.Upsample(scale_factor=1.2)
    with torch.inference_mode():
        compiled = torch.compile(model, backend="shaderloom", options={"device": device})
        assert compiled(ramp(1, 1, 1, 4)).flatten().tolist() == [0, 1, 2, 3]


def test_a_uint8_image_of_dynamic_size_is_refused(device):
    x, model = torch.ones(1, 1, 4, 4).byte(), torch.nn.Upsample(9, mode="bilinear")
    with pytest.raises(sl.UnsupportedError, match=r"upsample_bilinear2d.*a fixed height and width"):
        compile_function(model, device, x, sizes=[{3: Dim.DYNAMIC}])


def test_padding_is_never_the_greatest(agree):
    pooled = call(F.max_pool2d, torch.full((1, 1, 2, 2), -math.inf), 2, 2, 1, return_indices=True)
    assert pooled.answer()[0][1].flatten().tolist() == [0, 1, 2, 3]
    agree([pooled])


@slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.int64])
def test_positions_of_maxima_among_ties(agree, dtype):
    least = -math.inf if dtype.is_floating_point else torch.iinfo(dtype).min
    pool = torch.tensor([least] * 6 + [0, -0.0, 1, math.nan if least == -math.inf else 1])
    calls = []
    for rank in (1, 2, 3):
        x = pool[torch.randint(10, (2, *(4, 5, 6)[-rank:]))].to(dtype)
        fixed, adaptive = (getattr(F, f"{x}max_pool{rank}d") for x in ("", "adaptive_"))
        calls.append(call(fixed, x, 3, 2, 1, ceil_mode=True, return_indices=True))
        calls.append(call(fixed, x, 2, 1, 1, 2, return_indices=True))
        # This window misses the image.
        calls.append(call(fixed, x[..., :1], 2, 1, 1, 2, return_indices=True))
        if dtype.is_floating_point:
            calls += [call(adaptive, x, size, return_indices=True) for size in (1, 4, 7)]
    agree(calls)


def test_positions_of_maxima_at_dynamic_sizes(device):
    def pooled(x):
        return F.max_pool2d_with_indices(x, 3, 2, 1), F.adaptive_max_pool2d_with_indices(x, 2)

    sizes = [{0: Dim.DYNAMIC, 3: Dim.DYNAMIC}]
    program = compile_function(pooled, device, torch.ones(2, 1, 3, 9), sizes=sizes)
    for x in (torch.randn(1, 1, 3, 7).round(), torch.randn(0, 1, 3, 12)):
        torch.testing.assert_close(program(x), pooled(x), rtol=0, atol=0)


def norms(x, weight):
    mean, variance = torch.randn(4, dtype=weight.dtype), torch.rand(4, dtype=weight.dtype)
    return [
        call(torch.native_batch_norm, x, weight, None, None, None, True, 0.1, 1e-5),
        call(torch.native_batch_norm, x, weight, weight, mean, variance, False, 0.1, 1e-5),
        call(torch.native_batch_norm, x, None, None, mean, variance, True, 0.1, 1e-5),
        call(torch.native_layer_norm, x, [4], None, weight, 1e-5),
        call(torch.native_group_norm, x, weight, weight, len(x), 4, 4, 2, 1e-5),
    ]


@pytest.mark.parametrize(
    ("dtype", "weights"),
    [
        (torch.float16, torch.float32),
        pytest.param(torch.bfloat16, torch.float32, marks=slow),
        pytest.param(torch.float16, torch.float16, marks=slow),
    ],
)
def test_statistics_have_the_dtype_of_the_weights(agree, dtype, weights):
    calls = norms(torch.randn(3, 4, 4, dtype=dtype), torch.randn(4, dtype=weights))
    assert {each.answer()[0][1].dtype for each in calls} == {weights}
    agree(calls, composite)


def test_what_is_made_of_float32_statistics_is_float32(agree):
    def function(x, weight):
        _, mean, inverse = torch.native_layer_norm(x, [4], weight, None, 1e-5)
        return (x - mean) * inverse, torch.cat([x, mean], 1).sum(), mean.to(x.dtype)

    def without_gradients(x, weight):
        with torch.no_grad():
            mean = torch.native_layer_norm(x, [4], weight, None, 1e-5)[1] * 3
        return mean + x

    args = torch.randn(3, 4).half(), torch.randn(4)
    agree([call(function, *args), call(without_gradients, *args)], composite)


def test_retyping_leaves_the_export_as_it_was(device):
    x, weight = torch.randn(3, 4).half(), torch.randn(4)
    exported = export_function(lambda x, w: aten.native_layer_norm(x, [4], w, w, 1e-5), x, weight)
    before = str(exported)
    assert shaderloom.torch.compile(exported, device)(x, weight)[1].dtype is torch.float32
    assert str(exported) == before


def test_the_mean_of_an_empty_axis_is_zero(agree):
    empty = call(torch.native_layer_norm, torch.ones(2, 0), [0], None, None, 1e-5)
    assert empty.answer()[0][1].tolist() == [[0], [0]]
    groups = call(torch.native_group_norm, torch.ones(2, 4, 0).half(), None, None, 2, 4, 0, 2, 1e-5)
    rows = call(torch.native_layer_norm, torch.ones(0, 2), [2], None, None, 1e-5)
    agree([empty, groups, rows])


@pytest.mark.parametrize("pixels", [16, pytest.param(37, marks=slow)], ids=["kernel", "long_rows"])
def test_an_infinite_weight_of_a_group_norm(device, pixels, monkeypatch):
    monkeypatch.setattr("shaderloom.ops.families.normalization._MAX_ROW_SIZE", 32)
    x, weight = torch.randn(1, 4, pixels) + 0.5, torch.tensor([math.inf, 1, 2, -math.inf])
    x[0, 0, :2] = torch.tensor([-3, 3])
    normed = call(F.group_norm, x, 2, weight)
    assert str(normed.answer()[0][0, 0, :2].tolist()) == "[-inf, nan]"
    assert outcomes([normed], "export", device, composite)[0][1:] == ("agrees", "")


@pytest.mark.parametrize("first", [0.5, math.inf])
def test_a_transposed_convolution_multiplies_only_its_input(device, first):
    model = torch.nn.ConvTranspose2d(2, 4, (3, 2), 2, 1, 1, groups=2, dilation=(1, 3))
    model.weight.data[0, 0, 0, 0] = first
    program = compile_function(model, device, torch.ones(2, 2, 3, 4), sizes=[{3: Dim.DYNAMIC}])
    assert ("conv2d" in program.explain()) == math.isfinite(first)
    for x in (torch.randn(2, 2, 3, 4), torch.randn(2, 2, 3, 7)):
        torch.testing.assert_close(program(x), model(x))


@slow
def test_transposed_convolutions_with_weights_that_are_inputs(agree):
    calls = []
    for rank, dtype in enumerate([torch.int64, torch.bfloat16, torch.float32], 1):
        x, weight = (9 * torch.randn(2, 2, *(n, 2, 3)[:rank]) for n in (4, 3))
        args = with_special_values([each.to(dtype) for each in (x, weight, torch.arange(4))])
        function = getattr(F, f"conv_transpose{rank}d")
        calls.append(call(function, *args, stride=3, output_padding=2, groups=2, dilation=2))
        calls.append(call(function, *args[:2], stride=(2, 1, 1)[:rank], padding=1))
    agree(calls, composite)


def test_the_mean_of_a_row_that_starts_with_an_infinity(agree):
    x = torch.tensor([[math.inf, 1, 2], [1, math.nan, 2], [1, 2, 3]])
    rows = call(torch.native_layer_norm, x, [3], None, None, 1e-5)
    assert rows.answer()[0][1].isnan().flatten().tolist() == [True, True, False]
    agree([rows, call(torch.native_group_norm, x, None, None, 3, 3, 1, 1, 1e-5)], composite)
