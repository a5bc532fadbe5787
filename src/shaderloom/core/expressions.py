"""The integer language of `launch` blocks. It is written as Python, kept as data, and interpreted.

As data, an expression is a number, a name such as "x.size", or a list: an operation, then its
operands. It runs on integers and on symbolic sizes alike.
"""

import ast
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from typing import Any

from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.core.sizes import Size, combine, maximum, minimum

Expression = Any
Evaluation = Callable[[Mapping[str, Any]], Any]

MAX_DEPTH = 48


def gcd(first: int, *others: Any) -> int:
    """Of numbers and tuples of them. A symbolic size is guarded by its remainder alone."""
    numbers = [n for each in others for n in (each if isinstance(each, tuple) else [each])]
    return reduce(lambda a, b: math.gcd(a, b % a if a and type(b) is Size else b), numbers, first)


def _shift(a: Any, bits: Any) -> Any:
    if not 0 <= bits < 64:
        raise ArithmeticError(f"a shift by {bits}")
    return a * 2 ** operator.index(bits)


def _next_power_of_two(size: Any) -> int:
    return next(1 << bits for bits in range(64) if size <= 1 << bits)


# Each function, and the least and greatest number of its arguments.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int, int]] = {
    "min": (minimum, 2, 16),
    "max": (maximum, 2, 16),
    "abs": (abs, 1, 1),
    "ceil_div": (lambda a, b: combine("//", a + b - 1, b), 2, 2),
    "gcd": (gcd, 2, 16),
    "next_power_of_two": (_next_power_of_two, 1, 1),
}
_INFIX: dict[type, tuple[str, Callable[[Any, Any], Any]]] = {
    ast.Add: ("+", operator.add),
    ast.Sub: ("-", operator.sub),
    ast.Mult: ("*", operator.mul),
    ast.FloorDiv: ("//", operator.floordiv),
    ast.Mod: ("%", operator.mod),
    ast.LShift: ("<<", _shift),
    ast.RShift: (">>", lambda a, bits: a // _shift(1, bits)),
    ast.Eq: ("==", operator.eq),
    ast.NotEq: ("!=", operator.ne),
    ast.Lt: ("<", operator.lt),
    ast.LtE: ("<=", operator.le),
    ast.Gt: (">", operator.gt),
    ast.GtE: (">=", operator.ge),
}
_STRICT: dict[str, Callable[..., Any]] = {
    **dict(_INFIX.values()),
    **{name: function for name, (function, _, _) in _FUNCTIONS.items()},
    "not": operator.not_,
    "index": lambda items, place: items[place],
    "list": lambda *items: items,
}
_HINTS = {
    "&&": "Write `and`.",
    "||": "Write `or`.",
    "?": "Write `a if condition else b`.",
    "&": "There are no bitwise operators: write % or //.",
    " in ": "Write `n == 1 or n == 3`.",
    "()": "A property takes no brackets, as in x.size.",
    "{": "Jinja is not expanded here: write the name alone.",
    "**": "There is no power. Multiply, or shift.",
    "/": "It divides integers: write // to round down, or ceil_div(a, b) to round up.",
}


def parse(text: str) -> Expression:
    """Raise `ArgumentError`, with the cause, for text that is not in the language."""
    try:
        return _converted(ast.parse(" ".join(text.split()), mode="eval").body, 0)
    except ArgumentError as error:
        problem = str(error)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        problem = f"{str(getattr(error, 'msg', error)).rstrip('.')}."
        if text.count("(") > text.count(")"):
            problem += " Inside [ ] or { }, YAML ends text at a comma: put it in quotes."
    bare = text.replace("//", "")
    hint = next((f" {hint}" for sign, hint in _HINTS.items() if sign in bare), "")
    raise ArgumentError(f"`{text[:200]}` is not an expression: {problem}{hint}")


def _converted(node: ast.expr, depth: int) -> Expression:
    if depth > MAX_DEPTH:
        raise ArgumentError(f"it is nested deeper than the limit of {MAX_DEPTH} levels.")

    def applied(op: str, *operands: ast.expr) -> Expression:
        return [op, *(_converted(each, depth + 1) for each in operands)]

    match node:
        case ast.Constant(int(number)) if abs(number) < 2**64:
            return number
        case ast.Constant(str(text)):
            return ["text", text]
        case ast.Name(name):
            return {"true": True, "false": False}.get(name, name)
        case ast.Attribute(ast.Name(owner), attribute):
            return f"{owner}.{attribute}"
        case ast.BinOp(left, op, right) if type(op) in _INFIX:
            return applied(_INFIX[type(op)][0], left, right)
        case ast.Compare(left, ops, rights) if all(type(op) in _INFIX for op in ops):
            pairs = zip(ops, [left, *rights], rights, strict=False)
            links = [applied(_INFIX[type(op)][0], a, b) for op, a, b in pairs]
            return links[0] if len(links) == 1 else ["and", *links]
        case ast.BoolOp(op, operands):
            return applied("and" if isinstance(op, ast.And) else "or", *operands)
        case ast.UnaryOp(ast.Not(), operand):
            return applied("not", operand)
        case ast.UnaryOp(ast.USub(), operand):
            inner = _converted(operand, depth + 1)
            return -inner if isinstance(inner, int) else ["*", -1, inner]
        case ast.IfExp(condition, yes, no):
            return applied("if", condition, yes, no)
        case ast.Subscript(items, place):
            return applied("index", items, place)
        case ast.List(items) | ast.Tuple(items):
            return applied("list", *items)
        case ast.Call(ast.Name(name), operands, []):
            if name not in _FUNCTIONS:
                hint = did_you_mean(name, _FUNCTIONS)
                raise ArgumentError(
                    f"there is no function '{name}'.{hint} There are {', '.join(_FUNCTIONS)}."
                )
            _, least, most = _FUNCTIONS[name]
            if not least <= len(operands) <= most:
                count = least if least == most else f"{least} or more"
                raise ArgumentError(f"{name} takes {count} arguments, not {len(operands)}.")
            return applied(name, *operands)
    raise ArgumentError(f"`{ast.unparse(node)[:60]}` is beyond arithmetic on integers.")


def names_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, list) and expression[0] != "text":
        for operand in expression[1:]:
            yield from names_in(operand)


