"""Debug information, which holds each file's own text and its path in the output folder."""

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from shaderloom.build.compiler import Compiler

_HEADER_BYTES = 20
_SOURCE, _STRING, _FUNCTION = 3, 7, 54


@dataclass(frozen=True)
class SearchingCompiler(Compiler):
    """Finds includes in a temporary folder, whose path must stay out of cache keys."""

    folder: str = ""

    def command(self, flags: Sequence[str], files: Sequence[str]) -> list[str]:
        return super().command([*flags, "-I", self.folder], files)


def with_paths(code: bytes, out: Path, shader: str) -> bytes:
    """Name the files as if they had been compiled in `out`. The first is the shader."""
    instructions, at = [], _HEADER_BYTES
    while (head := struct.unpack_from("<HH", code, at))[0] != _FUNCTION:
        instructions.append((head[0], code[at : at + 4 * head[1]]))
        at += 4 * head[1]
    files = [words[12:16] for op, words in instructions if op == _SOURCE and len(words) > 12]
    folder = os.fsencode(os.path.normpath(out.absolute()))

    def renamed(words: bytes) -> bytes:
        file = words[4:8]
        name = words[8:].rstrip(b"\0").rpartition(b"/")[2]
        path = folder + b"/" + (shader.encode() if file == files[0] else name)
        path += b"\0" * (4 - len(path) % 4)
        return struct.pack("<HH", _STRING, 2 + len(path) // 4) + file + path

    body = (renamed(w) if op == _STRING and w[4:8] in files else w for op, w in instructions)
    return b"".join([code[:_HEADER_BYTES], *body, code[at:]])
