"""Python's operators for every kind of tensor, and `x.NAME(...)` for `sl.ops.NAME(x, ...)`."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn, Self

from shaderloom.core.errors import ArgumentError
from shaderloom.ops.planning.operator import NO_WRITES, OPERATORS

_TAKE_SIZES = ("reshape", "permute", "expand", "repeat", "flip")


def _operator(name: str) -> Any:
    if op := OPERATORS.get(name):
        return op
    # Imported late, because the operators' modules import this one.
    from shaderloom.ops.catalog import operators

    return operators().get(name)


def _forward(name: str) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        return _operator(name)(self, other)

    return method


def _reflected(name: str) -> Callable[[Any, Any], Any]:
    return lambda self, other: _operator(name)(other, self)


class Operand:
    __slots__ = ()

    # Makes NumPy's scalars hand `np.float32(2) * x` over, rather than fetch x.
    __array_priority__ = 100

    __add__ = __radd__ = _forward("add")
    __mul__ = __rmul__ = _forward("mul")
    __and__ = __rand__ = _forward("bitwise_and")
    __or__ = __ror__ = _forward("bitwise_or")
    __xor__ = __rxor__ = _forward("bitwise_xor")
    __sub__, __rsub__ = _forward("sub"), _reflected("sub")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("pow"), _reflected("pow")
    __truediv__, __matmul__ = _forward("div"), _forward("matmul")
    __eq__, __ne__ = _forward("eq"), _forward("ne")
    __lt__, __le__ = _forward("lt"), _forward("le")
    __gt__, __ge__ = _forward("gt"), _forward("ge")
    __hash__ = object.__hash__

    def __rtruediv__(self, other: Any) -> Any:
        # As torch.Tensor does it, which rounds twice.
        return _operator("mul")(self.reciprocal(), other)

    def __neg__(self) -> Any:
        return self.neg()

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Any:
        return self.abs()

    def __invert__(self) -> Any:
        return self.bitwise_not()

    def __getitem__(self, key: Any) -> Any:
        return _operator("getitem")(self, key if isinstance(key, tuple) else (key,))

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise ArgumentError(f"{NO_WRITES} Use where, masked_fill or cat.")

    @property
    def T(self) -> Any:
        return self.permute(range(self.ndim)[::-1])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "device":
            raise AttributeError(f"A tensor has no attribute {name!r}.")
        if not (op := _operator(name)):
            from shaderloom.ops.catalog import explain_unknown, operators_of

            if not (op := operators_of(self.device.registry).get(name)):
                raise AttributeError(f"A tensor has no attribute {name!r}.{explain_unknown(name)}")
        if name == "where":
            return lambda condition, other: op(condition, self, other)
        if name in _TAKE_SIZES:
            return lambda *sizes, **named: op(self, *_as_one_list(sizes), **named)
        return partial(op, self)


def _as_one_list(sizes: tuple[Any, ...]) -> tuple[Any, ...]:
    """Accept both `x.reshape(2, 3)` and `x.reshape((2, 3))`."""
    if len(sizes) == 1 and isinstance(sizes[0], list | tuple | range):
        return (tuple(sizes[0]),)
    return (sizes,) if sizes else ()
