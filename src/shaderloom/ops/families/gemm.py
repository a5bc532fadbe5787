"""The launcher of gemm/gemm.glsl: it picks a path and a tile, and splits k where that pays."""

import math
from contextlib import suppress
from typing import Any

from shaderloom.core.dtypes import DType, bfloat16, float32
from shaderloom.core.errors import ArgumentError, KernelLookupError, UnsupportedError
from shaderloom.core.specs import Shape, ceil_div
from shaderloom.ops.families.epilogue import Epilogue, dummy_bindings
from shaderloom.ops.families.gemm_operands import Codes, Matrices
from shaderloom.ops.families.maps import convert, storage_for_rows
from shaderloom.ops.families.matrix_hardware import holds_subgroups, matrix_arguments, matrix_for
from shaderloom.ops.planning.plan import Value
from shaderloom.registry import Kernel

FEW_ROWS, FEW_ROWS_ACROSS, FEW_ROWS_SHALLOW, SMALL, MEDIUM, LARGE = range(6)
"""The size classes of variants/gemm.yaml."""

_MAX_FEW_ROWS = 8
# Vulkan does not say how many workgroups fill a device. This many fill a large GPU.
_ENOUGH_TILES = 128
_MERGE_GROUP = 64
# lavapipe ends a shader's loops after 65,535 turns in all.
_MAX_DEPTH_EACH = 1 << 15


def rounds_to_bfloat16(fp32_precision: str, dtype: DType) -> bool:
    if fp32_precision not in ("ieee", "bf16"):
        raise ArgumentError(f"fp32_precision is 'ieee' or 'bf16', not {fp32_precision!r}.")
    return fp32_precision == "bf16" and dtype is float32


def require_floats(*tensors: Value) -> DType:
    first = tensors[0].dtype
    if any(each.dtype is not first for each in tensors):
        dtypes = " and ".join(each.dtype for each in tensors)
        raise ArgumentError(f"The operands must have one dtype, and are {dtypes}.")
    if not first.is_floating_point:
        raise UnsupportedError(f"It takes float32, float16 or bfloat16, but not {first}.")
    return first


