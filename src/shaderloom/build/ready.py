"""Ready SPIR-V files, brought into the form that a library's modules have."""

from array import array

from shaderloom.build.workgroups import with_named_defaults
from shaderloom.core.errors import BuildError
from shaderloom.core.instructions import (
    MAGIC,
    Instruction,
    assemble,
    parse,
    string_of,
    string_words,
)

_ENTRY_POINT, _GL_COMPUTE = 15, 5
_STAGES = {
    0: "a vertex shader",
    1: "a tessellation shader",
    2: "a tessellation shader",
    3: "a geometry shader",
    4: "a fragment shader",
    6: "an OpenCL kernel",
}
_VULKAN_OF_SPIRV = ((1, 0), (1, 1), (1, 1), (1, 1), (1, 2), (1, 2), (1, 3))
"""The first Vulkan that takes each of SPIR-V 1.0 to 1.6."""


def little_endian(content: bytes) -> bytes:
    if content[:4] == MAGIC.to_bytes(4, "little"):
        return content
    if content[:4] != MAGIC.to_bytes(4, "big"):
        found = "is empty" if not content else f"starts with {content[:24]!r}"
        raise BuildError(
            f"this is not binary SPIR-V: it {found}. Name GLSL with `glsl:`, "
            "and put assembly through spirv-as."
        )
    whole = len(content) - len(content) % 4
    words = array("I", content[:whole])
    words.byteswap()
    return words.tobytes() + content[whole:]


def prepared(content: bytes) -> bytes:
    """Return the module little-endian, with its entry point called main."""
    try:
        header, instructions = parse(little_endian(content))
        entries = [at for at, each in enumerate(instructions) if each.op == _ENTRY_POINT]
        names = [string_of(instructions[at].operands[2:]) for at in entries]
        if len(entries) != 1:
            raise BuildError(
                f"a kernel is one entry point, and this has {', '.join(names) or 'none'}. "
                "Compile each to a file of its own."
            )
        stage, function, *rest = instructions[entries[0]].operands
        if stage != _GL_COMPUTE:
            kind = _STAGES.get(stage, "a mesh or ray tracing shader")
            raise BuildError(f"this is {kind}, and not a Vulkan compute shader.")
        # A string ends with the first word whose last byte is zero.
        interface = rest[[word >> 24 for word in rest].index(0) + 1 :]
        operands = (stage, function, *string_words("main"), *interface)
        instructions[entries[0]] = Instruction(_ENTRY_POINT, operands)
        return with_named_defaults(assemble(header, instructions))
    except (ValueError, LookupError) as error:
        raise BuildError(f"this SPIR-V is damaged: {error}.") from None


def least_vulkan(code: bytes) -> tuple[int, int]:
    minor, major = code[5:7]
    if major != 1 or minor >= len(_VULKAN_OF_SPIRV):
        raise BuildError(f"this says that it is SPIR-V {major}.{minor}, which no Vulkan takes.")
    return _VULKAN_OF_SPIRV[minor]
