"""Launchers of the elementwise template: maps, casts and copies."""

from collections.abc import Mapping
from typing import Any

from shaderloom.core.dtypes import OPERATOR_DTYPES, DType
from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import Shape, dense_spec
from shaderloom.ops.planning.plan import Launched, Number, Plan, Value
from shaderloom.ops.planning.promotion import require_held, require_operator_dtype
from shaderloom.ops.planning.shapes import broadcast_shapes, broadcast_to, coalesce, without_repeats
from shaderloom.ops.planning.strided import strided_arguments, strided_rank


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
    """A texture if the first operand is one, rows are whole vec4s, and everything fits."""
    first = operands[0]
    if first.storage == "buffer" or columns % 4:
        return "buffer"
    shapes = (shape, *(each.shape for each in operands))
    fits = {fitting_storage(first.device, each, first.dtype, "texture") for each in shapes}
    return "buffer" if "buffer" in fits else "texture"


def parameters_of(plan: Plan, family: str) -> Mapping[str, Any]:
    """The template parameters of a family, for those that all of its variants share."""
    return plan.registry.first(family).parameters


def map_operands(
    family: str,
    operands: Mapping[str, Value | Number],
    dtype: DType,
    scalars: Mapping[str, Number] | None = None,
    result_dtype: DType | None = None,
    **selectors: Any,
) -> Value:
    """Broadcast the operands, convert the tensors to `dtype`, and run one row of a family."""
    tensors = {name: each for name, each in operands.items() if isinstance(each, Value)}
    plan = next(iter(tensors.values())).device
    shape = broadcast_shapes(*(each.shape for each in tensors.values()))
    storage = common_storage(plan, shape, dtype, *tensors.values())
    views = {
        name: broadcast_to(
            convert(each, each.dtype if name == "condition" else dtype, storage), shape
        )
        for name, each in tensors.items()
    }
    numbers: dict[str, Any] = {f"{k}_scalar": x for k, x in operands.items() if k not in tensors}
    numbers |= scalars or {}
    for each in numbers.values():
        require_held(each, plan.capabilities.physical_dtype(dtype))
    accesses = {f"{name}_access": "SCALAR" for name in operands if name not in tensors}
    out = plan.empty(shape, result_dtype or dtype, storage)
    launch_map(family, selectors, views, out, **numbers, **accesses)
    return out


def launch_map(
    family: str,
    selectors: Mapping[str, Any],
    views: Mapping[str, Value],
    out: Value,
    /,
    **values: Any,
) -> Launched | None:
    """Run a kernel over views that have the shape of `out`, which is dense."""
    if not out.size:
        return None
    max_rank = parameters_of(out.device, family)["max_rank"]
    if strided_rank(out.shape, views) > max_rank:
        views = {name: dense(view) for name, view in views.items()}
    arguments = strided_arguments(out.shape, {k: x.bindable() for k, x in views.items()}, max_rank)
    return out.device.launch(family, selectors, **arguments, **values, out=out)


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
        launch_map("cast", {}, {"x": x}, out)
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
    views = {"x": x.bindable(), "out": target.bindable()}
    arguments = strided_arguments(x.shape, views, parameters_of(x.device, "copy")["max_rank"])
    if arguments["out_access"] == "DENSE" and not owns_padding:
        arguments["out_access"] = "BY_ELEMENT" if x.size % 4 else "BY_VEC4"
    x.device.launch("copy", {}, **arguments)


def overwrite(target: Value, x: Value) -> None:
    """Give any view the elements of x, unless x is that view."""
    if x.slot == target.slot:
        return None
    if any(not step and n > 1 for n, step in zip(target.shape, target.spec.strides, strict=True)):
        raise ArgumentError("An expanded tensor cannot be written in place. Clone it first.")
    x = convert(x, x.dtype, "buffer" if x.storage == "texture2d" else None)
    if target.storage == "buffer":
        return copy_into(target, x)
    # Part of a texel cannot be stored, so the whole texture passes through a buffer.
    count = target.device.slot_bytes[target.slot] // target.spec.physical.itemsize
    whole = target.strided((count,), shift=-target.spec.offset)
    staged = copy(whole, "buffer")
    copy_into(staged.strided(target.shape, target.spec.strides, target.spec.offset), x)
    return copy_into(whole, staged, owns_padding=True)


def _transposed(x: Value, out: Value) -> bool:
    """Copy with the tiled kernel, if x is a dense batch of matrices with its last two swapped."""
    if not x.size or x.spec.offset or x.storage != out.storage or x.dtype not in OPERATOR_DTYPES:
        return False
    sizes, (strides,) = coalesce(x.shape, [x.spec.strides])
    if len(sizes) not in (2, 3) or x.storage == "texture2d":
        return False
    rows, columns, *batch = sizes
    if strides != [columns, 1, rows * columns][: len(sizes)] or rows % 4 or columns % 4:
        return False
    source, target = x.strided((*batch, rows, columns)), out.strided((*batch, columns, rows))
    x.device.launch("transpose", {}, x=source.bindable(), out=target)
    return True
