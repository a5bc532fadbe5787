"""Launchers of the elementwise template: maps, casts and copies."""

import math
from collections.abc import Mapping
from typing import Any

from shaderloom.core.dtypes import OPERATOR_DTYPES, DType
from shaderloom.core.specs import Shape, ceil_div, dense_spec
from shaderloom.ops.planning.plan import Number, Plan, Value
from shaderloom.ops.planning.promotion import require_held, require_operator_dtype
from shaderloom.ops.planning.shapes import broadcast_shapes, broadcast_to, coalesce, without_repeats
from shaderloom.ops.planning.strided import (
    BY_ELEMENT,
    BY_TEXEL,
    DENSE,
    SCALAR,
    strided_arguments,
    strided_rank,
)
from shaderloom.registry import Kernel

_GROUP = 128
_TRANSPOSE_TILE = (8, 16)
# From this many elements on a GPU is full, and each invocation gains by loading 32 bytes.
_LARGE = 1 << 20


def common_storage(plan: Plan, shape: Shape, dtype: DType, *operands: Value | Number) -> str:
    """The storage of the first of the largest tensors, if every texture needed would fit."""
    tensors = [each for each in operands if isinstance(each, Value)]
    if max(tensors, key=lambda each: each.size).storage == "buffer":
        return "buffer"
    shapes = (shape, *(each.shape for each in tensors))
    fits = all(fitting_storage(plan, each, dtype, "texture") == "texture" for each in shapes)
    return "texture" if fits else "buffer"


def fitting_storage(plan: Plan, shape: Shape, dtype: DType, storage: str) -> str:
    """The storage in which a kernel would make such a tensor from one in `storage`."""
    wanted = "texture" if storage == "texture2d" else storage
    return dense_spec(shape, dtype, wanted, plan.capabilities).storage


def storage_for_rows(shape: Shape, columns: int, *operands: Value) -> str:
    """A texture if the first operand is one, rows are whole texels, and everything fits."""
    first = operands[0]
    if first.storage == "buffer" or columns % 4:
        return "buffer"
    shapes = (shape, *(each.shape for each in operands))
    fits = {fitting_storage(first.device, each, first.dtype, "texture") for each in shapes}
    return "buffer" if "buffer" in fits else "texture"


def map_operands(
    family: str,
    operands: Mapping[str, Value | Number],
    dtype: DType,
    scalars: Mapping[str, Number] | None = None,
    **selectors: Any,
) -> Value:
    """Broadcast the operands, convert the tensors to `dtype`, and run one row of a family."""
    tensors = {name: each for name, each in operands.items() if isinstance(each, Value)}
    plan = next(iter(tensors.values())).device
    shape = broadcast_shapes(*(each.shape for each in tensors.values()))
    storage = common_storage(plan, shape, dtype, *tensors.values())
    physical = plan.capabilities.physical_dtype(dtype)
    if family != "where":
        selectors["logical_dtype"] = dtype
    kernel = plan.kernel(family, dtype=physical, storage=storage, **selectors)

    views = {
        name: broadcast_to(
            convert(each, each.dtype if name == "condition" else dtype, storage), shape
        )
        for name, each in tensors.items()
    }
    values: dict[str, Any] = dict(scalars or {})
    for name, each in operands.items():
        if name != "condition":
            values[f"{name}_scalar"] = 0 if isinstance(each, Value) else each
    for each in values.values():
        require_held(each, physical)
    out = plan.empty(shape, kernel.parameters["result_dtype"] or dtype, storage)
    for name in operands.keys() - tensors.keys():
        # The binding is never read, but needs some memory of the right kind.
        dummy = next((v for key, v in views.items() if key != "condition"), None)
        values[name] = plan.empty((1,), dtype, storage) if dummy is None else dummy.bindable()
        values |= {f"{name}_access": SCALAR, f"{name}_offset": 0, f"{name}_strides": [0] * 4}
    launch_map(kernel, views, out, values)
    return out


def launch_map(
    kernel: Kernel, views: Mapping[str, Value], out: Value, values: Mapping[str, Any]
) -> None:
    if not out.size:
        return
    max_rank = kernel.parameters["max_rank"]
    if strided_rank(out.shape, views) > max_rank:
        views = {name: dense(view) for name, view in views.items()}
    arguments = strided_arguments(
        out.shape, {name: view.bindable() for name, view in views.items()}, max_rank
    )
    _dispatch(kernel, out, {**arguments, **values, "out": out})


