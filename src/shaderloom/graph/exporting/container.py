"""The file of an exported program. docs/c-runtime.md gives its format."""

import struct
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from os import PathLike

import xxhash

from shaderloom.core.descriptions import VERSION
from shaderloom.core.dtypes import DType
from shaderloom.core.files import saving
from shaderloom.graph.container import EXPORT_MAGIC, chunks_of
from shaderloom.runtime.host import Array

CHUNK = 1 << 20
"""Each chunk's XXH64 is the seed of the next one's, so a reader needs no streaming hash."""
_Source = Callable[[], Iterable[bytes]]


class Blobs:
    """Weights and modules, which all profiles share. A weight is read only as it is written."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._sources: list[_Source] = []

    def add_bytes(self, data: bytes) -> int:
        return self._add(data, partial(_cut, data))

    def add_array(self, array: Array, dtype: DType) -> int:
        """It is stored in its logical dtype, which the runtime widens where it must."""
        if array.size * dtype.itemsize <= CHUNK:
            return self.add_bytes(b"".join(chunks_of(array, dtype, CHUNK)))
        place = array.ctypes.data, array.shape, array.strides, array.dtype, dtype
        return self._add(place, partial(chunks_of, array, dtype, CHUNK))

    def _add(self, key: Hashable, source: _Source) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self._sources)
            self._sources.append(source)
        return self._numbers[key]

    def write(self, path: str | PathLike[str], last: bytes) -> None:
        sources: list[_Source] = [*self._sources, partial(_cut, last)]
        head = EXPORT_MAGIC + struct.pack("<2I", VERSION, len(sources))
        directory = bytearray()
        with saving(path) as file:
            file.seek(len(head) + 8 + 16 * len(sources))
            for source in sources:
                size = checksum = 0
                for chunk in source():
                    size += file.write(chunk)
                    checksum = xxhash.xxh64_intdigest(chunk, checksum)
                directory += struct.pack("<2Q", size, checksum)
            checksum = xxhash.xxh64_intdigest(directory, xxhash.xxh64_intdigest(head))
            file.seek(0)
            file.write(head + struct.pack("<Q", checksum) + directory)


def _cut(data: bytes) -> Iterator[bytes]:
    return (data[start : start + CHUNK] for start in range(0, len(data), CHUNK))
