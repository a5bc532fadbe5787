"""Checks a call's arguments against a graph's inputs, and finds the sizes that they settle."""

import itertools
import math
import operator
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shaderloom.core.dtypes import NO_STRUCTS, DType, bfloat16, find_dtype, float16, float32
from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.core.sizes import Evaluator, Size, Symbol, evaluate
from shaderloom.graph.ir import IR, Ref, symbol_names
from shaderloom.ops.planning.arguments import leaves
from shaderloom.runtime import Device, Tensor
from shaderloom.runtime.host import Array, read_host

SymbolValues = dict[str, int]

_NESTS = (tuple, list, dict)
_MAX_BINDINGS = 2048


class Boundary:
    def __init__(self, ir: IR, force_fp16: bool, float64_as_float32: bool) -> None:
        self.symbols = {symbol.name: symbol for symbol in ir.symbols}
        self._inputs = [
            (name, value, value.dtype.numpy if isinstance(value, Ref) else None)
            for name, value, _ in ir.inputs
        ]
        self.names = [each.name for each in ir.inputs]
        self._rounded = (bfloat16, float16) if force_fp16 else (bfloat16,)
        self._float64_as_float32 = float64_as_float32
        self.sizes: list[tuple[str, Any]] = []
        """What each number of a call is, and the size that it must equal."""
        for name, value, _ in ir.inputs:
            if isinstance(value, Ref):
                self.sizes += [(f"Dimension {n} of '{name}'", s) for n, s in enumerate(value.shape)]
            else:
                self.sizes.append((f"'{name}'", value))
        self._guards = {guard: symbol_names(guard) for guard in ir.guards}
        self._reads = ir.reads.keys()
        self.solutions = self._solve_order(ir)

    def arrange(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """Return one argument for each input. Tuples, lists and dicts of arrays are unpacked."""
        if len(args) == len(self.names) and not kwargs and not any(map(_nests, args)):
            return args
        listed = [each for arg in args for each in (leaves(arg) if _nests(arg) else [arg])]
        rest = self.names[len(listed) :]
        for name in kwargs:
            if name not in rest:
                hint = " It is given twice." if name in self.names else did_you_mean(name, rest)
                raise ArgumentError(f"{self._takes()}, and got '{name}'.{hint}")
        if len(listed) + len(kwargs) != len(self.names):
            raise ArgumentError(f"{self._takes()}, and got {len(listed) + len(kwargs)} arguments.")
        return listed + [kwargs[name] for name in rest]

    def read(
        self, args: Sequence[Any], device: Device
    ) -> tuple[list[Any], tuple[int, ...], tuple[int, ...]]:
        """Return the tensors, the call's numbers, and the places of the tensors on the device.

        The numbers are all the tensors' sizes and the integer arguments, in one row.
        """
        tensors: list[Array | Tensor] = []
        numbers: list[int] = []
        resident: tuple[int, ...] = ()
        for (name, ref, exact), arg in zip(self._inputs, args, strict=True):
            if type(ref) is not Ref:
                if isinstance(arg, bool) or not hasattr(type(arg), "__index__") or np.ndim(arg):
                    raise ArgumentError(f"'{name}' takes an integer, not {arg!r}.")
                numbers.append(operator.index(arg))
                continue
            if type(arg) is not np.ndarray or (arg.dtype is not exact and arg.dtype != exact):
                if isinstance(arg, Tensor):
                    self._check_tensor(name, ref, arg, device)
                    resident += (len(tensors),)
                else:
                    arg = self._array(name, ref, arg)
            if arg.ndim != len(ref.shape):
                raise ArgumentError(f"'{name}' takes the shape {ref.shape}, not {arg.shape}.")
            tensors.append(arg)
            numbers += arg.shape
        return tensors, tuple(numbers), resident

    def binding(self, numbers: Sequence[int]) -> SymbolValues:
        found: SymbolValues = {}
        for name, index in self.solutions:
            place, size = self.sizes[index]
            at_0, at_1 = (evaluate(size, found | {name: value}) for value in (0, 1))
            found[name] = (numbers[index] - at_0) // (at_1 - at_0 or 1)
            _require_within(self.symbols[name], found[name], f"{place} is {numbers[index]}, but ")
        for (place, size), number in zip(self.sizes, numbers, strict=True):
            if (wanted := evaluate(size, found)) != number:
                rule = f"{size} = " if isinstance(size, Size) else ""
                raise ArgumentError(f"{place} must be {rule}{wanted}, and is {number}.")
        found = {k: x for k, x in self.completed(found).items() if k not in self._reads}
        return self.including(found, {})

    def including(self, binding: SymbolValues, read: SymbolValues) -> SymbolValues:
        """Add sizes that were read from tensors, and check the guards that can now be checked."""
        for name, value in read.items():
            _require_within(self.symbols[name], value, "The size ")
        sizes = Evaluator(found := binding | read)
        for guard, names in self._guards.items():
            if names <= found.keys() and not sizes(guard):
                given = ", ".join(f"{name} = {found[name]}" for name in sorted(names))
                rule = re.sub(r"^\((.*)\)$", r"\1", repr(guard))
                origin = " A size such as u0 is read from a tensor." * bool(names & self._reads)
                raise ArgumentError(f"The model was traced for {rule}, and got {given}.{origin}")
        return found

    def numbers(self, binding: SymbolValues) -> tuple[int, ...]:
        """The row that `read` gives for a call at these sizes."""
        return tuple(evaluate(size, binding) for _, size in self.sizes)

    def completed(self, sizes: Mapping[str, int]) -> SymbolValues:
        """Fill in the examples of the symbols that are not given."""
        for name, value in sizes.items():
            if name not in self.symbols:
                raise ArgumentError(
                    f"There is no symbol '{name}'.{did_you_mean(name, self.symbols)}"
                )
            _require_within(self.symbols[name], value, "")
        return {name: sizes.get(name, each.example) for name, each in self.symbols.items()}

    def _array(self, name: str, ref: Ref, data: Any) -> Array:
        try:
            array, own = read_host(data)
        except ArgumentError as error:
            raise ArgumentError(f"'{name}': {error}") from None
        dtype = float32 if own == "float64" and self._float64_as_float32 else find_dtype(own)
        takes = self._dtypes(ref)
        untyped = not hasattr(data, "dtype") and not hasattr(data, "__dlpack__")
        if dtype in takes or (untyped and dtype and dtype.kind in ref.dtype.kind):
            return array
        raise ArgumentError(f"'{name}' takes {' or '.join(takes)}, not {own}.")

    def _check_tensor(self, name: str, ref: Ref, tensor: Tensor, device: Device) -> None:
        if tensor.device is not device:
            raise ArgumentError(
                f"'{name}' is a tensor of another device, {tensor.device!r}. "
                "Pass its numpy(), or make it on the program's device."
            )
        if tensor.dtype.kind == "struct":
            raise ArgumentError(f"'{name}': {NO_STRUCTS} This one is {tensor.dtype}.")
        if tensor.dtype not in (takes := self._dtypes(ref)):
            raise ArgumentError(f"'{name}' takes {' or '.join(takes)}, not {tensor.dtype}.")

    def _dtypes(self, ref: Ref) -> list[DType]:
        return [ref.dtype, float32] if ref.dtype in self._rounded else [ref.dtype]

    def _takes(self) -> str:
        return f"The program takes {', '.join(self.names) or 'no arguments'}"

    def _solve_order(self, ir: IR) -> list[tuple[str, int]]:
        """For each symbol, a number of the call in whose size it is the only one still unknown."""
        solved: dict[str, int] = {}
        for plain in (True, *[False] * len(self.symbols)):
            for index, (_, size) in enumerate(self.sizes):
                unknown = symbol_names(size) - solved.keys()
                if len(unknown) == 1 and (size.op == "symbol" if plain else _is_linear(size)):
                    solved[unknown.pop()] = index
        sizes = [size for _, size in self.sizes]
        used = symbol_names([sizes, [node.arguments for node in ir.nodes], ir.outputs, ir.guards])
        if unsettled := sorted(used - solved.keys() - self._reads):
            raise ArgumentError(
                f"No input settles the symbol '{unsettled[0]}'. "
                "Make it a size of an input, or pass it with size_input()."
            )
        return list(solved.items())


def _nests(argument: Any) -> bool:
    if not isinstance(argument, _NESTS):
        return False
    return isinstance(argument, dict) or any(
        getattr(each, "ndim", 0) or isinstance(each, Tensor) for each in leaves(argument)
    )


def _is_linear(size: Size) -> bool:
    atoms = [atom for monomial in size.polynomial for atom in monomial]
    distinct = all(len(set(monomial)) == len(monomial) for monomial in size.polynomial)
    return distinct and all(atom.op == "symbol" for atom in atoms)


def _require_within(symbol: Symbol, value: int, lead: str) -> None:
    most = math.inf if symbol.max is None else symbol.max
    if not isinstance(value, int) or not symbol.min <= value <= most:
        bounds = f"{symbol.min} or more" if symbol.max is None else f"{symbol.min} to {most}"
        raise ArgumentError(f"{lead}{symbol.name} = {value!r} is outside its bounds, {bounds}.")


def likely_bindings(symbols: Sequence[Symbol]) -> Iterator[SymbolValues]:
    """First those likeliest to need the most memory; then all others, or a sample if they are many.

    Scratch memory is not monotonic: an odd size may need a copy that a round one does not, and a
    small one may split a sum that a large one does not.
    """
    if not symbols:
        return
    spans = [range(s.min, (s.example if s.max is None else s.max) + 1) for s in symbols]
    near_top = [tuple(max(span[-1] - n, span[0]) for span in spans) for n in range(4)]
    tops = [sorted({span[-1], max(span[-1] - 1, span[0]), span[0]})[::-1] for span in spans]
    corners = itertools.islice(itertools.product(*tops), 32)
    ladder = [
        tuple(min(max(2**power + step, span[0]), span[-1]) for span in spans)
        for step in (0, -1, 1, 2, 4)
        for power in range(max(span[-1] for span in spans).bit_length(), -1, -1)
    ]
    others: Any
    if math.prod(span.stop - span.start for span in spans) <= _MAX_BINDINGS:
        others = itertools.product(*spans)
    else:
        # Kernels are chosen by thresholds, which lie closer together among small sizes.
        draw = random.Random(0).random
        count, spans = (
            range(_MAX_BINDINGS),
            [range(max(s.start, min(s[-1], -64)), s.stop) for s in spans],
        )
        others = [
            tuple(s.start + int((s.stop - s.start) ** draw()) - 1 for s in spans) for _ in count
        ]
    for row in dict.fromkeys([*near_top, *corners, *ladder, *others]):
        yield {symbol.name: value for symbol, value in zip(symbols, row, strict=True)}
