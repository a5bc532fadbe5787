"""What a kernel's reflected interface says about how to call it."""

import re

from shaderloom.core.dtypes import DType
from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.registry.bindings import FAULT_BINDING
from shaderloom.registry.interface import Binding, Member
from shaderloom.registry.kernel import Kernel

_OUTPUT_WORDS = {"out", "output", "dst", "dest", "result", "res"}
_COUNT_WORDS = {
    *("n", "ne", "num", "numel", "nelem", "nelements", "elems", "elements", "count", "total"),
    *("size", "len", "length", "width", "extent", "extents", "limit", "limits"),
    *("texels", "vectors", "vecs"),
}
_NEUTRAL_WORDS = {"of", "in", "input", "buffer", "tensor", "array", "data", "u", *_OUTPUT_WORDS}


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)}


def tensor_bindings(kernel: Kernel) -> list[Binding]:
    """The bindings that take tensors, with the likeliest output last."""
    bindings = [
        binding
        for binding in kernel.interface.bindings
        if binding.kind != "uniform_buffer" and binding.name != FAULT_BINDING
    ]
    if not bindings:
        raise ArgumentError(f"{kernel.name} binds no tensor, so there is nothing to check.")
    return sorted(
        bindings, key=lambda b: (b.writes, not b.reads, bool(_words(b.name) & _OUTPUT_WORDS))
    )


def find_binding(kernel: Kernel, name: str) -> Binding | None:
    return next((b for b in tensor_bindings(kernel) if name in (b.name, *b.aliases)), None)


def output_binding(kernel: Kernel, name: str) -> Binding:
    binding = find_binding(kernel, name)
    if binding is None or not binding.writes:
        written = [b.name for b in tensor_bindings(kernel) if b.writes]
        raise ArgumentError(
            f"A result is expected in '{name}', which the shader does not write."
            f"{did_you_mean(name, written)} It writes {', '.join(written) or 'nothing'}."
        )
    return binding


def is_count(member: Member) -> bool:
    return "int" in member.scalar and bool(_words(member.name.rpartition(".")[2]) & _COUNT_WORDS)


def is_plain_count(kernel: Kernel, member: Member) -> bool:
    """Whether its name says no more than how long an operand is: x_size, but not hidden_size."""
    own = {word for each in kernel.interface.bindings for word in _words(each.name)}
    return _words(member.name.rpartition(".")[2]) <= _COUNT_WORDS | _NEUTRAL_WORDS | own


def uses_macros(kernel: Kernel) -> bool:
    """Whether it opens with `sl.header`, which always asks for this execution mode."""
    return "shaderSignedZeroInfNanPreserveFloat32" in kernel.needs.features or any(
        constant.name == "logical_dtype" for constant in kernel.interface.constants
    )


def lanes(binding: Binding, physical: DType) -> int:
    """The elements in the widest value that the shader declares for a binding."""
    return 4 if binding.dimensions else max(binding.stride // physical.itemsize, 1)
