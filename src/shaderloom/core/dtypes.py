"""The dtype table: one record for each dtype, shared by YAML, GLSL and Python."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from shaderloom.core.errors import ArgumentError, UnsupportedError, did_you_mean

if TYPE_CHECKING:
    import numpy as np

Kind = Literal["bool", "int", "uint", "float", "struct"]

NO_STRUCTS = (
    "A structured dtype is for Device.dispatch: operators, graphs and programs take plain tensors."
)


class DType(str):
    """A dtype. It is its own name, and equals NumPy's and torch's dtype of that name."""

    code: int
    """Its value in a specialization constant. Stored in libraries, so it never changes."""
    kind: Kind
    itemsize: int
    scalar: str
    """The SPIR-V scalar type that holds it in a buffer."""
    image_format: str
    """The GLSL format of a texture that holds it."""
    features: tuple[str, ...]
    """What a device needs to hold it at its own width."""

    @property
    def name(self) -> str:
        return str.__str__(self)

    @property
    def is_floating_point(self) -> bool:
        return self.kind == "float"

    @property
    def widened(self) -> DType:
        """The dtype that holds this one on a device that lacks `features`."""
        if not self.features:
            return self
        return float32 if self.kind == "float" else int32

    @property
    def holds(self) -> tuple[DType, ...]:
        """The logical dtypes that memory of this physical dtype can hold, itself first."""
        return (self, *(d for d in OPERATOR_DTYPES if d.widened is self and d is not self))

    @property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value of an integer or boolean dtype."""
        bits = 1 if self.kind == "bool" else 8 * self.itemsize
        least = -(1 << (bits - 1)) if self.kind == "int" else 0
        return least, least + (1 << bits) - 1

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        import numpy as np

        scalar: Any = self.name
        if self is bfloat16:
            # Imported only here, since the Python of a simulated Arm GPU lacks it.
            from ml_dtypes import bfloat16 as scalar
        dtype: np.dtype[Any] = np.dtype(scalar)
        return dtype

    def __eq__(self, other: object) -> bool:
        return str.__eq__(self, other if isinstance(other, str) else _name_of(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


DTYPES: dict[str, DType] = {}


def _define(
    name: str, code: int, kind: Kind, itemsize: int, scalar: str, image_format: str, *features: str
) -> DType:
    dtype = DTYPES[name] = DType(name)
    dtype.code, dtype.kind, dtype.itemsize = code, kind, itemsize
    dtype.scalar, dtype.image_format, dtype.features = scalar, image_format, features
    return dtype


_16_BIT = "storageBuffer16BitAccess"
_ROUNDS_HALF = "shaderRoundingModeRTEFloat16"

float32 = _define("float32", 0, "float", 4, "float32", "rgba32f")
float16 = _define("float16", 1, "float", 2, "float16", "rgba16f", _16_BIT, _ROUNDS_HALF)
bfloat16 = _define("bfloat16", 2, "float", 2, "uint16", "rgba16ui", _16_BIT)
int32 = _define("int32", 3, "int", 4, "int32", "rgba32i")
# No device must offer 64-bit texels, so four elements take two texels of 32-bit halves.
int64 = _define("int64", 4, "int", 8, "int64", "rgba32ui", "shaderInt64")
int16 = _define("int16", 5, "int", 2, "int16", "rgba16i", _16_BIT)
# The accessors reach bytes through 32-bit words, so every device holds these at their own width.
int8 = _define("int8", 6, "int", 1, "int8", "rgba8i")
uint8 = _define("uint8", 7, "uint", 1, "uint8", "rgba8ui")
bool_ = _define("bool", 8, "bool", 1, "uint8", "rgba8ui")
# For users' own kernels: the operators take neither.
uint16 = _define("uint16", 9, "uint", 2, "uint16", "rgba16ui", _16_BIT)
uint32 = _define("uint32", 10, "uint", 4, "uint32", "rgba32ui")

OPERATOR_DTYPES = (float32, float16, bfloat16, int32, int64, int16, int8, uint8, bool_)

_ALIASES = {
    **dict.fromkeys(("float", "fp32", "f32"), float32),
    **dict.fromkeys(("half", "fp16", "f16"), float16),
    "bf16": bfloat16,
    "int": int32,
    "uint": uint32,
    "long": int64,
    "short": int16,
    "bool_": bool_,
}


def _name_of(value: object) -> str:
    if value is int:
        return "int64"
    name = getattr(value, "__name__", None) or str(value)
    return name.removeprefix("torch.")


def find_dtype(value: object) -> DType | None:
    """Return the dtype that a name, an alias, or a NumPy or torch dtype stands for, if any."""
    if type(value) is DType:
        return value
    name = _name_of(value).lower()
    return DTYPES.get(name) or _ALIASES.get(name)


def as_dtype(value: object) -> DType:
    """Like `find_dtype`, but raise where there is none."""
    if dtype := find_dtype(value):
        return dtype
    name = _name_of(value)
    if getattr(value, "names", None) or getattr(value, "kind", None) == "struct":
        raise UnsupportedError(f"{NO_STRUCTS} This one is {name}.")
    if name in ("float64", "double"):
        raise UnsupportedError(
            "float64 is not supported. To round it to float32, pass dtype='float32', "
            "or open the device with float64_as_float32=True."
        )
    raise ArgumentError(
        f"'{name}' is not a supported dtype.{did_you_mean(name, DTYPES)} "
        f"The dtypes are {', '.join(DTYPES)}."
    )
