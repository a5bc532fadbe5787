"""What is to be compiled, and what came of it."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self

from shaderloom.build.reflection import Reflection, reflect
from shaderloom.core.capabilities import Needs
from shaderloom.core.dtypes import find_dtype
from shaderloom.inspection.statistics import Figures, Statistics
from shaderloom.registry import Kernel

Number = bool | int | float
Status = Literal["compiled", "unsupported", "failed", "crashed", "timed out"]


@dataclass(frozen=True)
class Job:
    """A variant, as one call specializes it."""

    kernel: Kernel
    call: str
    constants: Mapping[str, Number]
    """Every specialization constant of the module."""

    @classmethod
    def of(cls, kernel: Kernel, call: str, values: Mapping[str, Any]) -> Self:
        given = {**kernel.constants, **values}
        constants = {
            each.name: _number(given.get(each.name, each.default), each.default)
            for each in kernel.interface.constants
        }
        return cls(kernel, call, constants)

    @property
    def pipeline(self) -> Hashable:
        """Equal for jobs that give the driver the same work."""
        # By their text, which keeps 0.0 from -0.0.
        return self.kernel.digest, self.kernel.needs.subgroup_size, repr(self.constants)

    @property
    def needs(self) -> Needs:
        """Its workgroup size and shared memory, which may follow from the call's constants."""
        kernel = self.kernel
        by_id = {each.id: self.constants[each.name] for each in kernel.interface.constants}
        return _reflection(kernel).needs(by_id, kernel.needs.vulkan)


@dataclass(frozen=True)
class Result:
    variant: str
    """Empty for a call that could not be planned."""
    call: str
    status: Status
    reason: str = ""
    figures: Figures = field(default_factory=Figures)
    seconds: float | None = None
    statistics: Statistics = field(default_factory=dict)
    constants: Mapping[str, Number] = field(default_factory=dict)
    repeats: bool = False
    """Whether an earlier call of this variant took the same pipeline."""

    @property
    def failed(self) -> bool:
        return self.status not in ("compiled", "unsupported")


@dataclass
class Report:
    """The results on one device."""

    gpu: str | None
    """The name of a simulated GPU, or None for the current device."""
    emulated: bool = False
    device: str = ""
    driver: str = ""
    results: list[Result] = field(default_factory=list)
    problem: str = ""
    """Why the device did not open."""

    @property
    def title(self) -> str:
        return self.gpu or self.device


def _number(value: Any, default: Number) -> Number:
    """The value as the constant's own type, so that 1 and True make one pipeline."""
    dtype = find_dtype(value) if isinstance(value, str) else None
    return type(default)(dtype.code if dtype else value)


_reflections: dict[str, Reflection] = {}


def _reflection(kernel: Kernel) -> Reflection:
    if kernel.digest not in _reflections:
        _reflections[kernel.digest] = reflect(kernel.spirv())
    return _reflections[kernel.digest]
