"""Keeping only the variants that some target device can run, in a form that it can load."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from shaderloom.build.cache import Cache
from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import BuildError
from shaderloom.core.float_controls import without_modes
from shaderloom.registry.manifest import Record
from shaderloom.registry.winners import Winners


def for_targets(
    records: list[Record], winners: Winners, devices: Sequence[Capabilities], cache: Cache
) -> tuple[list[Record], Winners]:
    """Mark the others as skipped, so that looking one up says why it is missing."""
    if not devices:
        return records, winners
    kept = [_for_targets(record, devices) for record in records]
    if all(record.skipped for record in kept):
        raise BuildError(f"The target can run no variant. For {kept[0].name}, {kept[0].skipped}")
    common = frozenset.intersection(*(device.features for device in devices))
    renamed: dict[str, str] = {}

    @functools.cache
    def stripped(digest: str, features: frozenset[str]) -> str:
        renamed[digest] = cache.put_module(without_modes(cache.require_module(digest), features))
        return renamed[digest]

    # An application in C hands a module to its driver as it is, so optional modes go now.
    for number, record in enumerate(kept):
        if (needs := record.needs) and (absent := frozenset(needs.optional_features) - common):
            needs = replace(
                needs, optional_features=tuple(sorted({*needs.optional_features} - absent))
            )
            kept[number] = replace(record, needs=needs, digest=stripped(record.digest, absent))
    return kept, {
        device: [each._replace(module=renamed.get(each.module, each.module)) for each in rankings]
        for device, rankings in winners.items()
    }


def _for_targets(record: Record, devices: Sequence[Capabilities]) -> Record:
    if record.needs is None:
        return record
    gaps = [(device.name, device.lacks(record.needs)) for device in devices]
    name, lacking = min(gaps, key=lambda gap: len(gap[1]))
    if not lacking:
        return record
    reason = f"the target {name} lacks {', '.join(lacking)}."
    return replace(record, needs=None, interface=None, digest=None, launch=None, skipped=reason)
