"""What it means for a result to be right, and the table shown when it is not."""

from collections.abc import Iterable, Mapping
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from shaderloom.core.errors import ArgumentError
from shaderloom.core.tables import aligned

Array = NDArray[Any]

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
_MANTISSA_BITS = {"float16": 10, "bfloat16": 7, "float32": 23, "float64": 52}
_FLUSHED = (np.dtype(np.float32), BFLOAT16)
_FARTHEST = np.iinfo(np.int64).max
_ROWS_SHOWN = 8


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "f" or dtype == BFLOAT16


def as_array(value: Any) -> Array:
    """Convert an array, a scalar, or a tensor of ours or of torch's, keeping its dtype."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        if str(value.dtype) == "torch.bfloat16":
            with np.errstate(invalid="ignore"):
                return np.asarray(value.float().numpy()).astype(BFLOAT16)
    return np.asarray(value.numpy() if hasattr(value, "numpy") else value)


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")


def ulp_distance(actual: Any, expected: Any) -> NDArray[np.int64]:
    """Count the steps between the floats of two arrays of one dtype.

    The two zeros are 0 apart, and so are two NaNs. A NaN and a number are as far apart as int64
    can say.
    """
    actual, expected = as_array(actual), as_array(expected)
    if actual.dtype != expected.dtype or not is_float(actual.dtype):
        raise ArgumentError(
            f"ulp_distance needs floats of one dtype, not {actual.dtype} and {expected.dtype}."
        )
    first, second = _magnitude(actual), _magnitude(expected)
    across_zero = first + np.minimum(second, _FARTHEST - first)
    same_sign = _is_negative(actual) == _is_negative(expected)
    distance = np.where(same_sign, np.abs(first - second), across_zero)
    infinity = _infinity_bits(actual.dtype)
    first_nan, second_nan = first > infinity, second > infinity
    return np.where(first_nan | second_nan, (first_nan != second_nan) * _FARTHEST, distance)


def assert_matches(
    actual: Any,
    expected: Any,
    *,
    ulp: float = 0,
    rtol: float = 0,
    atol: float | Array = 0,
    accept: Iterable[Any] = (),
    inputs: Mapping[str, Any] | None = None,
) -> None:
    """Raise `AssertionError` unless `actual` has the shape, dtype and values of `expected`.

    NaN, infinities, the sign of zero, integers and booleans must match exactly. Other floats may be
    `ulp` steps of their dtype away, or `atol + rtol * |expected|`; where `atol` is positive, the
    sign of a zero is free. A float32 or bfloat16 subnormal may be flushed to a zero of its sign.
    An element is also right if it matches one of the arrays in `accept`. A failure shows `inputs`
    at the wrong positions.
    """
    __tracebackhide__ = True
    if problem := describe_mismatch(
        as_array(actual),
        as_array(expected),
        ulp=ulp,
        rtol=rtol,
        atol=atol,
        accept=accept,
        inputs=inputs or {},
    ):
        raise AssertionError(problem)


def describe_mismatch(
    actual: Array,
    expected: Array,
    *,
    ulp: float,
    rtol: float,
    atol: float | Array,
    accept: Iterable[Any],
    inputs: Mapping[str, Any],
    unwritten: Array | None = None,
) -> str | None:
    """Say how two arrays differ, if they do. `unwritten` marks elements that are still poison."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return (
            f"Expected {expected.dtype} of shape {expected.shape}, "
            f"but got {actual.dtype} of shape {actual.shape}."
        )
    flat = actual.reshape(-1)
    wrong = np.flatnonzero(bits(flat) != bits(expected.reshape(-1)))
    for candidate in (expected, *accept):
        if not wrong.size:
            break
        right = _pick(as_array(candidate), actual.shape, wrong).astype(actual.dtype, copy=False)
        slack = _pick(np.asarray(atol, np.float64), actual.shape, wrong)
        wrong = wrong[~_is_close(flat[wrong], right, ulp, rtol, slack)]
    if not wrong.size:
        return None

    summary = f"{wrong.size} of {actual.size} {actual.dtype} elements are wrong"
    if is_float(actual.dtype):
        summary += f" (allowed: {_allowance(ulp, rtol, atol)})"
    return "\n".join([f"{summary}:", *_table(actual, expected, wrong, inputs, unwritten)])


