"""grouped_mm: the matmuls of all experts of a mixture, in one dispatch."""

from shaderloom.core.dtypes import int32
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import filled
from shaderloom.ops.families.indexing import require_index
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.planning.operator import operator
from shaderloom.ops.planning.plan import Value


@operator
def grouped_mm(mat_a: Value, mat_b: Value, *, offs: Value) -> Value:
    """The rows of mat_a from offs[n - 1] to offs[n] times mat_b[n]. Later rows give zeros.

    It copies mat_b, unless that is the transpose of a contiguous [groups, N, K].
    """
    if (mat_a.ndim, mat_b.ndim) != (2, 3):
        raise UnsupportedError(
            f"It groups the rows of a matrix for a batch of matrices, and got {mat_a.shape} and "
            f"{mat_b.shape}. Transpose both to group columns, or use bmm."
        )
    require_index(offs)
    plan, (groups, size_k, columns) = mat_a.device, mat_b.shape
    if mat_a.shape[1] != size_k or offs.shape != (groups,):
        raise ArgumentError(f"{mat_a.shape} and offs of {offs.shape} do not suit {mat_b.shape}.")
    if mat_a.dtype is not mat_b.dtype or not mat_a.dtype.is_floating_point:
        raise ArgumentError(f"It takes floats of one dtype, not {mat_a.dtype} and {mat_b.dtype}.")
    shape = mat_a.shape[0], columns
    if not mat_a.size or not mat_b.size:
        return filled(plan, shape, 0, mat_a.dtype, mat_a.storage)

    weight = views.transpose(mat_b, 1, 2)
    if not weight.spec.is_contiguous or weight.storage != "buffer":
        weight = dense(weight, "buffer")
    each = size_k * columns * weight.spec.physical.itemsize
    held = groups if groups * each <= plan.max_bytes // 2 else max(plan.max_bytes // 2 // each, 1)
    operands = {"x": dense(mat_a, "buffer"), "offsets": dense(convert(offs, int32), "buffer")}
    operands["out"] = out = plan.empty(shape, mat_a.dtype)
    for number, piece in enumerate(views.split(weight, held)):
        plan.launch(
            "grouped_gemm", {}, **operands, weight=piece.bindable(), first_held=number * held
        )
    return convert(out, out.dtype, mat_a.storage)
