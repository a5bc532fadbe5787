"""The tuned winners that a project ships: a file beside its variants, which a build embeds."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from shaderloom.core.documents import read_document
from shaderloom.core.errors import ArgumentError, did_you_mean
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
    shipped: Sequence[Shipped],
    records: Sequence[Record],
    released: Sequence[Record],
    declared: Collection[str],
) -> tuple[dict[str, list[Ranking]], list[str]]:
    """The rankings that still hold for the records, by device, and notices about the rest.

    `released` has the ranked variants as they are without debug information, which is how they
    were tuned. `declared` names all of the project's variants, built or not.
    """
    digests = {record.name: record.digest for record in records}
    built = {record.name: record for record in released if record.digest}
    current: dict[str, list[Ranking]] = {}
    stale: dict[str, dict[str, None]] = {}
    notices = []
    for device, _, ranking in shipped:
        known = [built[name] for name in ranking.names if name in built]
        own = [record.name for record in known if record.digest == ranking.module]
        if known and not own:
            stale.setdefault(device, {}).update(dict.fromkeys(each.family for each in known))
            continue
        if own and (digest := digests[own[0]]):
            current.setdefault(device, []).append(ranking._replace(module=digest))
        for name in ranking.names:
            if name not in declared:
                hint = did_you_mean(name, [each for each in declared if each not in ranking.names])
                problem = f"there is no such variant.{hint}"
            elif name in built and name not in own:
                problem = "it is not a variant of the module that was tuned."
            else:
                continue
            notices.append(f"Left {name!r} out of the winners for {device}: {problem}")
    notices += [
        f"Left out the winners of {', '.join(families)} for {device}: the SPIR-V is not what was "
        "tuned."
        for device, families in stale.items()
    ]
    advice = f"Run `shaderloom tune --ship` again, or edit {WINNERS_FILE}."
    return current, [f"{notice} {advice}" for notice in notices]
