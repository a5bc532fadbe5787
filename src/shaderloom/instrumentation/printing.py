"""`debugPrintfEXT`: the shader appends its arguments to a log, and the host formats them.

A log starts with a count of the words that follow. An entry is a tag, a site and the arguments.
"""

import re
import struct
from collections.abc import Sequence
from functools import cache, partial

from shaderloom.instrumentation.findings import NewSite
from shaderloom.instrumentation.module import Instruction, Module
from shaderloom.instrumentation.opcodes import Op
from shaderloom.instrumentation.writer import Value, Writer, define

LOG_WORDS = 1 << 18
_SPECIFIER = re.compile(r"%%|%([-+ #0]*\d*(?:\.\d+)?)(?:v[234])?l{0,2}([diuoxXaAeEfFgGp])(l?)")


class Printing:
    def __init__(self, module: Module, log: int, tag: int) -> None:
        self._module, self._log, self._tag = module, log, tag
        self._append = cache(self._define_append)

    def printf(self, writer: Writer, new_site: NewSite, each: Instruction) -> None:
        text, arguments = self._module.strings[each[5]], each[6:]
        words: list[Value] = []
        layouts = []
        for argument in arguments:
            encoded = [
                self._encode(writer, x) for x in writer.components(writer.existing(argument))
            ]
            layouts.append("<" + "".join(code for code, _ in encoded))
            words += [word for _, parts in encoded for word in parts]
        site = new_site(partial(formatted, text, layouts), words=len(words))
        writer.call(self._append(2 + len(words)), self._tag, site, *words)

    def _encode(self, writer: Writer, scalar: Value) -> tuple[str, list[Value]]:
        """A scalar's code for `struct`, and its words."""
        module = self._module
        op, *operands = module.types[scalar.type]
        if op == Op.TYPE_BOOL:
            return "I", [scalar.select(1, 0)]
        if op == Op.TYPE_POINTER:
            return "Q", writer.halves(scalar)
        if op == Op.TYPE_INT:
            if operands[0] == 64:
                return "Qq"[operands[1]], writer.halves(scalar)
            return "Ii"[operands[1]], [writer.as_uint(scalar)]
        if op != Op.TYPE_FLOAT:
            return "", []
        if operands[0] == 64:
            return "d", writer.halves(scalar)
        if operands[0] < 32:
            scalar = writer.value(Op.F_CONVERT, module.type(Op.TYPE_FLOAT, 32), scalar.id)
        return "f", [writer.value(Op.BITCAST, module.uint, scalar.id)]

    def _define_append(self, count: int) -> int:
        def body(writer: Writer, *words: Value) -> None:
            used = writer.word(self._log, 0)
            # A full log stops counting, so that the count cannot wrap around.
            with writer.when(writer.atomic(Op.ATOMIC_LOAD, used) < LOG_WORDS):
                start = writer.atomic(Op.ATOMIC_I_ADD, used, count)
                with writer.when(start < LOG_WORDS - count):
                    for offset, word in enumerate(words, 1):
                        writer.store(writer.word(self._log, start + offset), word)

        return define(self._module, body, [self._module.uint] * count)


def formatted(text: str, layouts: Sequence[str], words: Sequence[int]) -> str:
    """Fill in a format. A specifier with no argument stays as it is."""
    data, arguments = struct.pack(f"<{len(words)}I", *words), []
    for layout in layouts:
        arguments.append((layout, struct.unpack_from(layout, data)))
        data = data[struct.calcsize(layout) :]

    def fill(match: re.Match[str]) -> str:
        if not (match[2] and arguments):
            return "%" if match[0] == "%%" else match[0]
        layout, values = arguments.pop(0)
        bits = 8 * struct.calcsize(layout[:2])
        numbers = ", ".join(_number(value, bits, match[1], match[2]) for value in values) or "?"
        # The validation layer also spells 64 bits `%ul`.
        return numbers + ("" if (match[2], bits) == ("u", 64) else match[3])

    return _SPECIFIER.sub(fill, text)


def _number(value: float, bits: int, flags: str, conversion: str) -> str:
    """A value of the wrong kind for its specifier is shown as what it is, not as its bits."""
    if conversion in "aA":
        return float(value).hex()
    if conversion in "eEfFgG":
        return f"%{flags}{conversion}" % value
    if isinstance(value, float):
        return f"%{flags}g" % value
    value %= 1 << bits
    if conversion in "di":
        value -= value >> bits - 1 << bits
    return hex(value) if conversion == "p" else f"%{flags}{conversion}" % value
