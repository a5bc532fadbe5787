"""Jinja2's sandbox, with limits on work and size, and quick paths for what templates do most."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.environment import TemplateModule
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace

from shaderloom.build.sources import MAX_RENDERED_CHARACTERS
from shaderloom.core.dtypes import DType

MAX_STEPS = 1_000_000
_MAX_CHARACTERS_IN_ALL = 16 * MAX_RENDERED_CHARACTERS
_MAX_INTEGER_BITS = 4096
_OPEN_TYPES = (DType, LoopContext, Namespace)
_PADDERS = ("center", "ljust", "rjust", "zfill", "expandtabs", "indent", "batch", "slice")
_GROWERS = frozenset((*_PADDERS, "join", "replace", "format", "extend"))
_WIDE_FIELD = re.compile(r"(?:%|\{\w*:)[-+ #0<>^.]{0,4}(\d{7,20}|\*|\{)")


class LimitError(SecurityError):
    """A template has gone past a stated limit."""


def check_size(size: int) -> None:
    if size > MAX_RENDERED_CHARACTERS:
        limit = MAX_RENDERED_CHARACTERS >> 20
        raise LimitError(f"the text is over the limit of {limit} MiB for one module")


def _growth(name: str, subject: Any, arguments: list[Any]) -> int:
    """About how long the result of a method or a filter would be, found without making it."""
    numbers = [abs(value) for value in arguments if isinstance(value, int)]
    texts = [value for value in arguments if isinstance(value, str)]
    text = subject if isinstance(subject, str) else ""
    if name in _PADDERS:
        times = text.count("\t" if name == "expandtabs" else "\n") + 1
        return times * max([0, *numbers, *map(len, texts)])
    if name == "replace" and len(texts) == 2:
        return text.count(texts[0]) * len(texts[1])
    if name == "format":
        widths = _WIDE_FIELD.findall(text)
        return sum(int(w) if w.isdigit() else max([0, *numbers]) for w in widths)
    if name == "join" and isinstance(subject, list):
        return len(subject) * sum(map(len, texts)) + sum(len(i) for i in subject if type(i) is str)
    if name == "extend":
        return sum(len(value) for value in arguments if isinstance(value, list))
    return 0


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

    def visit_Const(self, node: nodes.Const, frame: Frame) -> None:
        if isinstance(node.value, float) and not math.isfinite(node.value):
            # Jinja would write `inf` or `nan`, which Python takes for a name.
            self.write(f"float('{node.value}')")
        else:
            super().visit_Const(node, frame)

    def visit_Concat(self, node: nodes.Concat, frame: Frame) -> None:
        self.write("environment.concat(map(str, (")
        for operand in node.nodes:
            self.visit(operand, frame)
            self.write(", ")
        self.write(")))")


class Sandbox(SandboxedEnvironment):
    code_generator_class = _MeteredCode
    intercepted_binops = frozenset(("*", "**", "+", "%"))
    steps = 0
    characters = 0
    """Loop turns and calls, and text made, so far. Whoever renders a module resets both."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in _GROWERS & self.filters.keys():
            self.filters[name] = self._limited(name, self.filters[name])

    def _limited(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        at = int(hasattr(function, "jinja_pass_arg"))

        @functools.wraps(function)
        def limited(*args: Any, **kwargs: Any) -> Any:
            subject, *rest = args[at:]
            if name == "join":
                subject = list(subject)
            self._make(_growth(name, subject, [*rest, *kwargs.values()]))
            return function(*args[:at], subject, *rest, **kwargs)

        return limited

    def _make(self, size: int) -> None:
        """Many texts within the limit would fill the memory too."""
        check_size(size)
        self.characters += size
        if self.characters > _MAX_CHARACTERS_IN_ALL:
            limit = _MAX_CHARACTERS_IN_ALL >> 20
            raise LimitError(f"the texts made for one module are over the limit of {limit} MiB")

    def _spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > MAX_STEPS:
            raise LimitError(f"rendering is over the limit of {MAX_STEPS:,} loop turns and calls")

    def metered(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            self._spend(1)
            yield item

    def concat(self, parts: Iterable[str]) -> str:
        if not isinstance(parts, list):
            collected, size = [], 0
            for part in parts:
                collected.append(part)
                if (size := size + len(part)) > MAX_RENDERED_CHARACTERS:
                    break
            parts = collected
        self._make(sum(map(len, parts)))
        return "".join(parts)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._spend(1)
        if type(function) is not Macro:
            if (name := getattr(function, "__name__", "")) in _GROWERS:
                self._check_method(name, function, [*args, *kwargs.values()])
            return super().call(context, function, *args, **kwargs)
        kwargs.pop("_loop_vars", None)
        kwargs.pop("_block_vars", None)
        return function(context.eval_ctx, *args, **kwargs)

    def _check_method(self, name: str, method: Any, arguments: list[Any]) -> None:
        subject = getattr(getattr(method, "__wrapped__", method), "__self__", None)
        if name == "join" and arguments and isinstance(arguments[0], list | tuple):
            subject, arguments = list(arguments[0]), [subject]
        self._make(_growth(name, subject, arguments))

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is TemplateModule and type(macro := vars(obj).get(attribute)) is Macro:
            return macro
        return super().getattr(obj, attribute)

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
                raise LimitError(f"a number is over the limit of {_MAX_INTEGER_BITS} bits")
        elif operator == "%":
            self._make(_growth("format", left, list(right) if type(right) is tuple else [right]))
        elif operator == "*":
            for sequence, count in ((left, right), (right, left)):
                if isinstance(sequence, str | list | tuple) and isinstance(count, int):
                    self._make(len(sequence) * max(count, 0))
        elif isinstance(left, str | list | tuple) and isinstance(right, str | list | tuple):
            self._make(len(left) + len(right))
        return self.binop_table[operator](left, right)
