"""Cases of the families in convolution.yaml, judged against float64."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from shaderloom.core.specs import Shape
from shaderloom.ops.families import convolution as convolution_ops
from shaderloom.ops.families import pooling
from shaderloom.ops.families.channels_last import pack_filters, packed_conv2d
from shaderloom.ops.families.interpolation import RADII, interpolate
from shaderloom.ops.families.maps import dense
from shaderloom.ops.families.windows import by_channel, by_pixel
from shaderloom.ops.planning.plan import Value
from shaderloom.testing.compare import Array
from shaderloom.testing.standard.contract import FLOAT32_STEP, to_torch, wide
from shaderloom.testing.standard.harness import Harness, size_class
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.values import round_once

_WINDOW: dict[str, Any] = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2)}


def _convolved(
    trial: Trial, call: Callable[..., Value], image: Shape, filters: Shape, **options: Any
) -> Case:
    """`call` takes the input, the weight and the bias, and then conv2d's options."""
    arrays = [trial.values(shape, special=False) for shape in (image, filters, filters[0])]
    arrays[0][0, 0, 0, 0], arrays[0][-1, 1, -1, -1] = np.inf, np.nan
    x, weight, bias = (to_torch(wide(each)) for each in arrays)
    exact = functional.conv2d(x, weight, bias, **options)
    sizes = functional.conv2d(x.abs(), weight.abs(), bias.abs(), **options)
    return Case(
        {"x": arrays[0]},
        round_once(exact.numpy(), trial.dtype),
        run=Harness(trial).runner(partial(call, **options), *arrays),
        atol=8 * FLOAT32_STEP * sizes.nan_to_num(posinf=0).numpy(),
        label=f"{image} by {filters}",
    )


def _with_channels_last(x: Value) -> Value:
    return by_channel(dense(by_pixel(x)))


def _packed(reads_last: bool, writes_last: bool) -> Callable[..., Value]:
    """conv2d as a graph runs it, with these layouts."""

    def call(x: Value, weight: Value, bias: Value, groups: int = 1, **options: Any) -> Value:
        sliding = {"stride": 1, "padding": 0, "dilation": 1, **options}
        window, after = convolution_ops.window_of(weight.shape[2:], **sliding)
        how = {"depthwise": weight.shape[1] == 1, "channels_last": writes_last}
        x = _with_channels_last(x) if reads_last else x
        filters = pack_filters(weight, how["depthwise"])
        return dense(packed_conv2d(x, filters, bias, tuple(window), after, groups, **how))

    return call


def convolution(trial: Trial) -> Iterator[Case]:
    m, n, k = (int(trial.kernel.constants[f"tile_{axis}"]) for axis in "mnk")
    channels = (k // 48 + 1) * 8
    grouped = (2, 2 * channels, 5, m // 4 + 1), (2 * n + 8, channels, 3, 2)
    yield _convolved(trial, _packed(True, True), *grouped, groups=2, **_WINDOW)
    yield _convolved(trial, _packed(False, True), (2, 3, 7, m // 4), (n - 1, 3, 3, 3), padding=1)
    # Tiles treat both layouts of the result alike, and a CPU is slow to compile the larger ones.
    if size_class(trial) == "SHALLOW":
        yield _convolved(trial, _packed(True, False), (2, 2 * k, 1, n + 1), (m + 1, 2 * k, 1, 1))
        yield _convolved(trial, _packed(False, False), *grouped, groups=2, **_WINDOW)


def depthwise(trial: Trial) -> Iterator[Case]:
    call, filters = convolution_ops.conv2d, (6, 1, 3, 3)
    images = (
        ((1, 4), (8, 7), (37, 12)) if trial.storage == "texture" else ((1, 1), (5, 7), (37, 12))
    )
    for image in images:
        yield _convolved(trial, call, (2, 3, *image), filters, groups=3, **_WINDOW)
    # From 2^20 elements on, an invocation makes a strip of rows.
    large = (1, 8, 257, 512)
    yield _convolved(trial, call, large, (8, 1, 3, 3), groups=8, padding=1)
    if trial.kernel.axes["storage"] == "buffer":
        for shape in ((2, 8, 5, 7), (2, *large[1:])):
            yield _convolved(trial, _packed(True, True), shape, (8, 1, 3, 2), groups=8, **_WINDOW)


def pool(trial: Trial) -> Iterator[Case]:
    window = {"kernel_size": (3, 2), "stride": 2, "padding": 1, "ceil_mode": True}
    calls: list[tuple[str, dict[str, Any]]] = [("max_pool2d", {**window, "dilation": (1, 2)})]
    if trial.kernel.axes["op"] == "mean":
        calls = [("avg_pool2d", window), ("adaptive_avg_pool2d", {"output_size": (3, 5)})]

    def pooled(name: str, options: dict[str, Any], x: Value) -> Value:
        channels_last = x.shape[1] % 4 == 0 and x.storage == "buffer"
        x = _with_channels_last(x) if channels_last else x
        return dense(getattr(pooling, name)(x, **options))

    for name, options in calls:
        for image in ((3, 2, 3), (3, 7, 8), (3, 33, 30), (12, 7, 8)):
            x = trial.values((2, *image), special=name == "max_pool2d")
            exact, sizes = (
                getattr(functional, name)(to_torch(each), **options).numpy()
                for each in (wide(x), abs(wide(x)))
            )
            yield Case(
                {"x": x},
                round_once(exact, trial.dtype),
                run=Harness(trial).runner(partial(pooled, name, options), x),
                label=name,
                **({"ulp": 0} if name == "max_pool2d" else {"atol": 8 * FLOAT32_STEP * sizes}),
            )


def overlap_add(x: Array, size: int, stride: int, padding: int, dilation: int) -> Array:
    outer, taps, middle, positions, inner = x.shape
    out = np.zeros((outer, middle, size, inner), x.dtype)
    for tap, position in np.ndindex(taps, positions):
        if 0 <= (at := position * stride + tap * dilation - padding) < size:
            out[:, :, at] += x[:, tap, :, position]
    return out


def antialias(trial: Trial) -> Iterator[Case]:
    """Against float32, since that is how ATen finds the windows. The last ones are sliced."""
    # torch 2.11 has no Lanczos filter to compare with.
    for mode in RADII if hasattr(torch.ops.aten, "_upsample_lanczos2d_aa") else list(RADII)[:2]:
        for image, size in (((13, 9), (5, 20)), ((2, 700), (1, 3))):
            x = trial.values((2, 3, *image), special=False)
            options: dict[str, Any] = {"size": size, "mode": mode, "antialias": True}
            yield Case(
                {"x": x},
                functional.interpolate(to_torch(x), **options).numpy(),
                run=Harness(trial).runner(partial(interpolate, **options), x),
                atol=8 * FLOAT32_STEP * abs(x).max(),
                label=f"{mode}, {image} to {size}",
            )
