"""Variant reports: which variants ran on a device, and what several reports add up to."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shaderloom.core.documents import read_document
from shaderloom.core.errors import ArgumentError
from shaderloom.core.files import write_atomically

FORMAT = "shaderloom-variant-report"
VERSION = 1
OUTCOMES = ("passed", "failed", "skipped", "not run")


@dataclass(frozen=True)
class Report:
    device: str
    variants: Mapping[str, Mapping[str, Any]]
    """By name: `family` and `outcome`; for a skip its `reason`, and for a pass its `booleans`."""


def write_report(
    path: Path, device: Mapping[str, Any] | None, seed: int, variants: Mapping[str, Any]
) -> None:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "device": device,
        "seed": seed,
        "variants": dict(sorted(variants.items())),
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, json.dumps(content, indent=1).encode() + b"\n")


def read_report(path: Path) -> Report:
    writer = "shaderloom test --variant-report FILE"
    content = read_document(path, FORMAT, VERSION, what="a variant report", writer=writer)
    device, variants = content.get("device") or {"name": "no device"}, content.get("variants")
    if not (
        isinstance(device, dict)
        and isinstance(device.get("name"), str)
        and isinstance(variants, dict)
        and all(map(_is_entry, variants.values()))
    ):
        raise ArgumentError(f"{path} is damaged: it lacks the device's name or an outcome.")
    return Report(device["name"], variants)


def _is_entry(entry: object) -> bool:
    return (
        isinstance(entry, dict)
        and isinstance(entry.get("family"), str)
        and entry.get("outcome") in OUTCOMES
        and isinstance(booleans := entry.get("booleans", {}), dict)
        and all(each in ([False], [True], [False, True]) for each in booleans.values())
    )
