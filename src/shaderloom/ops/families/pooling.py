"""Max, average and adaptive pooling."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, cast

from shaderloom.core.dtypes import float32
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.specs import Shape, ceil_div
from shaderloom.ops.families import views
from shaderloom.ops.families.gemm import require_floats, require_numbers
from shaderloom.ops.families.maps import convert, copy, dense, fitting_storage
from shaderloom.ops.families.reductions import mean
from shaderloom.ops.families.unfolding import even, sliding, window_maxima, window_means
from shaderloom.ops.families.windows import Window, by_channel, by_pixel, per_side
from shaderloom.ops.planning.operator import Definition, Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.shapes import Dims

# A larger window is pooled along rows and then down columns, which is quicker, and keeps within
# the 65,535 iterations after which lavapipe ends a shader's loops.
_MAX_TAPS = 1 << 12
# A quarter of that limit, since an invocation makes four results. A vertical tap costs three.
_MAX_CPU_ITERATIONS = 16_000
_POINT = Window.of(1, 1, 0, 1)

OutputSize = int | Sequence[int | None]

LAYOUT_KEEPING: dict[str, Callable[..., Any]] = {}
"""By an operator's name: its definition, whose result may have its channels last."""


def _with_dense_result(definition: Definition) -> Definition:
    """Users hand results to kernels that take dense tensors, so only a graph keeps the layout."""
    LAYOUT_KEEPING[definition.__name__] = definition

    @wraps(definition)
    def pool(*args: Any, **kwargs: Any) -> Any:
        out = definition(*args, **kwargs)
        return out if isinstance(out, tuple) or out.spec.is_dense else copy(out)

    return cast(Definition, pool)


@operator(_traits=Trait.INTERNAL)
def channels_last_pool(input: Value, op: str, options: Mapping[str, Any]) -> Value:
    return cast(Value, LAYOUT_KEEPING[op](input, **options))


def _require_image(x: Value, rank: int = 2) -> None:
    require_numbers(x)
    if x.ndim - rank not in (1, 2) or 0 in x.shape[-rank - 1 :]:
        sides = ", ".join("dhw"[-rank:])
        raise ArgumentError(
            f"It takes [channels, {sides}], none empty, or a batch of those, not {x.shape}."
        )


def _launch(op: str, x: Value, window: Window, size: Shape, divisor: int, **flags: Any) -> Value:
    plan, shape = x.device, (*x.shape[:-2], *size)
    storage = fitting_storage(plan, shape, x.dtype, x.storage)
    if not x.size:
        return plan.empty(shape, x.dtype, storage)
    arguments = {"out_height": size[0], "out_width": size[1], **window.arguments(), **flags}

    def pooled(images: Value) -> Value:
        launched = plan.launch("pool", {"op": op}, x=images, divisor=divisor, **arguments)
        return launched.outputs["out"]

    if _keeps_channels_last(x):
        return by_channel(pooled(dense(by_pixel(x))))
    planes = (math.prod(x.shape[:-2]), *x.shape[-2:], 1)
    return pooled(dense(x, storage).strided(planes)).strided(shape)


def _keeps_channels_last(x: Value) -> bool:
    """Whether the channels come last in whole vec4s, which the kernel reads in place."""
    if x.ndim != 4 or x.storage != "buffer" or not isinstance(x.spec.strides[1], int):
        return False
    return not x.spec.is_contiguous and by_pixel(x).spec.is_dense and x.shape[1] % 4 == 0


def _pool(op: str, x: Value, window: Window, size: Shape, divisor: int = 0, **flags: Any) -> Value:
    height, width = map(ceil_div, x.shape[-2:], size) if flags.get("adaptive") else window.size
    if height * width <= _MAX_TAPS or not x.size:
        return _launch(op, x, window, size, divisor, **flags)
    if x.device.capabilities.kind == "cpu" and max(3 * height, width) > _MAX_CPU_ITERATIONS:
        raise UnsupportedError(
            f"On a CPU driver a window may be {_MAX_CPU_ITERATIONS // 3} by {_MAX_CPU_ITERATIONS}, "
            f"not {height} by {width}. Reshape the input, and use amax or mean."
        )
    along = Window(*((one[0], own[1]) for one, own in zip(_POINT, window, strict=True)))
    down = Window(*((own[0], one[1]) for one, own in zip(_POINT, window, strict=True)))
    wide = convert(x, float32)
    rows = _launch(op, wide, along, (x.shape[-2], size[1]), int(divisor != 0), **flags)
    return convert(_launch(op, rows, down, size, divisor, **flags), x.dtype)


def _pool_volume(
    op: str, x: Value, window: Window, size: Shape, divisor: int = 0, **flags: Any
) -> Value:
    """Pool each plane, and then through the planes, each of which is then one row of an image."""
    wide = x if op == "max" else convert(x, float32)
    across = Window(*(own[1:] for own in window))
    planes = _pool(op, wide, across, size[1:], int(divisor != 0), **flags)
    rows = views.reshape(planes, (*x.shape[:-2], size[1] * size[2]))
    through = Window(*((own[0], one[1]) for one, own in zip(_POINT, window, strict=True)))
    out = _pool(op, rows, through, (size[0], rows.shape[-1]), divisor, **flags)
    return convert(dense(views.reshape(out, (*x.shape[:-3], *size))), x.dtype)


