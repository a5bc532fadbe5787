"""What a large library costs a program that needs one kernel of it."""

import hashlib
import itertools
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from shaderloom.bench.case import Case, Runner
from shaderloom.bench.session import Session
from shaderloom.registry import Registry
from shaderloom.registry.manifest import MANIFEST_NAME, Record, write_manifest


def cases(small: bool) -> Iterator[Case]:
    yield Case("load", _Load(100 if small else 10_000), clock="host", target_seconds=0.2)


@dataclass(frozen=True)
class _Load:
    """Loading and one lookup, at their slowest: every variant is in one family.

    The library has no SPIR-V files, so reading any would fail.
    """

    variants: int

    def _records(self) -> Iterator[Record]:
        models = itertools.cycle(Registry.standard())
        for index, model in zip(range(self.variants), models, strict=False):
            yield Record(
                f"large_{model.name}_{index}",
                "large",
                {**model.axes, "index": index},
                model.constants,
                model.parameters,
                needs=model.needs,
                interface=model.interface,
                digest=hashlib.sha256(b"%d" % index).hexdigest(),
            )

    @contextmanager
    def open(self, session: Session) -> Iterator[Runner]:
        records = list(self._records())
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, MANIFEST_NAME).write_bytes(write_manifest(records))

            def time_once() -> float:
                start = time.perf_counter()
                Registry.load(folder).lookup("large", device=None, **records[-1].axes)
                return time.perf_counter() - start

            yield Runner(time_once)
