"""How an invocation notes its first finding, and hands it to the host as it ends.

A check only sets private variables, which costs a driver far less to compile than a store would.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from shaderloom.instrumentation.module import Module
from shaderloom.instrumentation.opcodes import BuiltIn, Op
from shaderloom.instrumentation.writer import Value, Writer

_DETAILS = 6
_CODE, _TAG = 0, 3
_FINDING = 0x7FFFFFFF
RECORD_WORDS = 16


class Site(NamedTuple):
    """One check or print, by one path of calls. Its number is its index among the module's."""

    positions: tuple[int, ...]
    """Of the instruction, and then of each call that leads to it."""
    describe: Callable[[Sequence[int]], str]
    """Takes the words that the shader wrote."""
    words: int = _DETAILS
    is_race: bool = False
    """Its first word is then 0, or one more than the site of the write that it races with."""


NewSite = Callable[..., Value]
"""Takes all of a `Site` but its positions, for the current instruction, and gives its number."""


class Finding(NamedTuple):
    tag: int
    """Says which instrumented module it came from."""
    site: int
    invocation: int
    """`gl_LocalInvocationIndex`."""
    workgroup: Sequence[int]
    details: Sequence[int]

    @classmethod
    def read(cls, record: Sequence[int]) -> "Finding | None":
        """The first three words of a record are the shader's own `sl_fault`."""
        tag, site, invocation, x, y, z, *details = (word & 0xFFFFFFFF for word in record[_TAG:])
        return cls(tag, site, invocation, (x, y, z), details) if tag else None


class Notes:
    def __init__(self, module: Module) -> None:
        self._site = module.private()
        """One more than its number, or 0."""
        self._details = [module.private() for _ in range(_DETAILS)]

    def note(self, writer: Writer, wrong: Value, site: Value, *details: Value) -> None:
        first = wrong & writer.load(self._site).equals(0)
        for variable, value in zip(
            (self._site, *self._details), (site + 1, *details), strict=False
        ):
            writer.store(variable, first.select(value, writer.load(variable)))

    def replace(self, writer: Writer, wrong: Value, site: Value) -> None:
        """Note something that may have caused an earlier finding."""
        writer.store(self._site, wrong.select(site + 1, writer.load(self._site)))

    def report(self, writer: Writer, record: int, tag: int) -> None:
        site = writer.load(self._site)
        with writer.when(~site.equals(0)):
            before = writer.atomic(Op.ATOMIC_COMPARE_EXCHANGE, writer.word(record, _TAG), tag, 0)
            with writer.when(before.equals(0)):
                words = [
                    site - 1,
                    *writer.built_in(BuiltIn.LOCAL_INVOCATION_INDEX),
                    *writer.built_in(BuiltIn.WORKGROUP_ID),
                    *map(writer.load, self._details),
                ]
                for index, word in enumerate(words, _TAG + 1):
                    writer.store(writer.word(record, index), word)
                writer.atomic_store(writer.word(record, _CODE), _FINDING)
