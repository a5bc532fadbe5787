"""Reads an export's guards, which are Python text such as `L['x'].size()[0] % 4 == 0`.

The text may come from a file, so it is parsed and never run.
"""

import ast
import math
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from shaderloom.core.errors import UnsupportedError
from shaderloom.torch.numbers import apply
from shaderloom.torch.symbols import Symbols

_FUNCTIONS: dict[type[ast.AST], str] = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
_FUNCTIONS |= {ast.Div: "truediv", ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow"}
_FUNCTIONS |= {ast.USub: "neg", ast.UAdd: "add", ast.Eq: "eq", ast.NotEq: "ne"}
_FUNCTIONS |= {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_FUNCTIONS |= {ast.And: "min", ast.Or: "max", ast.Not: "not_", ast.Invert: "not_"}
_FUNCTIONS |= {ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.BitXor: "bitwise_xor"}
_FUNCTIONS |= {ast.LShift: "lshift", ast.RShift: "rshift"}
_LAYOUT = {"stride", "storage_offset", "_base"}


def guards_of(exported: ExportedProgram) -> list[str]:
    return list(getattr(exported, "_guards_code", None) or ())


def require_guards(
    symbols: Symbols, exported: ExportedProgram, guards: Sequence[str], inputs: Sequence[Any]
) -> None:
    """`inputs` has a tensor, a size or a fixed value for each flat input of the model."""
    if not guards:
        return
    sources = _Sources(exported, inputs)
    for text in dict.fromkeys(guards):
        try:
            tree = ast.parse(text.strip(), mode="eval").body
        except SyntaxError:
            raise UnsupportedError(f"The export's guard {text!r} cannot be read.") from None
        is_and = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)
        for part in getattr(tree, "values", ()) if is_and else [tree]:
            # A program takes values, so how the example lay in memory does not bind it.
            if _LAYOUT.isdisjoint(getattr(each, "attr", "") for each in ast.walk(part)):
                symbols.require(sources.spelled(part), partial(_number, part, sources))


class _Sources:
    """The flat inputs, by the text that guards have for them."""

    def __init__(self, exported: ExportedProgram, inputs: Sequence[Any]) -> None:
        call: Any = exported.module_call_graph[0].signature
        args, kwargs = exported.example_inputs or pytree.tree_unflatten(inputs, call.in_spec)
        names = call.forward_arg_names or [f"args_{n}" for n in range(len(args))]
        keywords = {name: kwargs[name] for name in call.in_spec.children()[1].context}
        named = dict(zip(names, args, strict=False)) | keywords
        paths = [f"L{pytree.keystr(path)}" for path, _ in pytree.tree_leaves_with_path(named)]
        self._paths = {f"L['flat_args'][{n}]": path for n, path in enumerate(paths)}
        self._inputs = dict(zip(paths, inputs, strict=False))

    def find(self, node: ast.expr) -> Any:
        text = ast.unparse(node)
        # The signature has rest_0 for an item of *rest, and z for an item of **kwargs.
        listed = re.sub(r"^L\['(\w+)'\]\[(\d+)\]", r"L['\1_\2']", text)
        for path in (text, self._paths.get(text), listed, re.sub(r"^L\['\w+'\]", "L", text)):
            if path in self._inputs:
                return self._inputs[path]
        raise UnsupportedError(f"{text} is not an input.")

    def spelled(self, node: ast.expr) -> str:
        text = ast.unparse(node)
        text = re.sub(r"L\['flat_args'\]\[\d+\]", lambda m: self._paths.get(m[0], m[0]), text)
        return re.sub(r"\bL\['(\w+)'\]", r"\1", text).replace(".size()[", ".shape[")


def _number(node: ast.expr, sources: _Sources, read: Callable[[Any], Any]) -> Any:
    def called(name: str, *operands: ast.expr) -> Any:
        return apply(name, *[_number(each, sources, read) for each in operands])

    match node:
        case ast.Constant(int() | float() as value):
            return value
        case ast.Name("inf") | ast.Attribute(ast.Name("math"), "inf"):
            return math.inf
        case ast.Subscript(ast.Call(ast.Attribute(tensor, "size"), []), ast.Constant(int(axis))):
            return read(sources.find(tensor).shape[axis])
        case ast.BinOp(a, op, b) if type(op) in _FUNCTIONS:
            return called(_FUNCTIONS[type(op)], a, b)
        case ast.Compare(a, [comparison], [b]) if type(comparison) in _FUNCTIONS:
            return called(_FUNCTIONS[type(comparison)], a, b)
        case ast.UnaryOp(sign, operand):
            return called(_FUNCTIONS[type(sign)], operand)
        case ast.BoolOp(logic, operands):
            return called(_FUNCTIONS[type(logic)], *operands)
        case ast.IfExp(test, yes, no):
            truth, a, b = (_number(each, sources, read) for each in (test, yes, no))
            return apply("add", apply("mul", truth, a), apply("mul", apply("not_", truth), b))
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math" | "torch"), name), args, []):
            return called(name, *args)
    return read(sources.find(node))