def _dispatch(kernel: Kernel, out: Value, arguments: Mapping[str, Any]) -> None:
    width = max(each.spec.physical.itemsize for each in arguments.values() if type(each) is Value)
    texels_each = min(max(8 // width, 1), 4) if out.size >= _LARGE else 1
    groups = ceil_div(out.size, 4 * _GROUP * texels_each)
    out.device.dispatch(kernel, groups, texels_each=texels_each, **arguments)


def convert(x: Value, dtype: DType, storage: str | None = None) -> Value:
    """Return x in a dtype and a storage: itself, if it has both already."""
    plan, storage = x.device, storage or x.storage
    if x.dtype is not dtype:
        require_operator_dtype(x.dtype)
        require_operator_dtype(dtype)
        # A texture that holds x may be too small for a wider dtype.
        working = fitting_storage(plan, x.shape, dtype, x.storage)
        x = x if x.storage == working else copy(x, working)
        out = plan.empty(x.shape, dtype, x.storage)
        kernel = plan.kernel(
            "cast",
            input_dtype=x.spec.physical,
            dtype=out.spec.physical,
            logical_dtype=dtype,
            storage=x.storage,
        )
        launch_map(kernel, {"x": x}, out, {"x_scalar": 0})
        x = out
    if x.storage == storage:
        return x
    return copy(x, storage)


def in_storage(x: Value, storage: str) -> Value:
    if x.storage == storage:
        return x
    return broadcast_to(convert(without_repeats(x), x.dtype, storage), x.shape)


def dense(x: Value, storage: str | None = None) -> Value:
    """Return x in row-major order from the start of its memory, in a storage that kernels take."""
    storage = storage or ("texture" if x.storage == "texture2d" else x.storage)
    return x.bindable() if x.spec.is_dense and x.storage == storage else copy(x, storage)


def copy(x: Value, storage: str | None = None) -> Value:
    """Return a dense copy."""
    plan = x.device
    storage = dense_spec(x.shape, x.dtype, storage or x.storage, plan.capabilities).storage
    if "texture2d" in (x.storage, storage) and "buffer" not in (x.storage, storage):
        x = copy(x, "buffer")
    out = plan.empty(x.shape, x.dtype, storage)
    if not _transposed(x, out):
        copy_into(out, x, owns_padding=True)
    return out


def copy_into(target: Value, x: Value, *, owns_padding: bool = False) -> None:
    """Write x to a view of its shape and dtype. In a texture the view must be whole texels."""
    if not x.size:
        return
    kernel = x.device.kernel(
        "copy", dtype=x.spec.physical, input_storage=x.storage, storage=target.storage
    )
    views = {"x": x.bindable(), "out": target.bindable()}
    arguments = strided_arguments(x.shape, views, kernel.parameters["max_rank"])
    if arguments["out_access"] == DENSE and not owns_padding:
        arguments["out_access"] = BY_ELEMENT if x.size % 4 else BY_TEXEL
    _dispatch(kernel, target, {**arguments, "x_scalar": 0})


def _transposed(x: Value, out: Value) -> bool:
    """Copy with the tiled kernel, if x is a dense batch of matrices with its last two swapped."""
    if not x.size or x.spec.offset or x.storage != out.storage or x.dtype not in OPERATOR_DTYPES:
        return False
    sizes, (strides,) = coalesce(x.shape, [x.spec.strides])
    if len(sizes) not in (2, 3) or sizes[0] % 4 or sizes[1] % 4:
        return False
    rows, columns = sizes[:2]
    if strides != [columns, 1, rows * columns][: len(sizes)]:
        return False
    blocks = (columns // 4, rows // 4)
    groups = math.prod(sizes[2:]) * math.prod(map(ceil_div, blocks, _TRANSPOSE_TILE))
    kernel = x.device.kernel("transpose", dtype=x.spec.physical, storage=x.storage)
    x.device.dispatch(kernel, groups, x=x.bindable(), out=out, blocks=blocks)
    return True