def multiply(
    a: Matrices, b: Matrices, shape: Shape, epilogue: Epilogue, rounds_operands: bool = False
) -> Value:
    """Return the products of a's lines with b's, as a dense tensor of `shape`."""
    plan, (outer, inner, rows, depth) = a.view.device, a.view.shape
    dtype = a.view.dtype if a.view.dtype.is_floating_point else float32
    sizes, alike = (outer, inner, rows, b.lines), _operands(a, b) == "alike"
    storage = storage_for_rows(shape, b.lines, a.view, b.view) if alike else "buffer"
    out = plan.empty(shape, dtype, storage)
    size_class = _size_class(sizes, depth, b.along_k)
    if plan.capabilities.kind == "cpu":
        # Larger tiles gain it nothing, and take seconds to compile.
        size_class = min(size_class, SMALL)
    kernel, a, b = _choose(a, b, out, size_class, rounds_operands)
    arguments = _path_arguments(kernel, a, b, rounds_operands)

    tile_m, tile_n, tile_k = ({**kernel.constants, **arguments}[f"tile_{axis}"] for axis in "mnk")
    tiles = outer * inner * ceil_div(rows, tile_m) * ceil_div(b.lines, tile_n)
    texels = outer * inner * rows * ceil_div(b.lines, 4)
    wanted = _ENOUGH_TILES * (2 if size_class >= SMALL else 8) // tiles
    depth_each = _depth_each(depth, tile_k, min(wanted, plan.most_bytes // (16 * texels)))
    splits = ceil_div(depth, depth_each)
    finishing = dummy_bindings(arguments["a"]) | epilogue.arguments(out, sizes)
    finishing["partials"] = plan.empty((splits * texels if splits > 1 else 1, 4), float32, "buffer")
    plan.dispatch(
        epilogue.kernel(kernel) if splits == 1 else kernel,
        tiles * splits,
        depth=depth,
        depth_each=depth_each,
        batches=outer * inner,
        ragged_k=depth % tile_k != 0,
        splits_k=splits > 1,
        **arguments,
        **finishing,
    )
    if splits > 1:
        merge = epilogue.kernel(plan.kernel("gemm_merge", **output_selectors(out)))
        groups = ceil_div(texels, _MERGE_GROUP)
        plan.dispatch(merge, groups, texels=texels, splits=splits, **finishing)
    return out


def _choose(
    a: Matrices, b: Matrices, out: Value, size_class: int, rounds_operands: bool
) -> tuple[Kernel, Matrices, Matrices]:
    """The variant, and the operands as it reads them."""
    operands, storage = _operands(a, b), out.storage
    suits_matrices = size_class >= SMALL and storage == "buffer"
    # Two casts cost less than reading float32 for every tile.
    casts = suits_matrices and rounds_operands
    if casts and (kernel := _cooperative_kernel(out, "bfloat16_products", bfloat16, size_class)):
        return kernel, a.held_as(bfloat16, storage), b.held_as(bfloat16, storage)
    kernel = _cooperative_kernel(out, operands, out.dtype, size_class) if suits_matrices else None
    if kernel is None:
        path = "tiled" if size_class >= SMALL else "few_rows"
        kernel = _nearest_kernel(out, size_class, path=path, operands=operands)
    b_dtype = out.dtype if operands == "alike" else b.view.dtype
    return kernel, a.held_as(a.view.dtype, storage), b.held_as(b_dtype, storage)


def _path_arguments(
    kernel: Kernel, a: Matrices, b: Matrices, rounds_operands: bool
) -> dict[str, Any]:
    device, path = a.view.device.capabilities, kernel.axes["path"]
    tile = {name: int(size) for name, size in kernel.constants.items() if isinstance(size, int)}
    arguments: dict[str, Any] = {"image_sizes": [1, 1, 1], **b.arguments("b")}
    arguments["unrolls"] = device.kind != "cpu"
    longest_run = 8
    if path == "few_rows":
        arguments |= a.laid_along_k().arguments("a")
        arguments["tile_m"] = min(1 << (a.lines - 1).bit_length(), _MAX_FEW_ROWS)
        longest_run = tile["tile_k"] * tile["tile_n"] // 4 // tile["group_size"]
    else:
        arguments |= a.arguments("a")
    arguments["b_run"] = math.gcd(arguments["b_run"], longest_run)
    if path == "cooperative":
        matrix = matrix_for(device, a.view.dtype)
        assert matrix
        arguments |= matrix_arguments(device, matrix, _subgroups(kernel))
    elif rounds_operands:
        arguments["rounds_operands"] = True
    return arguments


def output_selectors(out: Value) -> dict[str, Any]:
    return {"dtype": out.spec.physical, "logical_dtype": out.dtype, "storage": out.storage}


def in_storage_of(x: Value, out: Value) -> Value:
    """Give a result that had to be made in a buffer the storage of the input."""
    return out if x.storage == "buffer" else convert(out, out.dtype, "texture")


def _operands(a: Matrices, b: Matrices) -> str:
    if isinstance(b, Codes):
        return b.operands
    held = b.view.spec.physical
    return "alike" if held is a.view.spec.physical else f"{held}_weights"


def _size_class(sizes: Shape, depth: int, along_k: bool) -> int:
    outer, inner, rows, columns = sizes
    if rows <= _MAX_FEW_ROWS:
        return FEW_ROWS_ACROSS if not along_k else FEW_ROWS if depth >= 2048 else FEW_ROWS_SHALLOW
    for size_class, side in ((LARGE, 128), (MEDIUM, 64)):
        tiles = outer * inner * ceil_div(rows, side) * ceil_div(columns, side)
        if tiles >= _ENOUGH_TILES and min(rows, columns) > side // 2:
            return size_class
    return SMALL


def _subgroups(kernel: Kernel) -> int:
    return math.prod(int(kernel.constants[f"subgroups_{axis}"]) for axis in "mnk")


def _nearest_kernel(out: Value, size_class: int, **selectors: Any) -> Kernel:
    """Rarer operands have one tile for few rows and one for many, and so do weaker devices."""
    plan, selectors = out.device, selectors | output_selectors(out)
    with suppress(KernelLookupError):
        return plan.kernel("gemm", size_class=size_class, **selectors)
    return plan.kernel("gemm", size_class=MEDIUM if size_class >= SMALL else FEW_ROWS, **selectors)


def _cooperative_kernel(out: Value, operands: str, dtype: DType, size_class: int) -> Kernel | None:
    device = out.device.capabilities
    if matrix_for(device, dtype) and device.physical_dtype(dtype) is dtype:
        # The compiler may have been too old to build it.
        with suppress(KernelLookupError):
            kernel = _nearest_kernel(out, size_class, path="cooperative", operands=operands)
            return kernel if holds_subgroups(device, _subgroups(kernel)) else None
    return None


def _depth_each(depth: int, tile_k: int, wanted_splits: int) -> int:
    """How much of k one workgroup takes. Splitting it costs a second dispatch."""
    steps = ceil_div(depth, tile_k)
    splits = min(wanted_splits, steps // 4) if steps >= 16 else 1
    return min(ceil_div(steps, max(splits, 1)) * tile_k, _MAX_DEPTH_EACH)
