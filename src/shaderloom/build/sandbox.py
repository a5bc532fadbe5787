"""Jinja2's sandbox, with limits on work and size, and quick paths for what templates do most."""

from collections.abc import Iterable, Iterator
from typing import Any

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace

from shaderloom.core.dtypes import DType

MAX_RENDERED_CHARACTERS = 16 << 20
MAX_STEPS = 1_000_000
_MAX_INTEGER_BITS = 4096
_OPEN_TYPES = (DType, LoopContext, Namespace)


def check_size(size: int) -> None:
    if size > MAX_RENDERED_CHARACTERS:
        limit = MAX_RENDERED_CHARACTERS >> 20
        raise SecurityError(f"the text is over the limit of {limit} MiB for one module")


class _MeteredCode(CodeGenerator):
    """Routes loops and `~`, which the sandbox does not see, through the limits."""

    def visit_For(self, node: nodes.For, frame: Frame) -> None:
        node.iter = nodes.Filter(node.iter, "_metered", [], [], None, None, lineno=node.lineno)
        super().visit_For(node, frame)

    def visit_Filter(self, node: nodes.Filter, frame: Frame) -> None:
        if node.name != "_metered" or node.node is None:
            super().visit_Filter(node, frame)
            return
        self.write("environment.metered(")
        self.visit(node.node, frame)
        self.write(")")

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        self.write("environment.concat(map(str, (")
        for operand in node.nodes:
            self.visit(operand, frame)
            self.write(", ")
        self.write(")))")


class Sandbox(SandboxedEnvironment):
    code_generator_class = _MeteredCode
    intercepted_binops = frozenset(("*", "**", "+"))
    steps = 0
    """Loop turns and calls so far. Whoever renders a module resets it."""

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise SecurityError(
                f"rendering is over the limit of {MAX_STEPS:,} loop turns and calls"
            )

    def metered(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self._spend(1)
            yield item

    @staticmethod
    def concat(parts: Iterable[str]) -> str:
        if not isinstance(parts, list):
            collected, size = [], 0
            for part in parts:
                collected.append(part)
                if (size := size + len(part)) > MAX_RENDERED_CHARACTERS:
                    break
            parts = collected
        check_size(sum(map(len, parts)))
        return "".join(parts)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._spend(1)
        if type(function) is not Macro:
            return super().call(context, function, *args, **kwargs)
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        return function(context.eval_ctx, *args, **kwargs)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if type(obj) is DType and attr == "numpy":
            return False
        if type(obj) in _OPEN_TYPES or type(value) is Macro:
            return not attr.startswith("_")
        return super().is_safe_attribute(obj, attr, value)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length() * right if operator == "**" else left.bit_length()
            if bits > _MAX_INTEGER_BITS:
                raise SecurityError(f"a number is over the limit of {_MAX_INTEGER_BITS} bits")
        elif operator == "*":
            for sequence, count in ((left, right), (right, left)):
                if isinstance(sequence, str | list | tuple) and isinstance(count, int):
                    check_size(len(sequence) * count)
        elif isinstance(left, str | list | tuple) and isinstance(right, str | list | tuple):
            check_size(len(left) + len(right))
        return self.binop_table[operator](left, right)