def spelled(expression: Expression, inner: bool = False) -> str:
    """The text of an expression."""
    if not isinstance(expression, list):
        return str(expression).lower() if isinstance(expression, bool) else str(expression)
    op, *operands = expression
    if op == "text":
        return repr(operands[0])
    if op in _FUNCTIONS or op == "list":
        listed = ", ".join(map(spelled, operands))
        return f"[{listed}]" if op == "list" else f"{op}({listed})"
    parts = [spelled(each, inner=True) for each in operands]
    if op == "index":
        return f"{parts[0]}[{spelled(operands[1])}]"
    text = f"not {parts[0]}" if op == "not" else f" {op} ".join(parts)
    text = "{1} if {0} else {2}".format(*parts) if op == "if" else text
    return f"({text})" if inner else text


def compiled(expression: Expression) -> Evaluation:
    """Return what evaluates an expression, given the value of each name."""
    if isinstance(expression, str):
        return operator.itemgetter(expression)
    if not isinstance(expression, list):
        return lambda _: expression
    op, *operands = expression
    if op == "text":
        return lambda _: operands[0]
    parts = [compiled(each) for each in operands]
    if op == "if":
        condition, yes, no = parts
        return lambda names: yes(names) if condition(names) else no(names)
    if op == "and":
        return reduce(lambda a, b: lambda names: a(names) and b(names), parts)
    if op == "or":
        return reduce(lambda a, b: lambda names: a(names) or b(names), parts)
    function = _STRICT[op]
    if len(parts) == 2:
        a, b = parts
        return lambda names: function(a(names), b(names))
    return lambda names: function(*[part(names) for part in parts])
