"""Reading and writing the instructions of a SPIR-V module."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

MAGIC = 0x07230203
HEADER_WORDS = 5
BOUND = 3
"""The header's word that is one more than the largest id."""


class Instruction(NamedTuple):
    op: int
    operands: tuple[int, ...]


def parse(code: bytes) -> tuple[list[int], list[Instruction]]:
    """Return the header and the instructions, or raise ValueError."""
    if len(code) % 4 or len(code) < 4 * HEADER_WORDS:
        raise ValueError("it is cut short")
    words = struct.unpack(f"<{len(code) // 4}I", code)
    instructions = [Instruction(op, words[at + 1 : end]) for op, at, end in walk(words)]
    return list(words[:HEADER_WORDS]), instructions


def walk(words: Sequence[int], at: int = HEADER_WORDS) -> Iterator[tuple[int, int, int]]:
    """Yield each instruction's opcode, where it starts and where it ends."""
    count = len(words)
    while at < count:
        first = words[at]
        end = at + (first >> 16)
        if not at < end <= count:
            raise ValueError("an instruction has no length" if end == at else "it is cut short")
        yield first & 0xFFFF, at, end
        at = end


def assemble(header: list[int], instructions: Iterable[Instruction]) -> bytes:
    words = [*header]
    for op, operands in instructions:
        words += (len(operands) + 1 << 16 | op, *operands)
    return struct.pack(f"<{len(words)}I", *words)


def string_words(text: str) -> tuple[int, ...]:
    content = text.replace("\0", " ").encode(errors="replace")
    count = len(content) // 4 + 1
    return struct.unpack(f"<{count}I", content.ljust(4 * count, b"\0"))


def string_of(words: Sequence[int]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")