def _window(
    size: Dims, stride: Dims | None, padding: Dims, dilation: Dims, rank: int = 2
) -> Window:
    window = Window.of(size, size if stride in (None, ()) else stride or 0, padding, dilation, rank)
    if any(2 * pad > n for pad, n in zip(window.padding, window.size, strict=True)):
        raise ArgumentError(f"padding, {padding}, must be at most half the window, {size}.")
    return window


@operator
@_with_dense_result
def max_pool2d(
    input: Value,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value | tuple[Value, Value]:
    """The greatest element of each window, and if asked its position in the image. NaN wins."""
    window = _window(kernel_size, stride, padding, dilation)
    return _max_pool(input, window, ceil_mode, return_indices)


@operator
def max_pool3d(
    input: Value,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    dilation: Dims = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Value | tuple[Value, Value]:
    """max_pool2d for volumes."""
    window = _window(kernel_size, stride, padding, dilation, 3)
    return _max_pool(input, window, ceil_mode, return_indices)


def _max_pool(
    x: Value, window: Window, ceil_mode: bool, return_indices: bool
) -> Value | tuple[Value, Value]:
    _require_image(x, rank := len(window.size))
    size = window.positions(x.shape[-rank:], ceil_mode)
    if x.dtype.is_floating_point and not return_indices:
        return _pool("max", x, window, size) if rank == 2 else _pool_volume("max", x, window, size)
    found = window_maxima(x, sliding(x, window, size, skip_padding=True))
    return found if return_indices else found[0]


@operator
def adaptive_max_pool2d(
    input: Value, output_size: OutputSize, return_indices: bool = False
) -> Value | tuple[Value, Value]:
    """The greatest of each of as many even windows as output_size asks. None keeps a size."""
    size = _adaptive_size(input, output_size, 2)
    if return_indices:
        return window_maxima(input, even(input, size))
    return dense(_adaptive_pool("max", input, size))


@operator
def adaptive_max_pool3d(
    input: Value, output_size: OutputSize, return_indices: bool = False
) -> Value | tuple[Value, Value]:
    """adaptive_max_pool2d for volumes."""
    size = _adaptive_size(input, output_size, 3)
    if return_indices:
        return window_maxima(input, even(input, size))
    return _adaptive_pool("max", input, size)


@operator(_traits=Trait.REDUCES)
@_with_dense_result
def avg_pool2d(
    input: Value,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    """The mean of each window."""
    _require_image(input)
    divisor, window = _divisor(divisor_override), _window(kernel_size, stride, padding, 1)
    size = window.positions(input.shape[-2:], ceil_mode)
    if input.dtype.is_floating_point:
        return _pool("mean", input, window, size, divisor, counts_padding=count_include_pad)
    counted = window.padding if count_include_pad else (0, 0)
    return window_means(input, sliding(input, window, size), counted, divisor)


@operator(_traits=Trait.REDUCES)
def avg_pool3d(
    input: Value,
    kernel_size: Dims,
    stride: Dims | None = None,
    padding: Dims = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    """avg_pool2d for volumes."""
    _require_image(input, 3)
    divisor, window = _divisor(divisor_override), _window(kernel_size, stride, padding, 1, 3)
    if any(n < taps for n, taps in zip(input.shape[-3:], window.size, strict=True)):
        raise ArgumentError(f"The window, {window.size}, is larger than a volume of {input.shape}.")
    size = window.positions(input.shape[-3:], ceil_mode)
    if input.dtype.is_floating_point:
        return _pool_volume("mean", input, window, size, divisor, counts_padding=count_include_pad)
    counted = window.padding if count_include_pad else (0, 0, 0)
    return window_means(input, sliding(input, window, size), counted, divisor)


def _divisor(override: int | None) -> int:
    """0 stands for the number of elements in the window."""
    if override == 0:
        raise ArgumentError("divisor_override must not be 0.")
    return override or 0


@operator(_traits=Trait.REDUCES)
@_with_dense_result
def adaptive_avg_pool2d(input: Value, output_size: OutputSize) -> Value:
    """The means of as many even windows as output_size asks. None keeps a size."""
    return _adaptive_pool("mean", input, _adaptive_size(input, output_size, 2))


@operator(_traits=Trait.REDUCES)
def adaptive_avg_pool3d(input: Value, output_size: OutputSize) -> Value:
    """adaptive_avg_pool2d for volumes."""
    return _adaptive_pool("mean", input, _adaptive_size(input, output_size, 3))


def _adaptive_size(x: Value, wanted: OutputSize, rank: int) -> Shape:
    require_floats(x)
    if x.ndim - rank not in (1, 2) or 0 in x.shape[-rank:]:
        raise ArgumentError(
            f"It takes {rank + 1} or {rank + 2} dimensions, and the last {rank} cannot be empty, "
            f"but the shape is {x.shape}."
        )
    if isinstance(wanted, Sequence):
        if len(wanted) != rank:
            raise ArgumentError(f"output_size must be one size or {rank}, not {wanted}.")
        pairs = zip(wanted, x.shape[-rank:], strict=True)
        wanted = [own if each is None else each for each, own in pairs]
    return per_side(wanted, "output_size", 0, rank)


def _adaptive_pool(op: str, x: Value, size: Shape) -> Value:
    rank = len(size)
    if size == (1,) * rank and op == "mean":
        return mean(x, tuple(range(-rank, 0)), True)
    if 0 in size or not x.size:
        return x.device.empty((*x.shape[:-rank], *size), x.dtype, x.storage)
    pool = _pool if rank == 2 else _pool_volume
    return pool(op, x, Window.of(1, 1, 0, 1, rank), size, adaptive=True)
