"""C structs that lie as a library's push constants do.

All padding is spelled out, so a struct is the same on any target, and its size proves its offsets.
"""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from string import ascii_lowercase
from typing import NamedTuple

from shaderloom.registry import Kernel
from shaderloom.registry.interface import Member

# The keywords of C and C++, the types that the structs use, and macros of common headers.
_RESERVED = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr
    constinit continue contract_assert decltype default defined delete do double dynamic_cast else
    enum explicit export extern false float for friend goto if inline int long mutable namespace new
    noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast
    requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union
    unsigned using virtual void volatile wchar_t while xor xor_eq
    int8_t int16_t int32_t int64_t uint8_t uint16_t uint32_t uint64_t
    EOF I INFINITY NAN NULL complex errno far i386 imaginary interface linux near noreturn small
    stderr stdin stdout unix
"""
_RESERVED_NAMES = frozenset(_RESERVED.split())
_PADDING = "?padding"
"""Not valid as it is, so it gives way to a member that is called `padding`."""
_FLOATS = {"float32": "float", "float64": "double"}


class _Field(NamedTuple):
    name: str
    offset: int
    size: int
    alignment: int
    element: str | Sequence["_Field"]
    """A C type, or the fields of a struct with its padding."""
    lengths: tuple[int, ...] = ()
    note: str = ""


def push_structs(prefix: str, families: Mapping[str, Sequence[Kernel]]) -> str:
    """The header's text: a type for each family, or for each variant where layouts differ."""
    groups = [group for item in families.items() for group in _alike(*item)]
    aliases = iter(_identifiers([f"push_{name}" for names, _ in groups for name in names]))
    lines: list[str] = []
    used: set[str] = set()
    for names, members in groups:
        first, *others = (f"{prefix}_{next(aliases)}" for _ in names)
        fields, size, _ = _padded(_fields(members), 4)
        lines += [
            f"typedef struct {first} {{",
            *_declarations(fields, "    ", used),
            f"}} {first};",
            f"typedef char {prefix}_size_of{first.removeprefix(prefix)}"
            f"[sizeof({first}) == {size} ? 1 : -1];",
            *(f"typedef {first} {other};" for other in others),
            "",
        ]
    if not lines:
        return ""
    return "\n".join(
        [
            "/* The push constants. An application's macros must not rename their members. */",
            *(f'#pragma push_macro("{name}")\n#undef {name}' for name in sorted(used)),
            "",
            *lines,
            *(f'#pragma pop_macro("{name}")' for name in sorted(used)),
            "\n",
        ]
    )


def _alike(family: str, kernels: Sequence[Kernel]) -> list[tuple[list[str], Sequence[Member]]]:
    """Each layout that has members, and the names that it goes by."""
    layouts: dict[object, tuple[list[str], Sequence[Member]]] = {}
    for kernel in kernels:
        members = kernel.interface.push_constants
        key = tuple((m.name, m.scalar, m.offset, m.shape, m.strides) for m in members)
        layouts.setdefault(key, ([], members))[0].append(kernel.name)
    is_shared = len(layouts) == 1
    return [([family] if is_shared else names, each) for names, each in layouts.values() if each]


def _identifiers(names: Sequence[str]) -> list[str]:
    """Distinct C names. One that is valid as it is comes first in the claim to its spelling."""
    cleaned = []
    for name in names:
        # C and C++ keep doubled and leading underscores for themselves.
        plain = re.sub(r"[\W_]+", "_", name, flags=re.ASCII).lstrip("_")
        plain = plain if plain[:1].isalpha() else f"member{plain}"
        cleaned.append(plain + "_" * (plain in _RESERVED_NAMES))
    wanted, taken = set(cleaned), set[str]()
    for at in sorted(range(len(names)), key=lambda at: cleaned[at] != names[at]):
        if cleaned[at] in taken:
            numbered = (f"{cleaned[at].rstrip('_')}_{n}" for n in itertools.count(2))
            cleaned[at] = next(n for n in numbered if n not in wanted and n not in taken)
        taken.add(cleaned[at])
    return cleaned


def _declarations(fields: Sequence[_Field], indent: str, used: set[str]) -> Iterator[str]:
    names = _identifiers([field.name for field in fields])
    used.update(names)
    for name, field in zip(names, fields, strict=True):
        if not isinstance(element := field.element, str):
            yield f"{indent}struct {{"
            yield from _declarations(element, indent + "    ", used)
            element = "}"
        lengths = "".join(f"[{length}]" for length in field.lengths)
        yield f"{indent}{element} {name}{lengths};" + f" /* {field.note} */" * bool(field.note)


