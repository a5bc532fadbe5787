"""col2im, which sums overlapping windows into an image: `fold`, and transposed convolution."""

import math

from shaderloom.core.dtypes import float32
from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import Shape
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import filled
from shaderloom.ops.families.gemm import require_numbers
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.matmul import matmul
from shaderloom.ops.families.reduce_kernels import accumulator
from shaderloom.ops.families.windows import Window, per_side
from shaderloom.ops.planning.operator import Operator, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.promotion import result_type
from shaderloom.ops.planning.shapes import Dims


def _overlap_add(columns: Value, window: Window, positions: Shape, shape: Shape) -> Value:
    """Sum [planes..., taps..., positions...] into `shape`, as accumulators in a buffer.

    The last dimension goes first, so that each pass finds its taps and positions dense.
    """
    plan, rank, dtype = columns.device, len(positions), accumulator(columns.dtype)
    if not (columns.size and math.prod(shape)):
        return filled(plan, shape, 0, dtype, "buffer")
    x, planes, image = convert(columns, dtype), math.prod(shape[:-rank]), shape[-rank:]
    for dim in reversed(range(rank)):
        taps, stride, padding, dilation = (each[dim] for each in window)
        outer, middle = planes * math.prod(window.size[:dim]), math.prod(positions[:dim])
        inner = math.prod(image[dim + 1 :])
        source = dense(x, "buffer").strided((outer, taps, middle, positions[dim], inner))
        x = plan.empty((outer, middle, image[dim], inner), dtype)
        steps = {"stride": stride, "padding": padding, "dilation": dilation}
        plan.launch("overlap_add", {}, x=source, out=x, size=image[dim], **steps)
    return x.strided(shape)


@operator
def fold(
    input: Value,
    output_size: Dims,
    kernel_size: Dims,
    dilation: Dims = 1,
    padding: Dims = 0,
    stride: Dims = 1,
) -> Value:
    """Sum the windows in [batch, channels * taps, windows] into [batch, channels, h, w]."""
    dtype = result_type(input)
    window = Window.of(kernel_size, stride, padding, dilation)
    image, taps = per_side(output_size, "output_size", 0), math.prod(window.size)
    if input.ndim not in (2, 3) or 0 in input.shape[-2:] or input.shape[-2] % taps:
        raise ArgumentError(
            f"It takes [channels * {taps} taps, windows], neither empty, or a batch of those, "
            f"not {input.shape}."
        )
    positions = window.positions(image)
    if input.shape[-1] != math.prod(positions):
        raise ArgumentError(
            f"An image of {image} has {positions} windows, and the input has {input.shape[-1]}."
        )
    shape = (*input.shape[:-2], input.shape[-2] // taps, *image)
    return convert(_overlap_add(input, window, positions, shape), dtype, input.storage)


@operator
def col2im(
    input: Value, output_size: Dims, kernel_size: Dims, dilation: Dims, padding: Dims, stride: Dims
) -> Value:
    """ATen's name for `fold`."""
    return fold(input, output_size, kernel_size, dilation, padding, stride)


def _transposed_convolution(rank: int) -> Operator:
    def definition(
        input: Value,
        weight: Value,
        bias: Value | None = None,
        stride: Dims = 1,
        padding: Dims = 0,
        output_padding: Dims = 0,
        groups: int = 1,
        dilation: Dims = 1,
        *,
        fp32_precision: str = "ieee",
    ) -> Value:
        """Each pixel adds its product with weight, [channels, out channels / groups, ...]."""
        dtype = require_numbers(input, weight, *([] if bias is None else [bias]))
        _require_shapes(input, weight, bias, groups, rank)
        window = Window.of(weight.shape[2:], stride, padding, dilation, rank)
        pixels, filters = input.shape[-rank:], weight.shape[1] * groups
        image = _spread_size(pixels, window, per_side(output_padding, "output_padding", 0, rank))
        batch, channels = input.shape[: -rank - 1], weight.shape[0] // groups

        # A product for each tap and pixel. They are rounded only once they are summed.
        working = float32 if dtype.is_floating_point else dtype
        left = views.reshape(convert(weight, working), (groups, channels, -1))
        right = views.reshape(
            convert(input, working), (*batch, groups, channels, math.prod(pixels))
        )
        products = matmul(views.transpose(left, 1, 2), right, fp32_precision=fp32_precision)
        out = _overlap_add(products, window, pixels, (*batch, filters, *image))
        if bias is not None:
            out = out + views.reshape(bias, (filters, *[1] * rank))
        return convert(out, dtype, input.storage)

    definition.__name__ = definition.__qualname__ = f"conv_transpose{rank}d"
    made = operator(definition)
    assert isinstance(made, Operator)
    return made


conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))


def _require_shapes(x: Value, weight: Value, bias: Value | None, groups: int, rank: int) -> None:
    if x.ndim - rank not in (1, 2) or weight.ndim != rank + 2:
        raise ArgumentError(
            f"It takes an input of {rank + 1} or {rank + 2} dimensions and a weight of {rank + 2}, "
            f"not {x.shape} and {weight.shape}."
        )
    channels = weight.shape[0]
    if groups < 1 or not weight.size or channels % groups or channels != x.shape[-rank - 1]:
        raise ArgumentError(
            f"A weight of {weight.shape} does not suit an input of {x.shape} in {groups} groups."
        )
    if bias is not None and bias.shape != (weight.shape[1] * groups,):
        raise ArgumentError(
            f"bias must have the shape {(weight.shape[1] * groups,)}, not {bias.shape}."
        )
    if 0 in x.shape[-rank:] and 0 not in x.shape[: -rank - 1]:
        raise ArgumentError(f"Only the batch of an input may be empty, and it is {x.shape}.")


def _spread_size(pixels: Shape, window: Window, extra: Shape) -> Shape:
    steps = zip(extra, window.stride, window.dilation, strict=True)
    if any(more >= stride and more >= dilation for more, stride, dilation in steps):
        raise ArgumentError(f"output_padding, {extra}, must be below the stride or the dilation.")
    sides = zip(pixels, window.stride, window.reach, window.padding, extra, strict=True)
    size = tuple((n - 1) * step + reach - 2 * pad + more for n, step, reach, pad, more in sides)
    if any(each < 1 for each in size) and 0 not in pixels:
        raise ArgumentError(f"A padding of {window.padding} leaves an image of {size}.")
    return size
