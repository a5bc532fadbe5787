"""Runs the named rows of the `unary` and `binary` families, as their YAML describes them."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from shaderloom.core.dtypes import DType, as_dtype, bool_, float32
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.ops.families.maps import convert, copy, map_operands
from shaderloom.ops.planning.operator import NO_WRITES, Operator, Trait
from shaderloom.ops.planning.plan import Number, Value
from shaderloom.ops.planning.promotion import cast_scalar, checked_scalar, result_type
from shaderloom.registry import Registry

ROW_FAMILIES = ("unary", "binary")
_TRAITS = {
    **dict.fromkeys(("mul", "reciprocal", "sqrt", "rsqrt"), Trait.WIDE_RANGE),
    **dict.fromkeys(("exp", "exp2", "expm1", "log", "log2", "log10"), Trait.WIDE_RANGE),
    **dict.fromkeys(("sinh", "cosh"), Trait.WIDE_RANGE),
    **dict.fromkeys(("sin", "cos", "tan"), Trait.PERIODIC),
}


@dataclass
class ElementwiseRow:
    parameters: Mapping[str, Any]
    dtypes: list[DType]
    fusable: bool
    """Whether its expressions say all that its kernels compute, so that fused ones may use them."""
    added: bool
    """Whether it is a user's, whose GLSL may not suit a generated kernel."""

    def working_dtype(self, dtype: DType) -> DType:
        if dtype in self.dtypes:
            return dtype
        if self.parameters["other_dtypes"] == "promote":
            return float32
        raise ArgumentError(f"It takes {', '.join(self.dtypes)}, but not {dtype}.")


@lru_cache(maxsize=16)
def rows_of(registry: Registry, family: str) -> dict[str, ElementwiseRow]:
    rows: dict[str, ElementwiseRow] = {}
    kernels = registry.kernels(family) if family in registry.families else []
    first = registry.first(family).library.kernels(family) if kernels else []
    standard = {each.axes.get("op"): each.parameters for each in first}
    for kernel in kernels:
        own, name = kernel.parameters, kernel.axes.get("op")
        if name is None or "operands" not in own:
            continue
        row = rows.setdefault(str(name), ElementwiseRow(own, [], True, name not in standard))
        is_stock = kernel.standard_template or kernel.library.version == 1
        row.fusable &= is_stock and own == standard.get(name, row.parameters)
        if (dtype := as_dtype(kernel.axes["dtype"])) not in row.dtypes:
            row.dtypes.append(dtype)
    # A dtype whose variants a target dropped is held wider there, and must not be promoted.
    for skip in (skip for manifest in registry.manifests for skip in manifest.skipped):
        axes = skip.entry.axes
        if skip.family == family and (known := rows.get(str(axes.get("op")))) and "dtype" in axes:
            known.dtypes += {as_dtype(axes["dtype"])}.difference(known.dtypes)
    return rows


def _row(x: Value, family: str, op: str) -> ElementwiseRow:
    if row := rows_of(x.device.registry, family).get(op):
        return row
    raise UnsupportedError(
        f"The registry of this device has no {family} row '{op}'. "
        "Open it with registry=Registry.standard() | yours."
    )


def unary(op: str, x: Value, **scalars: Number) -> Value:
    row = _row(x, "unary", op)
    dtype = result_type(x)
    if row.parameters["other_dtypes"] == "keep" and dtype.kind in ("int", "uint"):
        return copy(x)
    dtype = row.working_dtype(dtype)
    given = unary_scalars(row, dtype, scalars)
    return map_operands("unary", {"x": x}, dtype, given, row.parameters["result_dtype"], op=op)


def unary_scalars(
    row: ElementwiseRow, dtype: DType, given: Mapping[str, Number]
) -> dict[str, Number]:
    own = row.parameters["scalar_type"] == "own" or not dtype.is_floating_point
    scalars = {**row.parameters["scalars"], **given}
    return {name: checked_scalar(each, dtype if own else float32) for name, each in scalars.items()}


def binary(op: str, a: Value | Number, b: Value | Number, **scalars: Number) -> Value:
    tensor = a if isinstance(a, Value) else b
    assert isinstance(tensor, Value)
    row = _row(tensor, "binary", op)
    dtype = row.working_dtype(result_type(a, b))
    scalars = {**row.parameters["scalars"], **scalars}
    scalars = {name: checked_scalar(each, dtype) for name, each in scalars.items()}

    # ATen multiplies and divides 16-bit floats by a single number at that number's own precision.
    wide = row.parameters["wide_scalar"] and dtype.is_floating_point
    a = a if isinstance(a, Value) else cast_scalar(a, dtype)
    if not isinstance(b, Value):
        b = cast_scalar(b, float32 if wide else dtype)
    elif wide and dtype.itemsize == 2 and b.size == 1 and b.dtype not in (dtype, bool_):
        a = convert(a, dtype) if isinstance(a, Value) else a
        return convert(map_operands("binary", {"a": a, "b": b}, float32, scalars, op=op), dtype)
    return map_operands(
        "binary", {"a": a, "b": b}, dtype, scalars, row.parameters["result_dtype"], op=op
    )


def row_operator(
    family: str, name: str, row: ElementwiseRow, kernels: Registry | None = None
) -> Operator:
    """Make the operator of a row that needs no Python of its own."""
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    operands: dict[str, Any] = {"input": Value}
    if family == "binary":
        operands = dict.fromkeys(("input", "other"), Value | Number)
    parameters = [inspect.Parameter(key, kind, annotation=hint) for key, hint in operands.items()]
    for key, default in row.parameters["scalars"].items():
        parameters.append(inspect.Parameter(key, kind, default=default, annotation=Number))
    if family == "unary":
        parameters.append(inspect.Parameter("inplace", kind, default=False, annotation=bool))
    signature = inspect.Signature(parameters)

    def definition(*args: Any, **kwargs: Any) -> Value:
        given = signature.bind(*args, **kwargs).arguments
        refuse_inplace(given.pop("inplace", False))
        tensors = [given.pop(key) for key in operands]
        return (unary if family == "unary" else binary)(name, *tensors, **given)

    definition.__name__ = definition.__qualname__ = name
    definition.__doc__ = f"Elementwise {name}" + (
        "." if kernels or row.added else ", as in PyTorch."
    )
    definition.__signature__ = signature  # type: ignore[attr-defined]
    traits = Trait.ELEMENTWISE | _TRAITS.get(name, Trait.NONE)
    return Operator(definition, traits=traits, rows=kernels)


def refuse_inplace(inplace: bool) -> None:
    if inplace:
        raise ArgumentError(NO_WRITES)
