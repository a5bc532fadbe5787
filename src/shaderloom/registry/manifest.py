"""The manifest: the one link between building a library and running it.

Variants are rows of indices into tables, so that what they share is stored once, and a row
becomes a `Kernel` only when it is asked for.
"""

import contextlib
import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from shaderloom.core.capabilities import Needs
from shaderloom.core.errors import LibraryError
from shaderloom.core.features import extensions_for
from shaderloom.core.garbage import collector_paused
from shaderloom.registry.encoding import decode, decode_interface, decode_needs, encode
from shaderloom.registry.interface import Interface, descriptor_counts
from shaderloom.registry.kernel import AxisValue, Kernel
from shaderloom.registry.launch import LaunchBlock
from shaderloom.registry.winners import Key, Ranking, Winners, by_variant, checked_ranking

FORMAT = "shaderloom"
VERSION = 2
MANIFEST_NAME = "manifest.json"
MODULE_FOLDER = "spirv"
DIGEST = re.compile(r"[0-9a-f]{64}")

_TABLES = ("values", "needs", "interfaces", "modules", "launches")
_BODY = b'"library":'
_SIGNS_OF_DAMAGE = ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError


def module_path(folder: Path, digest: str) -> Path:
    return folder / f"{MODULE_FOLDER}/{digest}.spv"


@dataclass(frozen=True)
class Record:
    """What a build knows of one variant. It has a module, or else the reason it was `skipped`."""

    name: str
    family: str
    axes: Mapping[str, AxisValue]
    constants: Mapping[str, AxisValue]
    parameters: Mapping[str, Any]
    priority: int = 0
    needs: Needs | None = None
    interface: Interface | None = None
    digest: str | None = None
    skipped: str | None = None
    launch: LaunchBlock | None = None
    standard_template: bool = False

    @classmethod
    def of(cls, kernel: Kernel) -> "Record":
        return cls(**{k: v for k, v in vars(kernel).items() if k in cls.__dataclass_fields__})

    def kernel(self) -> Kernel:
        """The kernel that it describes, with no file yet."""
        own: Any = {k: v for k, v in vars(self).items() if k != "skipped"}
        return Kernel(**own, path=Path())


def _serialize(data: Any) -> bytes:
    return json.dumps(data, separators=(",", ":"), allow_nan=False).encode()


def write_manifest(records: Iterable[Record], winners: Winners | None = None) -> bytes:
    """Return the manifest of these variants. Equal records give equal bytes."""
    library: dict[str, Any] = {"families": {}, "skipped": [], **{name: [] for name in _TABLES}}
    indices: dict[tuple[str, object], int] = {}

    def index(table: str, value: Any, key: object = None) -> int:
        if key is not None and (table, key) in indices:
            return indices[table, key]
        data = encode(value.as_data() if isinstance(value, LaunchBlock) else value)
        found = indices.setdefault((table, _serialize(data)), len(library[table]))
        if found == len(library[table]):
            library[table].append(data)
        indices[table, key] = found
        return found

    # The list keeps every interface and launch block alive, so that its id stays its own.
    records = list(records)
    for record in records:
        head = [record.name, index("values", record.axes), index("values", record.constants)]
        if record.skipped is not None:
            library["skipped"].append([*head, record.family, record.skipped])
            continue
        row = [
            *head,
            record.priority,
            index("values", record.parameters),
            index("needs", record.needs, record.needs),
            index("interfaces", record.interface, id(record.interface)),
            index("modules", record.digest, record.digest),
            record.launch and index("launches", record.launch, id(record.launch)),
            int(record.standard_template),
        ]
        library["families"].setdefault(record.family, []).append(row)

    if winners and (kept := _among(winners, records)):
        library["winners"] = kept
    body = _serialize(library)
    header = {"format": FORMAT, "version": VERSION, "checksum": hashlib.sha256(body).hexdigest()}
    return b"%s,%s%s}\n" % (_serialize(header)[:-1], _BODY, body)


