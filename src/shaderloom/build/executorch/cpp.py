"""`spv.cpp`, which embeds the modules and registers them with ExecuTorch's runtime."""

import struct
from collections.abc import Mapping

from shaderloom.build.executorch.registration import Registration

_START = """\
// Written by `shaderloom executorch`.

#include <executorch/backends/vulkan/runtime/api/ShaderRegistry.h>
#include <stdint.h>
#include <vector>

using namespace vkcompute;

namespace at {
namespace native {
namespace vulkan {

namespace {

"""
_MIDDLE = """\
}

static void register_fn() {

"""
_END = """\
}

static const api::ShaderRegisterInit register_shaders(&register_fn);

}
}
}
"""


class _WordLines(dict[int, str]):
    """Most words recur, and finding one is quicker than converting it."""

    def __missing__(self, word: int) -> str:
        self[word] = f"  {word},\n"
        return self[word]


def write_cpp(registrations: list[Registration], modules: Mapping[str, bytes], arity: int) -> bytes:
    """`modules` are by digest. `arity` is how many arguments `ShaderInfo` takes."""
    lines = _WordLines()
    arrays, shaders, dispatches = [], [], []
    for registration in registrations:
        name, code = registration.name, modules[registration.shader.digest]
        words = "".join(map(lines.__getitem__, struct.unpack(f"<{len(code) // 4}I", code)))
        arrays.append(f"const uint32_t {name}_bin[] = {{\n{words}}};\n\n")
        arguments = [
            f'"{name}"',
            f"{name}_bin",
            str(len(code)),
            "{" + ",\n          ".join(registration.descriptors) + "}",
            "{" + ", ".join(map(str, registration.tile)) + "}",
            *("true" if flag else "false" for flag in registration.flags),
            str(registration.needs.subgroup_size or 0),
        ]
        listed = ",".join(f"\n         {argument}" for argument in arguments[:arity])
        shaders.append(
            f"    api::shader_registry().register_shader(\n      vkapi::ShaderInfo({listed}));\n\n"
        )
        dispatches += [
            "    api::shader_registry().register_op_dispatch("
            f'"{operator}", api::DispatchKey::{key}, "{name}");\n'
            for operator, key in registration.dispatches
        ]
    return "".join([_START, *arrays, _MIDDLE, *shaders, *dispatches, _END]).encode()
