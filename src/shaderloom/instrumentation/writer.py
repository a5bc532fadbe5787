"""Writes SPIR-V instructions from Python expressions on unsigned integers and booleans."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from shaderloom.instrumentation.module import Instruction, Module
from shaderloom.instrumentation.opcodes import BuiltIn, Op, Storage

_RELAXED = 0


def _operator(on_numbers: Op, on_booleans: Op | None = None) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        is_boolean = on_booleans and self.type == self.writer.module.boolean
        op = on_booleans if on_booleans and is_boolean else on_numbers
        return self.writer.value(op, self.type, self.id, self.writer.id_of(other))

    return apply


@dataclass(frozen=True)
class Value:
    writer: Writer
    id: int
    type: int

    __add__ = _operator(Op.I_ADD)
    __sub__ = _operator(Op.I_SUB)
    __mul__ = _operator(Op.I_MUL)
    __floordiv__ = _operator(Op.U_DIV)
    __mod__ = _operator(Op.U_MOD)
    __lshift__ = _operator(Op.SHIFT_LEFT_LOGICAL)
    __rshift__ = _operator(Op.SHIFT_RIGHT_LOGICAL)
    __and__ = _operator(Op.BITWISE_AND, Op.LOGICAL_AND)
    __or__ = _operator(Op.BITWISE_OR, Op.LOGICAL_OR)

    def __invert__(self) -> Value:
        return self.writer.value(Op.LOGICAL_NOT, self.type, self.id)

    def __lt__(self, other: Operand) -> Value:
        return self._compare(Op.U_LESS_THAN, other)

    def equals(self, other: Operand) -> Value:
        return self._compare(Op.I_EQUAL, other)

    def select(self, yes: Operand, no: Operand) -> Value:
        writer = self.writer
        type_id = yes.type if isinstance(yes, Value) else writer.module.uint
        return writer.value(Op.SELECT, type_id, self.id, writer.id_of(yes), writer.id_of(no))

    def _compare(self, op: Op, other: Operand) -> Value:
        return self.writer.value(op, self.writer.module.boolean, self.id, self.writer.id_of(other))


Operand = Value | int
"""A Python integer is a constant, never an id."""


class Writer:
    """Appends to one function. Branches and loops suit only a function that `define` made."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.code: list[Instruction] = []
        self._label = 0

    def id_of(self, operand: Operand) -> int:
        return operand.id if isinstance(operand, Value) else self.module.number(operand)

    def existing(self, value: int) -> Value:
        return Value(self, value, self.module.type_of(value))

    def number(self, number: int) -> Value:
        return self.existing(self.module.number(number))

    @property
    def true(self) -> Value:
        return self.existing(self.module.constant(Op.CONSTANT_TRUE, self.module.boolean))

    def do(self, op: int, *words: int) -> None:
        self.code.append([op, *words])

    def value(self, op: int, type_id: int, *words: int) -> Value:
        self.do(op, type_id, result := self.module.new_id(), *words)
        self.module.values[result] = self.code[-1]
        return Value(self, result, type_id)

    def load(self, pointer: int) -> Value:
        return self.value(Op.LOAD, self.module.pointee(pointer), pointer)

    def store(self, pointer: int, operand: Operand) -> None:
        self.do(Op.STORE, pointer, self.id_of(operand))

    def call(self, function: int, *arguments: Operand) -> Value:
        result = self.module.type_of(function)
        return self.value(Op.FUNCTION_CALL, result, function, *map(self.id_of, arguments))

    def components(self, value: Value) -> list[Value]:
        """Those of a vector; a scalar is its own."""
        op, *operands = self.module.types[value.type]
        if op != Op.TYPE_VECTOR:
            return [value]
        scalar, count = operands
        return [self.value(Op.COMPOSITE_EXTRACT, scalar, value.id, n) for n in range(count)]

    def as_uint(self, value: Value) -> Value:
        """An integer of any type. One that 32 bits cannot hold becomes the largest."""
        uint = self.module.uint
        _, bits, is_signed = self.module.types[value.type]
        if bits == 32:
            return self.value(Op.BITCAST, uint, value.id) if is_signed else value
        if bits < 32:
            return self.value(Op.S_CONVERT if is_signed else Op.U_CONVERT, uint, value.id)
        low, high = self.halves(value)
        return high.equals(0).select(low, 0xFFFFFFFF)

    def halves(self, value: Value) -> list[Value]:
        """The low and the high word of 64 bits."""
        pair = self.module.type(Op.TYPE_VECTOR, self.module.uint, 2)
        return self.components(self.value(Op.BITCAST, pair, value.id))

    def built_in(self, which: BuiltIn) -> list[Value]:
        loaded = self.load(self.module.built_in(which))
        return [self.as_uint(each) for each in self.components(loaded)]

    def word(self, buffer: int, index: Operand) -> int:
        """A pointer into a `Module.word_buffer`."""
        module = self.module
        pointer = module.type(Op.TYPE_POINTER, Storage.STORAGE_BUFFER, module.uint)
        return self.value(Op.ACCESS_CHAIN, pointer, buffer, module.number(0), self.id_of(index)).id

    def atomic(self, op: Op, pointer: int, *operands: Operand) -> Value:
        orderings = [_RELAXED] * (2 if op == Op.ATOMIC_COMPARE_EXCHANGE else 1)
        words = map(self.id_of, (self.module.widest_scope, *orderings, *operands))
        return self.value(op, self.module.uint, pointer, *words)

    def atomic_store(self, pointer: int, operand: Operand) -> None:
        words = map(self.id_of, (self.module.widest_scope, _RELAXED, operand))
        self.do(Op.ATOMIC_STORE, pointer, *words)

    def label(self, label: int) -> None:
        self.do(Op.LABEL, label)
        self._label = label

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, merge = self.module.new_id(), self.module.new_id()
        self.do(Op.SELECTION_MERGE, merge, 0)
        self.do(Op.BRANCH_CONDITIONAL, condition.id, body, merge)
        self.label(body)
        yield
        self.do(Op.BRANCH, merge)
        self.label(merge)

    @contextmanager
    def loop(self, start: Operand, stop: Operand, step: Operand) -> Iterator[Value]:
        header, body, continued, merge, following = (self.module.new_id() for _ in range(5))
        incoming = self.id_of(start), self._label, following, continued
        self.do(Op.BRANCH, header)
        self.label(header)
        counter = self.value(Op.PHI, self.module.uint, *incoming)
        goes_on = counter < stop
        self.do(Op.LOOP_MERGE, merge, continued, 0)
        self.do(Op.BRANCH_CONDITIONAL, goes_on.id, body, merge)
        self.label(body)
        yield counter
        self.do(Op.BRANCH, continued)
        self.label(continued)
        self.do(Op.I_ADD, counter.type, following, counter.id, self.id_of(step))
        self.do(Op.BRANCH, header)
        self.label(merge)


def define(
    module: Module,
    body: Callable[..., Value | None],
    parameters: Sequence[int] = (),
    result: int | None = None,
) -> int:
    """Add a function. `body` takes a writer and the parameters, and returns the result, if any."""
    writer, result = Writer(module), result or module.void
    signature = module.type(Op.TYPE_FUNCTION, result, *parameters)
    function = writer.value(Op.FUNCTION, result, 0, signature)
    given = [writer.value(Op.FUNCTION_PARAMETER, each) for each in parameters]
    writer.label(module.new_id())
    if returned := body(writer, *given):
        writer.do(Op.RETURN_VALUE, returned.id)
    else:
        writer.do(Op.RETURN)
    writer.do(Op.FUNCTION_END)
    module.added += writer.code
    return function.id
