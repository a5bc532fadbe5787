"""The tuned winners that a project ships: a file beside its variants, which a build embeds."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from shaderloom.core.documents import read_document
from shaderloom.core.errors import ArgumentError
from shaderloom.core.files import saving
from shaderloom.registry.manifest import Record
from shaderloom.registry.winners import Ranking, checked_ranking

WINNERS_FILE = "variants/winners.json"
FORMAT = "shaderloom-winners"
VERSION = 1


class Shipped(NamedTuple):
    device: str
    """The name of the devices that it is for."""
    tuned_on: str
    """The device and the driver that were timed. It is only for people."""
    ranking: Ranking


def read_shipped(root: Path) -> list[Shipped]:
    if not (path := root / WINNERS_FILE).exists():
        return []
    writer = "shaderloom tune DIR --ship"
    document = read_document(path, FORMAT, VERSION, what="a file of winners", writer=writer)
    if not isinstance(rows := document.get("rankings"), list):
        raise ArgumentError(f"{path} is damaged: it has no list of rankings.")
    found = []
    for number, row in enumerate(rows, 1):
        try:
            found.append(_shipped(**row))
        except TypeError:
            raise ArgumentError(
                f"{path} is damaged: ranking {number} needs the texts device, tuned_on and "
                "module, the lists of names best_first and rejected, and no other key."
            ) from None
    return found


def _shipped(device: Any, tuned_on: Any, **ranking: Any) -> Shipped:
    if type(device) is not str or type(tuned_on) is not str:
        raise TypeError
    return Shipped(device, tuned_on, checked_ranking(**ranking))


def replace_shipped(
    root: Path, device: str, variants: Collection[str], fresh: Sequence[Shipped] = ()
) -> None:
    """Drop the device's rankings that name one of the variants, and add the `fresh` ones."""
    old = read_shipped(root)
    kept = [x for x in old if x.device != device or set(x.ranking.names).isdisjoint(variants)]
    if len(kept) == len(old) and not fresh:
        return
    # In one order, so that version control shows only what has changed.
    rows = [
        {"device": each.device, "tuned_on": each.tuned_on, **each.ranking._asdict()}
        for each in sorted([*kept, *fresh], key=lambda x: (x.device, sorted(x.ranking.names)))
    ]
    document = {"format": FORMAT, "version": VERSION, "rankings": rows}
    with saving(root / WINNERS_FILE) as file:
        file.write(json.dumps(document, indent=2).encode() + b"\n")


def current_winners(
    root: Path, records: Sequence[Record], is_whole: bool
) -> tuple[dict[str, list[Ranking]], list[str]]:
    """The rankings that still hold, by device, and a notice about the rest.

    `is_whole` says that the records are all of the project's variants.
    """
    by_name = {record.name: record for record in records}
    current: dict[str, list[Ranking]] = {}
    stale: dict[str, dict[str, None]] = {}
    for device, _, ranking in read_shipped(root):
        known = [by_name[name] for name in ranking.names if name in by_name]
        if any(record.digest == ranking.module for record in known):
            current.setdefault(device, []).append(ranking)
        elif any(record.digest for record in known) or (is_whole and not known):
            names = [record.family for record in known] or ranking.names[:1]
            stale.setdefault(device, {}).update(dict.fromkeys(names))
    return current, [
        f"Left out the winners of {', '.join(names)} for {device}: the SPIR-V is not what was "
        f"tuned. Run `shaderloom tune --ship` again, or remove them from {WINNERS_FILE}."
        for device, names in stale.items()
    ]