def _magnitude(array: Array) -> NDArray[np.int64]:
    return np.asarray(bits(array) & ((1 << (8 * array.itemsize - 1)) - 1), dtype=np.int64)


def _is_negative(array: Array) -> Array:
    return array.view(f"i{array.itemsize}") < 0


def _infinity_bits(dtype: np.dtype[Any]) -> int:
    return (1 << (8 * dtype.itemsize - 1)) - (1 << _MANTISSA_BITS[dtype.name])


def _pick(array: Array, shape: tuple[int, ...], positions: Array) -> Array:
    if not array.ndim:
        return np.full(positions.size, array)
    return np.asarray(np.broadcast_to(array, shape).reshape(-1)[positions])


def _is_close(actual: Array, expected: Array, ulp: float, rtol: float, atol: Array) -> Array:
    if not is_float(actual.dtype):
        return np.asarray(actual == expected)
    infinity = _infinity_bits(actual.dtype)
    got, wanted = _magnitude(actual), _magnitude(expected)
    same_sign = _is_negative(actual) == _is_negative(expected)

    across_zero = (got > 0) & (wanted > 0) & (got <= ulp - wanted)
    close = np.where(same_sign, np.abs(got - wanted) <= ulp, across_zero)
    if actual.dtype in _FLUSHED:
        smallest_normal = 1 << _MANTISSA_BITS[actual.dtype.name]
        close |= same_sign & (got == 0) & (wanted - ulp < smallest_normal)
    if rtol or atol.any():
        with np.errstate(all="ignore"):
            target = expected.astype(np.float64)
            bound = atol + rtol * np.abs(target)
            close |= (bound > 0) & (np.abs(actual.astype(np.float64) - target) <= bound)

    finite = (got < infinity) & (wanted < infinity)
    both_nan = (got > infinity) & (wanted > infinity)
    return np.where(finite, close, both_nan | (same_sign & (got == wanted)))


def _allowance(ulp: float, rtol: float, atol: float | Array) -> str:
    parts = [f"{ulp:g} ULP"]
    if rtol:
        parts.append(f"rtol {rtol:g}")
    if np.any(np.asarray(atol) > np.finfo(np.float32).tiny):
        parts.append(f"atol {'up to ' if np.ndim(atol) else ''}{np.max(atol):.3g}")
    return ", ".join(parts)


def show(value: Any) -> str:
    """Print a scalar with the digits that tell it from its neighbours."""
    if isinstance(value, np.generic) and value.dtype in (BFLOAT16, np.float16):
        value = np.float32(value)
    return str(value)


def _table(
    actual: Array, expected: Array, wrong: Array, inputs: Mapping[str, Any], unwritten: Array | None
) -> list[str]:
    shape, shown = actual.shape, wrong[:_ROWS_SHOWN]
    columns = {"index": [str(list(map(int, np.unravel_index(i, shape)))) for i in shown]}
    others = []
    for name, value in inputs.items():
        if not hasattr(value, "shape") or isinstance(value, np.generic):
            others.append(f"{name} = {show(value)}")
            continue
        array = as_array(value)
        if _broadcasts(array.shape, shape):
            columns[f"{name} (input)"] = [show(v) for v in _pick(array, shape, shown)]
        else:
            text = np.array2string(array, threshold=32, edgeitems=4, formatter={"all": show})
            others.append(f"{name} = {array.dtype} of shape {array.shape}\n{text}")

    got, wanted = _pick(actual, shape, shown), _pick(expected, shape, shown)
    columns["expected"], columns["actual"] = [show(v) for v in wanted], [show(v) for v in got]
    missed = _pick(np.asarray(False if unwritten is None else unwritten), shape, shown)
    columns[""] = [
        "never written" if gone else _remark(got[i : i + 1], wanted[i : i + 1])
        for i, gone in enumerate(missed)
    ]

    lines = aligned([columns, *zip(*columns.values(), strict=True)], "  ")
    if wrong.size > shown.size:
        lines.append(f"  ... and {wrong.size - shown.size} more")
    return lines + [f"with {other}" for other in others]


def _broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


def _remark(actual: Array, expected: Array) -> str:
    if not is_float(actual.dtype):
        return ""
    if max(_magnitude(actual)[0], _magnitude(expected)[0]) >= _infinity_bits(actual.dtype):
        return ""
    distance = ulp_distance(actual, expected)[0]
    return f"{distance} ULP" if distance else "sign of zero"
