"""A SPIR-V module as a list of instructions, for the build steps that edit one."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

MAGIC = 0x07230203
_HEADER_WORDS = 5
BOUND = 3
"""The header's word that is one more than the largest id."""


class Instruction(NamedTuple):
    op: int
    operands: tuple[int, ...]


def parse(code: bytes) -> tuple[list[int], list[Instruction]]:
    """Return the header and the instructions, or raise ValueError."""
    if len(code) % 4 or len(code) < 4 * _HEADER_WORDS:
        raise ValueError("it is cut short")
    words = struct.unpack(f"<{len(code) // 4}I", code)
    return list(words[:_HEADER_WORDS]), list(_instructions(words))


def _instructions(words: tuple[int, ...]) -> Iterator[Instruction]:
    at = _HEADER_WORDS
    while at < len(words):
        end = at + (words[at] >> 16)
        if not at < end <= len(words):
            raise ValueError("an instruction has no length" if end == at else "it is cut short")
        yield Instruction(words[at] & 0xFFFF, words[at + 1 : end])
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


def string_of(words: tuple[int, ...]) -> str:
    return struct.pack(f"<{len(words)}I", *words).partition(b"\0")[0].decode(errors="replace")
