"""The format's dtype names, and what each is in GLSL."""

from typing import NamedTuple

from shaderloom.core.errors import ArgumentError, did_you_mean


class Type(NamedTuple):
    kind: str
    """The GLSL type of a texel's component."""
    bits: int
    scalar: str
    vector: str
    arithmetic: str | None
    """The end of the name of the extension that computing with it takes."""

    @property
    def prefix(self) -> str:
        return "" if self.kind == "float" else self.kind[0]

    @property
    def image_format(self) -> str:
        ending = {"float": "f", "int": "i", "uint": "ui"}[self.kind]
        return f"rgba{min(self.bits, 32)}{ending}"


TYPES = {
    "half": Type("float", 16, "float16_t", "f16vec", "float16"),
    "float": Type("float", 32, "float", "vec", None),
    "double": Type("float", 64, "float64_t", "vec", "float64"),
    "int8": Type("int", 8, "int8_t", "i8vec", "int8"),
    "uint8": Type("uint", 8, "uint8_t", "u8vec", "int8"),
    "int16": Type("int", 16, "int16_t", "i16vec", "int16"),
    "uint16": Type("uint", 16, "uint16_t", "u16vec", "int16"),
    "int32": Type("int", 32, "int", "ivec", None),
    "uint32": Type("uint", 32, "uint", "uvec", None),
    "int64": Type("int", 64, "int64_t", "ivec", "int64"),
    "uint64": Type("uint", 64, "uint64_t", "uvec", "int64"),
}
_ALIASES = {"int": "int32", "uint": "uint32"}
TYPES |= {alias: TYPES[name] for alias, name in {**_ALIASES, "bool": "uint8"}.items()}


def type_of(dtype: str) -> Type:
    if dtype not in TYPES:
        raise ArgumentError(f"there is no dtype {dtype!r}.{did_you_mean(dtype, TYPES)}")
    return TYPES[dtype]


def get_higher_precision_dtype(dtype_a: str, dtype_b: str) -> str:
    names = {_ALIASES.get(name, name) for name in (dtype_a, dtype_b)}
    if names == {"int8", "uint8"}:
        return "int16"

    def rank(name: str) -> tuple[bool, int, bool, bool]:
        kind, bits, *_ = type_of(name)
        return kind == "float", bits, kind == "int", name != "bool"

    return names.pop() if len(names) == 1 else max(sorted(names), key=rank)
