"""The file of a saved program: a safetensors file, with a checksum of all of it.

The safetensors package would copy every weight to write it, and has no place for the checksum.
"""

import hashlib
import json
import math
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from shaderloom.core.dtypes import DTYPES, DType
from shaderloom.core.errors import LibraryError
from shaderloom.core.files import saving
from shaderloom.core.workers import Workers
from shaderloom.runtime.host import Array, convert_into

FORMAT = "shaderloom-program"
VERSION = 2
EXPORT_MAGIC = b"SHLMPROG"

_CODES = {
    dtype: {"bool": "BOOL", "bfloat16": "BF16"}.get(name, f"{name[0].upper()}{8 * dtype.itemsize}")
    for name, dtype in DTYPES.items()
}
_BY_CODE = {code: dtype for dtype, code in _CODES.items()}
_UNSIGNED = b"0" * 64
# The checksum takes each piece's own digest, so that threads can share the work.
_PIECE = 4 << 20
_MAX_THREADS = 8


def write(
    path: str | PathLike[str], description: Any, tensors: Mapping[str, tuple[Array, DType]]
) -> None:
    """Store JSON data and arrays, each converted to its dtype in chunks."""
    metadata = {"checksum": _UNSIGNED.decode(), "format": FORMAT, "version": str(VERSION)}
    header: dict[str, Any] = {"__metadata__": metadata | {"program": _compact(description)}}
    # The widest come first, so that each is aligned.
    ordered, end = sorted(tensors.items(), key=lambda item: -item[1][1].itemsize), 0
    for name, (array, dtype) in ordered:
        span = [end, end := end + array.size * dtype.itemsize]
        header[name] = {"dtype": _CODES[dtype], "shape": array.shape, "data_offsets": span}
    text = _compact(header).encode()
    text += b" " * (-len(text) % 8)
    head = len(text).to_bytes(8, "little") + text

    checksum = hashlib.sha256(head)
    with saving(path) as file:
        file.write(head)
        for piece in _pieces(chunk for _, each in ordered for chunk in chunks_of(*each, _PIECE)):
            checksum.update(_digest(piece))
            file.write(piece)
        file.seek(head.index(_UNSIGNED))
        file.write(checksum.hexdigest().encode())


def _compact(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"), allow_nan=False)


def chunks_of(array: Array, dtype: DType, nbytes: int) -> Iterator[bytes]:
    """Its elements as `dtype`, `nbytes` at a time, so that no whole copy is made."""
    step = nbytes // dtype.itemsize
    for start in range(0, array.size, step):
        chunk = np.empty(min(step, array.size - start), dtype.numpy)
        convert_into(chunk, array, start, dtype)
        yield chunk.tobytes()


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytearray]:
    """The same bytes, cut anew into pieces that are all whole but the last."""
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        while len(pending) >= _PIECE:
            yield pending[:_PIECE]
            del pending[:_PIECE]
    if pending:
        yield pending


def _digest(piece: bytearray | memoryview) -> bytes:
    # Unlike the functions that do it in one call, `update` lets other threads run.
    digest = xxhash.xxh3_128()
    digest.update(piece)
    return digest.digest()


def _summands(file: BinaryIO, start: int, data: Array, whole: bool) -> Iterator[bytes | memoryview]:
    """Fill `data` from byte `start` on. Yield each piece's digest in order, or else it `whole`.

    A mapping would save this copy, but end the process once the file is truncated.
    """
    seeking = threading.Lock()

    def fill(at: int) -> bytes | memoryview:
        rest = piece = data[at : at + _PIECE].data
        while rest:
            position = start + at + len(piece) - len(rest)
            if hasattr(os, "preadv"):
                count = os.preadv(file.fileno(), [rest], position)
            else:
                with seeking:
                    file.seek(position)
                    count = file.readinto(rest)  # type: ignore[attr-defined]
            if not count:
                raise ValueError("it was cut short while it was read")
            rest = rest[count:]
        return piece if whole else _digest(piece)

    starts = range(0, data.size, _PIECE)
    with Workers(min(os.cpu_count() or 1, _MAX_THREADS)) as threads:
        yield from threads.map(fill, starts) if len(starts) > 1 else map(fill, starts)


def read(path: Path) -> tuple[Any, dict[str, Array]]:
    """Return the JSON data and the arrays. A damaged file raises one of Python's own errors."""
    with path.open("rb") as file:
        head = file.read(8)
        if head == EXPORT_MAGIC:
            raise LibraryError(f"{path} is an export, for the C runtime. Load what save() wrote.")
        length, size = int.from_bytes(head, "little"), os.fstat(file.fileno()).st_size
        head += file.read(length) if length <= size else b""
        if FORMAT.encode() not in head:
            raise LibraryError(f"{path} is not a saved shaderloom program, or is cut short.")
        header = json.loads(head[8:])
        metadata = header.pop("__metadata__")
        if metadata["version"] not in map(str, range(1, VERSION + 1)):
            raise LibraryError(
                f"{path} has format version {metadata['version']}, and this release reads "
                f"versions up to {VERSION}. Upgrade shaderloom, or save the program again."
            )
        checksum = hashlib.sha256(head.replace(metadata["checksum"].encode(), _UNSIGNED, 1))
        data = np.empty(size - len(head), np.uint8)
        for each in _summands(file, len(head), data, whole=metadata["version"] == "1"):
            checksum.update(each)
    if checksum.hexdigest() != metadata["checksum"]:
        raise ValueError("its checksum does not match")

    arrays = {}
    for name, entry in header.items():
        (start, end), dtype = entry["data_offsets"], _BY_CODE[entry["dtype"]]
        if start < 0 or end - start != math.prod(entry["shape"]) * dtype.itemsize:
            raise ValueError(f"the bytes of {name} do not match its shape")
        arrays[name] = data[start:end].view(dtype.numpy).reshape(entry["shape"])
    return json.loads(metadata["program"]), arrays
