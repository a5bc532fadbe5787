"""Keeping only the variants that some target device can run."""

from collections.abc import Sequence
from dataclasses import replace

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import BuildError
from shaderloom.registry.manifest import Record


def for_targets(records: list[Record], devices: Sequence[Capabilities]) -> list[Record]:
    """Mark the others as skipped, so that looking one up says why it is missing."""
    if not devices:
        return records
    kept = [_for_targets(record, devices) for record in records]
    if all(record.skipped for record in kept):
        raise BuildError(f"The target can run no variant. For {kept[0].name}, {kept[0].skipped}")
    return kept


def _for_targets(record: Record, devices: Sequence[Capabilities]) -> Record:
    if record.needs is None:
        return record
    gaps = [(device.name, device.lacks(record.needs)) for device in devices]
    name, lacking = min(gaps, key=lambda gap: len(gap[1]))
    if not lacking:
        return record
    reason = f"the target {name} lacks {', '.join(lacking)}."
    return replace(record, needs=None, interface=None, digest=None, launch=None, skipped=reason)
