"""The results of a run, and their JSON form."""

import json
import math
import types
from dataclasses import asdict, dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from shaderloom.core.documents import read_document
from shaderloom.core.errors import ArgumentError

FORMAT = "shaderloom-bench"
VERSION = 1


@dataclass
class PeerResult:
    name: str
    seconds: float | None = None
    spread: list[float] | None = None
    """The fastest timing and the slowest."""
    ratio: float | None = None
    """Our speed over the peer's."""
    target: float | None = None
    note: str = ""
    """Why there is no timing."""

    @property
    def met(self) -> bool | None:
        return None if self.ratio is None or self.target is None else self.ratio >= self.target


@dataclass
class Result:
    name: str
    clock: str
    status: Literal["ok", "wrong", "failed"] = "ok"
    checked: bool = False
    """Whether the output was compared with a peer's, or with a test's answer."""
    seconds: float | None = None
    spread: list[float] | None = None
    target_seconds: float | None = None
    nbytes: int | None = None
    flops: int | None = None
    peers: list[PeerResult] = field(default_factory=list)
    note: str = ""
    host_bytes: int | None = None
    target_host_bytes: int | None = None

    @property
    def memory_met(self) -> bool | None:
        if self.host_bytes is None or self.target_host_bytes is None:
            return None
        return self.host_bytes <= self.target_host_bytes

    @property
    def met(self) -> bool | None:
        if self.seconds is None or self.target_seconds is None:
            return None
        return self.seconds <= self.target_seconds


@dataclass
class Report:
    date: str
    small: bool
    machine: dict[str, Any]
    method: dict[str, Any]
    results: list[Result] = field(default_factory=list)

    @property
    def title(self) -> str:
        title = f"{self.machine.get('device')}, {self.machine.get('driver')}"
        if torch_device := self.machine.get("torch_device"):
            title += f"; torch on {torch_device}"
        return title + "; tiny sizes" * self.small


def format_report(report: Report) -> bytes:
    document = {"format": FORMAT, "version": VERSION} | asdict(report)
    return (json.dumps(document, indent=1) + "\n").encode()


def load_report(path: Path) -> Report:
    writer = "shaderloom bench --json FILE"
    document = read_document(path, FORMAT, VERSION, what="a benchmark report", writer=writer)
    try:
        report: Report = _decode(Report, document, "report")
    except ValueError as error:
        raise ArgumentError(f"{path} is damaged: {error}.") from error
    return report


def _decode(kind: Any, value: Any, place: str) -> Any:
    """Check JSON against the annotations above. Unknown keys are ignored."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        return None if value is None else _decode(arguments[0], value, place)
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        hints, names = get_type_hints(kind), [each.name for each in fields(kind)]
        return kind(*(_decode(hints[name], value.get(name), f"{place}.{name}") for name in names))
    if origin is list and isinstance(value, list):
        return [_decode(arguments[0], each, f"{place}[{at}]") for at, each in enumerate(value)]
    if kind in (int, float):
        fits = type(value) in (int, kind) and 0 < value < math.inf
    else:
        fits = value in arguments if origin is Literal else type(value) is (origin or kind)
    if not fits:
        raise ValueError(f"{place} cannot be {value!r:.40}")
    return value
