"""Matmul and convolution of integers, which the pairwise kernel takes and the GEMM does not."""

from shaderloom.core.errors import UnsupportedError
from shaderloom.core.specs import Shape
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import filled
from shaderloom.ops.families.epilogue import Epilogue
from shaderloom.ops.families.maps import convert
from shaderloom.ops.families.pairwise import pairwise
from shaderloom.ops.families.unfolding import sliding, unfolded
from shaderloom.ops.families.windows import Window
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.promotion import checked_scalar


def integer_matmul(a: Value, b: Value, shape: Shape, epilogue: Epilogue) -> Value:
    """A B', as a tensor of `shape`. It wraps round in the operands' dtype."""
    if epilogue.has_steps:
        raise UnsupportedError(f"An epilogue needs floats, and the operands are {a.dtype}.")
    if a.shape[-1]:
        out = convert(views.reshape(pairwise("product", a, b), shape), a.dtype, a.storage)
    else:
        out = filled(a.device, shape, 0, a.dtype, a.storage)
    if epilogue.alpha != 1:
        out = out * checked_scalar(epilogue.alpha, a.dtype)
    if epilogue.bias is not None:
        out = out.add(epilogue.bias, alpha=checked_scalar(epilogue.beta, a.dtype))
    return out


def integer_conv2d(
    x: Value, filters: Value, window: Window, shape: Shape, epilogue: Epilogue
) -> Value:
    """`filters` is [1, groups, filters of a group, channels of a group * taps]."""
    (images, channels, height, _), (rows, columns) = x.shape, shape[-2:]
    down, along = sliding(x, window, (rows, columns))
    strips = views.reshape(unfolded(x, -1, along, 0), (images * channels, height, -1))
    split = (images, filters.shape[1], -1, rows, window.size[0], columns, window.size[1])
    patches = views.permute(
        views.reshape(unfolded(strips, 1, down, 0), split), (0, 1, 3, 5, 2, 4, 6)
    )
    by_pixel = views.reshape(patches, (*split[:2], rows * columns, -1))
    return integer_matmul(filters, by_pixel, shape, epilogue)
