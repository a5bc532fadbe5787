"""The distances between rows."""

import math

from shaderloom.core.dtypes import float32
from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import Shape
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import filled
from shaderloom.ops.families.elementwise import clamp, pow
from shaderloom.ops.families.gemm import require_floats
from shaderloom.ops.families.maps import convert
from shaderloom.ops.families.matmul import matmul
from shaderloom.ops.families.pairwise import pairwise
from shaderloom.ops.planning.operator import operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.shapes import broadcast_shapes

COMPUTE_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)
"""In the order of ATen's numbers for them."""

_TERMS = {0: "unequal", 1: "absolute", 2: "square", math.inf: "greatest"}
# With more rows than this, ATen by default finds Euclidean distances with a matmul.
_MAX_DIRECT_ROWS = 25


@operator
def cdist(x1: Value, x2: Value, p: float = 2.0, compute_mode: str = COMPUTE_MODES[0]) -> Value:
    """The p-norm of the difference of each row of x1 and each row of x2. Batches broadcast."""
    require_floats(x1, x2)
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1]:
        raise ArgumentError(f"It takes matrices of equally long rows, not {x1.shape}, {x2.shape}.")
    if compute_mode not in COMPUTE_MODES:
        raise ArgumentError(f"compute_mode is {' or '.join(COMPUTE_MODES)}, not {compute_mode!r}.")
    shape = (*broadcast_shapes(x1.shape[:-2], x2.shape[:-2]), x1.shape[-2], x2.shape[-2])
    if p == 2 and compute_mode != COMPUTE_MODES[2]:
        many = any(rows > _MAX_DIRECT_ROWS for rows in shape[-2:])
        if many or compute_mode == COMPUTE_MODES[1]:
            return convert(_by_matmul(convert(x1, float32), convert(x2, float32)), x1.dtype)
    return _distances(x1, x2, p, shape)


@operator
def pdist(input: Value, p: float = 2.0) -> Value:
    """The upper triangle of cdist(input, input, p), without its diagonal, row after row."""
    require_floats(input)
    if input.ndim != 2:
        raise ArgumentError(f"It takes a matrix, not a tensor of {input.shape}.")
    rows = input.shape[0]
    return _distances(input, input, p, (rows * (rows - 1) // 2,), condensed=True)


def _distances(a: Value, b: Value, p: float, shape: Shape, condensed: bool = False) -> Value:
    if not p >= 0:
        raise ArgumentError(f"p must be 0 or more, not {p}.")
    if not (math.prod(shape) and a.shape[-1]):
        return filled(a.device, shape, 0, a.dtype, a.storage)
    op, left = _TERMS.get(p, "power"), convert(a, float32)
    right = left if b is a else convert(b, float32)
    totals = pairwise(op, left, right, condensed=condensed, p=p if op == "power" else None)
    if op in ("square", "power"):
        totals = pow(totals, 1 / p)
    return convert(views.reshape(totals, shape), a.dtype, a.storage)


def _by_matmul(a: Value, b: Value) -> Value:
    """|a|^2 - 2 a.b + |b|^2, which is fast, and cancels where two rows are near each other."""
    b = views.transpose(b, -1, -2)
    squares = matmul(a, b, mul=-2, add=(b * b).sum(-2, True)) + (a * a).sum(-1, True)
    return pow(clamp(squares, 0.0), 0.5)
