"""Choosing among a family's variants, and saying why none fits."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from shaderloom.core.dtypes import DType, find_dtype
from shaderloom.core.errors import did_you_mean
from shaderloom.registry.kernel import AxisValue
from shaderloom.registry.manifest import Entry

_MAX_LISTED = 24
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


def value_of(entry: Entry, key: str) -> AxisValue | None:
    value = entry.axes.get(key)
    return entry.constants.get(key) if value is None else value


def keys_of(entries: Iterable[Entry]) -> list[str]:
    return list({key: None for entry in entries for key in (*entry.axes, *entry.constants)})


def values_of(entries: Iterable[Entry], key: str) -> list[AxisValue]:
    """The distinct values in declared order. By repr, since 0, 0.0, -0.0 and False are equal."""
    values = (value_of(entry, key) for entry in entries)
    return list({repr(value): value for value in values if value is not None}.values())


def _meant(selector: Any, values: Sequence[AxisValue]) -> str | None:
    """The repr of the value that a selector stands for: itself, else another spelling of it."""
    if getattr(selector, "shape", None) == () and hasattr(selector, "item"):
        selector = selector.item()
    if isinstance(selector, str):
        selector = str.__str__(selector)
    spellings = [selector]
    if any(isinstance(value, DType) for value in values):
        spellings.append(find_dtype(selector))
    if isinstance(selector, bool):
        spellings += [v for v in values if _SWITCHES.get(str(v).lower()) is selector]
    elif isinstance(selector, int) and abs(selector) <= 2**53:
        spellings.append(float(selector))
    elif isinstance(selector, float) and selector.is_integer() and repr(selector) != "-0.0":
        spellings.append(int(selector))
    known = set(map(repr, values))
    return next((text for text in map(repr, spellings) if text in known), None)


def matching(entries: Sequence[Entry], selectors: Mapping[str, Any]) -> Sequence[Entry]:
    for key, selector in selectors.items():
        texts = [repr(value_of(entry, key)) for entry in entries]
        samples = dict(zip(texts, entries, strict=True)).values()
        meant = _meant(selector, values_of(samples, key))
        entries = [entry for entry, text in zip(entries, texts, strict=True) if text == meant]
    return entries


def ranked(entries: Iterable[Entry]) -> list[Entry]:
    """Best first: by priority, then by narrowest dtypes, then in declared order."""

    def rank(entry: Entry) -> tuple[int, int]:
        return -entry.priority, sum(v.itemsize for v in entry.axes.values() if type(v) is DType)

    return sorted(entries, key=rank)


def open_axes(entries: Sequence[Entry]) -> list[str]:
    """The axes on which these variants differ."""
    axes = {key: None for entry in entries for key in entry.axes}
    return [key for key in axes if len({repr(entry.axes.get(key)) for entry in entries}) > 1]


def listed(values: Iterable[object]) -> str:
    texts = list(map(str, values))
    more = f" and {len(texts) - _MAX_LISTED} more" if len(texts) > _MAX_LISTED else ""
    return ", ".join(texts[:_MAX_LISTED]) + more


def spelled(selectors: Mapping[str, Any]) -> str:
    return ", ".join(f"{key}={value!r}" for key, value in selectors.items())


def explain_unknown_key(name: str, key: str, entries: Sequence[Entry]) -> str:
    keys = keys_of(entries)
    return (
        f"{name} has no axis or constant '{key}'.{did_you_mean(key, keys)} "
        f"It has {listed(keys) or 'none'}."
    )


def explain_miss(name: str, entries: Sequence[Entry], selectors: Mapping[str, Any]) -> str:
    """Name the selector at fault, and the values that it could take."""
    keys = keys_of(entries)
    for key in selectors:
        if key not in keys:
            return explain_unknown_key(name, key, entries)

    def miss(key: str, among: Sequence[Entry], given: Mapping[str, Any]) -> str:
        values = values_of(among, key)
        context = f"With {spelled(given)}, {key}" if given else key
        hint = did_you_mean(selectors[key], values) if isinstance(selectors[key], str) else ""
        return (
            f"{name} has no variant with {key}={selectors[key]!r}.{hint} "
            f"{context} can be {listed(map(repr, values)) or 'only left out'}."
        )

    for key, selector in selectors.items():
        if not matching(entries, {key: selector}):
            return miss(key, entries, {})
    given: dict[str, Any] = {}
    for key in sorted(selectors, key=keys.index):
        if not (narrowed := matching(entries, {key: selectors[key]})):
            return miss(key, entries, given)
        entries, given[key] = narrowed, selectors[key]
    return f"{name} has no variant with {spelled(selectors)}."