def _among(winners: Winners, records: Iterable[Record]) -> Winners:
    """Cut the rankings down to the variants that a library has."""
    built = {(record.digest, record.name) for record in records}
    kept: dict[str, list[Ranking]] = {}
    for device, rankings in sorted(winners.items()):
        for module, *lists in rankings:
            best_first, rejected = (tuple(n for n in x if (module, n) in built) for x in lists)
            if best_first:
                kept.setdefault(device, []).append(Ranking(module, best_first, rejected))
    return kept


def winners_of(kernels: Iterable[Kernel]) -> Winners:
    """What the libraries of these kernels ship. A later library's ranking comes later, and wins."""
    merged: dict[str, list[Ranking]] = {}
    for library in dict.fromkeys(kernel.library for kernel in kernels):
        for device, rankings in library.winners.items() if library else ():
            merged.setdefault(device, []).extend(rankings)
    return merged


class Entry(NamedTuple):
    """A variant as lookup sees it."""

    name: str
    axes: Mapping[str, AxisValue]
    constants: Mapping[str, AxisValue]
    priority: int
    row: list[Any]


class Skipped(NamedTuple):
    entry: Entry
    family: str
    reason: str


class Manifest:
    """The manifest of the library in `folder`."""

    def __init__(self, folder: Path, content: bytes) -> None:
        self.folder = folder
        self.project: Path | None = None
        """Its sources, if this process built it."""
        self._decoded: dict[tuple[str, int], Any] = {}
        self._mappings: dict[int, dict[str, Any]] = {}
        self._entries: dict[str, list[Entry]] = {}
        self._kernels: dict[str, Kernel] = {}
        self._preferences: dict[str, Mapping[Key, Sequence[str]]] = {}
        with self._reading():
            self._library = self._verified(content)
            self.names: dict[str, str] = {
                str(row[0]): family
                for family, rows in self._library["families"].items()
                for row in rows
            }
            """Each variant's family."""
            self.families: tuple[str, ...] = tuple(self._library["families"])
            self.digests: list[str] = list(self._library["modules"])
            if not all(map(DIGEST.fullmatch, self.digests)):
                raise ValueError("a module's name is not a digest")
            self.skipped = [
                Skipped(self._entry([*head, 0]), str(family), str(reason))
                for *head, family, reason in self._library["skipped"]
            ]

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        path = folder / MANIFEST_NAME
        try:
            return cls(folder, path.read_bytes())
        except OSError as error:
            advice = "`shaderloom build` writes a library."
            if (folder / "build" / MANIFEST_NAME).exists():
                advice = f"Did you mean {folder / 'build'}?"
            raise LibraryError(f"{path} cannot be read ({error.strerror}). {advice}") from None

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            # Decoding makes many containers and no cycles. Collecting them doubles its time.
            with collector_paused():
                yield
        except _SIGNS_OF_DAMAGE as error:
            raise LibraryError(
                f"{self.folder / MANIFEST_NAME} is damaged ({error}). Build it again."
            ) from None

    def _verified(self, content: bytes) -> Any:
        data = json.loads(content)
        path = self.folder / MANIFEST_NAME
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise LibraryError(f"{path} is not the manifest of a shaderloom library.")
        self.version: int = data["version"]
        if self.version not in range(1, VERSION + 1):
            raise LibraryError(
                f"{path} has format version {self.version}, and this release reads versions up "
                f"to {VERSION}. Upgrade shaderloom, or build the library again."
            )
        # The second form is slower, and forgives a formatter or changed line ends.
        as_written = content.partition(_BODY)[2][:-2]
        if (
            hashlib.sha256(as_written).hexdigest() != data["checksum"]
            and hashlib.sha256(_serialize(data["library"])).hexdigest() != data["checksum"]
        ):
            raise ValueError("its checksum does not match")
        if self.version == 1:
            for rows in data["library"]["families"].values():
                for row in rows:
                    row += [None, False]
        return data["library"]

    def _item(self, table: str, index: int, convert: Callable[[Any], Any]) -> Any:
        item = self._decoded.get((table, index))
        if item is None:
            item = self._decoded[table, index] = convert(self._library[table][index])
        return item

    def _entry(self, row: list[Any]) -> Entry:
        return Entry(str(row[0]), self._values(row[1]), self._values(row[2]), int(row[3]), row)

    def _values(self, index: int) -> Mapping[str, Any]:
        values = self._mappings.get(index)
        if values is None:
            stored = self._library["values"][index]
            values = stored.copy()
            for key, value in stored.items():
                if type(value) is dict:
                    values[key] = decode(value)
            self._mappings[index] = values
        return values

    @cached_property
    def winners(self) -> Winners:
        with self._reading():
            stored = self._library.get("winners", {}).items()
            return {device: [checked_ranking(*row) for row in rows] for device, rows in stored}

    def preferences(self, device: str) -> Mapping[Key, Sequence[str]]:
        """The shipped ranking of each variant that was tuned for devices of this name."""
        if device not in self._preferences:
            self._preferences[device] = by_variant(self.winners.get(device, ()))
        return self._preferences[device]

    def entries(self, family: str) -> list[Entry]:
        """The family's variants in declared order; none if this library lacks it."""
        if family not in self._entries:
            with self._reading():
                rows = self._library["families"].get(family, ())
                self._entries[family] = [self._entry(row) for row in rows]
        return self._entries[family]

    def kernels(self, family: str) -> list[Kernel]:
        return [self.kernel(entry) for entry in self.entries(family)]

    def launches(self, family: str) -> bool:
        """Whether any variant of a family has a launch block."""
        with self._reading():
            return any(entry.row[8] is not None for entry in self.entries(family))

    def modules(self, family: str) -> set[str]:
        """The digests of a family's modules."""
        with self._reading():
            return {self.digests[row[7]] for row in self._library["families"][family]}

    def needs(self, entry: Entry) -> Needs:
        with self._reading():
            needs: Needs = self._item("needs", entry.row[5], decode_needs)
            if needs.descriptor_sets:
                return needs
            # Version 1 stored neither descriptor counts nor extensions.
            bindings = self._item("interfaces", entry.row[6], decode_interface).bindings
            extensions = extensions_for((*needs.features, *needs.extensions), needs.vulkan)
            return replace(needs, extensions=extensions, **descriptor_counts(bindings))

    @cached_property
    def extensions(self) -> set[str]:
        """All that its variants need."""
        with self._reading():
            stored = self._library["needs"]
            return {
                extension
                for names in (
                    each.get("features", []) + each.get("extensions", []) for each in stored
                )
                for extension in extensions_for(names, (1, 1))
            }

    def kernel(self, entry: Entry) -> Kernel:
        """Return the same object for the same variant, so that it can key a cache."""
        if entry.name in self._kernels:
            return self._kernels[entry.name]
        with self._reading():
            parameters, _, interface, module, launch, standard_template = entry.row[4:]
            kernel = Kernel(
                name=entry.name,
                family=self.names[entry.name],
                axes=dict(entry.axes),
                constants=dict(entry.constants),
                parameters={k: decode(v) for k, v in self._library["values"][parameters].items()},
                needs=self.needs(entry),
                interface=self._item("interfaces", interface, decode_interface),
                digest=self.digests[module],
                path=module_path(self.folder, self.digests[module]),
                priority=entry.priority,
                launch=None if launch is None else self._item("launches", launch, _decode_launch),
                standard_template=bool(standard_template),
                library=self,
            )
        return self._kernels.setdefault(entry.name, self._located(kernel))

    def _located(self, kernel: Kernel) -> Kernel:
        """A library whose modules are not files says here where they are."""
        return kernel


class Excerpt(Manifest):
    """Some kernels of one library, as a library of their own."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self._originals, source = {each.name: each for each in kernels}, kernels[0].library
        super().__init__(source.folder, write_manifest(map(Record.of, kernels), source.winners))
        self.version = source.version

    def _located(self, kernel: Kernel) -> Kernel:
        return self._originals[kernel.name]


def _decode_launch(data: Any) -> LaunchBlock:
    return LaunchBlock.from_data(decode(data))