def _fields(members: Sequence[Member]) -> list[_Field]:
    """Members in order of their offsets. Those named like `box.size` make a struct again."""
    runs = itertools.groupby(members, lambda each: each.name.partition(".")[:2])
    parts: list[tuple[list[Member], _Field | None]] = []
    for (name, dot), run in runs:
        own = list(run)
        parts += [(own, _struct(name, own))] if dot else [([m], _value(m)) for m in own]
    starts = sorted(min(member.offset for member in own) for own, _ in parts)
    fields = []
    for own, field in parts:
        # The scalar layout may put a value where C needs the padding of the one before.
        if field and not any(field.offset < at < field.offset + field.size for at in starts):
            fields.append(field)
        else:
            fields += filter(None, map(_value, _scalars(own)))
    return sorted(fields, key=lambda field: field.offset)


def _scalars(members: Iterable[Member]) -> Iterator[Member]:
    for member in members:
        for index in itertools.product(*map(range, member.shape)):
            name = "_".join([member.name, *map(str, index)])
            offset = sum(at * stride for at, stride in zip(index, member.strides, strict=True))
            yield replace(member, name=name, offset=member.offset + offset, shape=(), strides=())


def _value(member: Member) -> _Field | None:
    """None where no C array has its strides."""
    bits = int(member.scalar.lstrip(ascii_lowercase))
    element, size, notes = f"{member.scalar}_t", bits // 8, []
    if "float" in member.scalar:
        element = _FLOATS.get(member.scalar, f"uint{bits}_t")
        notes += [f"the bits of a {member.scalar}"] * (member.scalar not in _FLOATS)
    declared = list(zip(member.shape, member.strides, strict=True))
    steps = sorted(declared, key=lambda step: -step[1])
    notes += ["row-major"] * (steps != declared)
    if steps and steps[-1][1] != size:
        steps.append((1, size))
    if member.offset % size or (lengths := _lengths(steps)) is None:
        return None
    if lengths != (held := tuple(length for length, _ in steps)):
        notes.append("uses " + "".join(f"[{length}]" for length in held))
    notes += ["a device address"] * bool(member.referent)
    total = size * math.prod(lengths)
    return _Field(member.name, member.offset, total, size, element, lengths, "; ".join(notes))


def _struct(name: str, members: Sequence[Member]) -> _Field | None:
    start, steps = min(member.offset for member in members), []
    inner = [replace(m, name=m.name.partition(".")[2], offset=m.offset - start) for m in members]
    # Flattening gave each member the struct's own array lengths. Members then take turns in memory.
    while len({member.name.partition(".")[0] for member in inner}) > 1:
        leading = {(*member.shape[:1], *member.strides[:1]) for member in inner}
        if len(leading) > 1 or not (step := leading.pop()):
            break
        single = [replace(m, shape=m.shape[1:], strides=m.strides[1:]) for m in inner]
        if max(member.end for member in single) > step[1]:
            break
        inner = single
        steps.append((step[0], step[1]))
    fields, size, alignment = _padded(_fields(inner), 1, steps[-1][1] if steps else 0)
    if start % alignment or (steps and size != steps[-1][1]):
        return None
    if (lengths := _lengths(steps)) is None:
        return None
    return _Field(name, start, size * math.prod(lengths), alignment, fields, lengths)


def _lengths(steps: Sequence[tuple[int, int]]) -> tuple[int, ...] | None:
    """The C array that has these lengths and strides, with its inner lengths padded to suit."""
    if not all(itertools.chain(*steps)):
        return None
    lengths = [length for length, _ in steps[:1]]
    for (_, outer), (length, stride) in itertools.pairwise(steps):
        if outer % stride or outer < length * stride:
            return None
        lengths.append(outer // stride)
    return tuple(lengths)


def _padded(
    fields: Sequence[_Field], alignment: int, least: int = 0
) -> tuple[list[_Field], int, int]:
    """The fields with the gaps filled, their size and their alignment."""
    alignment = max([alignment, *(field.alignment for field in fields)])
    padded, end = list[_Field](), 0

    def fill(until: int) -> None:
        if until > end:
            padded.append(_Field(_PADDING, end, until - end, 1, "uint8_t", (until - end,)))

    for field in fields:
        # Only a module that is not valid overlaps its values.
        if field.offset >= end:
            fill(field.offset)
            padded.append(field)
            end = field.offset + field.size
    size = max(end, least, alignment)
    fill(size := size + -size % alignment)
    return padded, size, alignment
