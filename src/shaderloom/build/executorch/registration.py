"""What ExecuTorch's runtime and our manifest are told about each shader."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from shaderloom.build.executorch.compiling import Shader
from shaderloom.build.executorch.lines import LineError
from shaderloom.build.executorch.notices import Notices
from shaderloom.core.capabilities import Needs
from shaderloom.core.errors import did_you_mean
from shaderloom.registry.kernel import AxisValue
from shaderloom.registry.manifest import Record
from shaderloom.variants.executorch import FULL_PATH

_DESCRIPTORS = {
    "storage_image": "VK_DESCRIPTOR_TYPE_STORAGE_IMAGE",
    "sampler": "VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER",
    "storage_buffer": "VK_DESCRIPTOR_TYPE_STORAGE_BUFFER",
    "uniform_buffer": "VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER",
}
# The runtime's flags, in order: the extension that declares each, and the feature that uses it.
_FLAGS = {
    "GL_EXT_shader_explicit_arithmetic_types_int16": "shaderInt16",
    "GL_EXT_shader_16bit_storage": "storageBuffer16BitAccess",
    "GL_EXT_shader_8bit_storage": "storageBuffer8BitAccess",
    "GL_EXT_integer_dot_product": "shaderIntegerDotProduct",
    "GL_EXT_shader_explicit_arithmetic_types_int64": "shaderInt64",
    "GL_EXT_shader_explicit_arithmetic_types_float64": "shaderFloat64",
}
_DISPATCH_KEYS = ("CATCHALL", "ADRENO", "MALI", "OVERRIDE")
_REQUIRED = re.compile(r"^#extension (\w+) : require", re.MULTILINE)
_DIRECTIVE = re.compile(
    r"^(?: \* (TILE_SIZE|REGISTER_FOR) = \(|// (REQUIRED_SUBGROUP_SIZE) = )(.*)", re.MULTILINE
)
_NUMBER = r"\s*([0-9]{1,9})\s*"
_TILE = re.compile(rf"{_NUMBER},{_NUMBER},{_NUMBER}\)")
_OPERATOR = re.compile(r"'(\w+)', *\[('\w+'(?:, *'\w+')*)", re.ASCII)


@dataclass
class Registration:
    shader: Shader
    needs: Needs
    descriptors: list[str]
    flags: list[bool]
    tile: tuple[int, ...]
    dispatches: list[tuple[str, str]]
    """Operator names and dispatch keys."""

    @property
    def name(self) -> str:
        return self.shader.rendered.target.name


def register(shader: Shader, notices: Notices) -> Registration:
    rendered = shader.rendered
    path = rendered.target.source.path
    tile: tuple[int, ...] = (1, 1, 1)
    dispatches, subgroup_size = [], None
    for directive in _DIRECTIVE.finditer(rendered.text):
        line = rendered.rendering.origin(rendered.text.count("\n", 0, directive.start()) + 1)
        if directive[2]:
            size = re.match(rf"{_NUMBER}(?![0-9])", directive[3])
            if not size:
                raise LineError("REQUIRED_SUBGROUP_SIZE must be a small whole number.", line)
            subgroup_size = int(size[1]) or None
        elif directive[1] == "TILE_SIZE":
            if not (sizes := _TILE.match(directive[3])):
                raise LineError("TILE_SIZE must be three numbers, such as (2, 2, 1).", line)
            tile = tuple(map(int, sizes.groups()))
        elif operator := _OPERATOR.match(directive[3]):
            keys = re.findall(r"\w+", operator[2].upper())
            for key in set(keys).difference(_DISPATCH_KEYS):
                hint = did_you_mean(key, _DISPATCH_KEYS)
                notices.add(f"the runtime may have no dispatch key {key}.{hint}", path, line)
            dispatches = [(operator[1], key) for key in keys]
        else:
            notices.add("this is not REGISTER_FOR = ('op', ['key']), and is ignored.", path, line)

    needs = shader.reflection.needs({}, rendered.vulkan, subgroup_size=subgroup_size)
    flags = _flags(shader, notices)
    return Registration(shader, needs, _descriptors(shader, notices), flags, tile, dispatches)


def _flags(shader: Shader, notices: Notices) -> list[bool]:
    path = shader.rendered.target.source.path
    own = _REQUIRED.findall(shader.rendered.text)
    flags = []
    for name, feature in _FLAGS.items():
        flags.append(name in own or name in shader.extensions)
        if flags[-1] and name not in own:
            notices.add(
                f"{name} is required where ExecuTorch's generator misses it, as in a header. "
                "spv.cpp sets its flag.",
                path,
            )
        elif not flags[-1] and feature in shader.reflection.features:
            notices.add(f"this uses {feature}, but sets no flag: it should require {name}.", path)
    return flags


def _descriptors(shader: Shader, notices: Notices) -> list[str]:
    bindings = shader.reflection.interface.bindings
    if [(b.set, b.binding) for b in bindings] != [(0, n) for n in range(len(bindings))]:
        notices.add(
            "the bindings are not 0, 1, 2... in set 0, as ExecuTorch's runtime binds them.",
            shader.rendered.target.source.path,
        )
    return [_DESCRIPTORS[binding.kind] for binding in bindings]


def records_of(registrations: list[Registration]) -> list[Record]:
    """A variant's outputs make a family, so that they can be looked up by their axes."""
    outputs = [registration.shader.rendered.target.output for registration in registrations]
    sizes = Counter(output.variant for output in outputs)
    variant_of = {r.name: output.variant for r, output in zip(registrations, outputs, strict=True)}
    records = []
    for registration, output in zip(registrations, outputs, strict=True):
        family = output.variant
        # Lookup tries families first, so one must not hide a shader of the same name.
        if family in variant_of and (sizes[family], variant_of[family]) != (1, family):
            family += "_*"
        parameters = dict(output.parameters)
        for name in (FULL_PATH, "NAME", "VARIANT_NAME", *output.axes):
            parameters.pop(name, None)
        records.append(
            Record(
                registration.name,
                family,
                axes={name: _selector(value) for name, value in output.axes.items()},
                constants={},
                parameters=parameters,
                needs=registration.needs,
                interface=registration.shader.reflection.interface,
                digest=registration.shader.digest,
            )
        )
    return records


def _selector(value: Any) -> AxisValue:
    return value if isinstance(value, int | float | str) else str(value)
