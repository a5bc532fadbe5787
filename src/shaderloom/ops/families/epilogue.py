"""What is fused after a GEMM, and the arguments with which gemm/epilogue.glsl does it."""

import inspect
import math
import re
import struct
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from shaderloom.core.dtypes import DType, float32
from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.core.specs import Shape
from shaderloom.ops.families import views
from shaderloom.ops.families.maps import convert, copy, in_storage
from shaderloom.ops.families.rows import ElementwiseRow, rows_of, unary_scalars, with_rows
from shaderloom.ops.planning.operator import Definition, Trait, operator
from shaderloom.ops.planning.plan import Dispatch, Number, Plan, Value
from shaderloom.ops.planning.promotion import cast_scalar, promote_types
from shaderloom.ops.planning.shapes import broadcast_to

_OPERANDS = ("bias", "mul", "add")


def activations(plan: Plan) -> dict[str, ElementwiseRow]:
    """The rows of the `unary` family that an epilogue can apply."""
    rows = rows_of(plan.registry, "unary").items()
    floats = {k: r for k, r in rows if r.parameters["float"] and not r.parameters["result_dtype"]}
    return {name: row for name, row in floats.items() if len(row.parameters["scalars"]) <= 2}


@dataclass(frozen=True)
class Epilogue:
    """expression(activation(alpha * A B + beta * bias) * mul + add)."""

    activation: str | None = None
    activation_args: Sequence[Number] = ()
    mul: Value | Number | None = None
    add: Value | Number | None = None
    expression: str | None = None
    rounding: str = "boundary"
    bias: Value | None = None
    alpha: Number = 1
    beta: Number = 1

    def __post_init__(self) -> None:
        if self.rounding not in ("eager", "boundary"):
            raise ArgumentError(f"rounding is 'eager' or 'boundary', not {self.rounding!r}.")

    @property
    def tensors(self) -> dict[str, Value]:
        operands = {name: getattr(self, name) for name in _OPERANDS}
        return {name: each for name, each in operands.items() if isinstance(each, Value)}

    def spread(self, shape: Shape, dtype: DType) -> Self:
        """Broadcast the tensors to the result, which they may not enlarge or promote."""
        spread: dict[str, Any] = {}
        for name, each in self.tensors.items():
            if each.ndim and promote_types(dtype, each.dtype) is not dtype:
                raise ArgumentError(f"{name} is {each.dtype}, and would promote a {dtype} result.")
            spread[name] = broadcast_to(convert(each, dtype), shape)
        return replace(self, **spread)

    def columns(self, start: int, end: int) -> Self:
        """The epilogue of a GEMM that makes only these columns of the result."""
        cut: dict[str, Any] = {k: views.slice(v, -1, start, end) for k, v in self.tensors.items()}
        if self.expression is not None and start:
            cut["expression"] = re.sub(r"\bcolumn\b", f"(column + {start}u)", self.expression)
        return replace(self, **cut)

    def customize(self, dispatch: Dispatch, plan: Plan) -> None:
        """Build a dispatch's kernel again, if the epilogue has GLSL that it lacks."""
        name = self.activation or ""
        variables = {} if self.expression is None else {"expression": self.expression}
        row = activations(plan)[name] if name else None
        added = {name: row} if row and (row.added or not row.fusable) else {}
        dispatch.kernel = with_rows(dispatch.kernel, {"unary": added}, **variables)
        dispatch.values |= {f"applies_{name}": True} if name else {}

    def arguments(self, out: Value, sizes: Shape, storage: str) -> dict[str, Any]:
        """`sizes` reads the result as (outer batches, inner batches, rows, columns).

        `storage` is that in which the variant takes the epilogue's tensors.
        """
        _, inner, rows, columns = sizes
        arguments: dict[str, Any] = {
            "out": out,
            "rows": rows,
            "columns": columns,
            "inner_batches": inner,
            "rounds_steps": self.rounding == "eager" and out.dtype is not float32,
            "alpha": cast_scalar(self.alpha, float32),
            "beta": cast_scalar(self.beta, float32),
            "activation_scalars": self._activation_scalars(out.device, out.dtype),
        }
        for name in _OPERANDS:
            operand, access, stride = getattr(self, name), "ABSENT", 0
            if isinstance(operand, Value):
                arguments[name], access, stride = _access(operand, storage, sizes)
            elif operand is not None:
                # As in ATen, a multiplier keeps float32's precision and an addend is rounded first.
                number = float(cast_scalar(operand, float32 if name == "mul" else out.dtype))
                (arguments[f"{name}_offset"],) = struct.unpack("I", struct.pack("f", number))
                access = "SCALAR"
            arguments |= {f"{name}_access": access, f"{name}_stride": stride}
        return arguments

    def _activation_scalars(self, plan: Plan, dtype: DType) -> list[Number]:
        if self.activation is None:
            return [0.0, 0.0]
        rows = activations(plan)
        if not (row := rows.get(self.activation)):
            raise ArgumentError(
                f"'{self.activation}' is not an activation.{did_you_mean(self.activation, rows)} "
                f"There are {', '.join(rows)}; pass any other as expression=."
            )
        names, given = list(row.parameters["scalars"]), self.activation_args
        if len(given) > len(names):
            raise ArgumentError(f"activation_args of {self.activation} are {names}, not {given}.")
        scalars = unary_scalars(row, dtype, dict(zip(names, given, strict=False)))
        return [*scalars.values(), 0.0, 0.0][:2]


def gemm_operator(definition: Definition) -> Definition:
    """Publish an operator with its `**epilogue` spelt out in its signature, for checks and docs."""
    signature = inspect.signature(definition)
    fused = [
        inspect.Parameter(
            each.name, inspect.Parameter.KEYWORD_ONLY, default=each.default, annotation=each.type
        )
        for each in fields(Epilogue)
        if each.name not in ("bias", "alpha", "beta")
    ]
    own = list(signature.parameters.values())[:-1]
    definition.__signature__ = signature.replace(parameters=own + fused)  # type: ignore[attr-defined]
    return operator(_traits=Trait.EPILOGUE)(definition)


def _access(x: Value, storage: str, sizes: Shape) -> tuple[Value, str, int]:
    """Return the operand to bind, its access and its stride."""
    outer, inner, rows, columns = sizes
    x = in_storage(x, storage)
    by_channel = views.reshaped_strides(x, (outer, inner * rows, columns))
    if by_channel and (outer == 1 or not by_channel[0]) and (columns == 1 or not by_channel[2]):
        return x.bindable(), "BY_CHANNEL", by_channel[1]
    all_rows = math.prod(sizes[:3])
    strides = views.reshaped_strides(x, (all_rows, columns))
    if strides is None or (columns > 1 and strides[1] != 1):
        x, strides = copy(x), [columns, 1]
    stride = strides[0] if all_rows > 1 else 0
    aligned = columns % 4 == stride % 4 == x.spec.offset % 4 == 0
    return x.bindable(), "BY_VEC4" if aligned else "BY_ELEMENT", stride
