"""A small source folder in ExecuTorch's format, and ways to build and read it."""

import re
from pathlib import Path

from kernel_projects import write_project
from shaderloom.build.executorch import Options, generate

SCALE_YAML = """\
scale:
  parameter_names_with_default_values:
    DTYPE: float
    STORAGE: buffer
    FACTOR: 2
  generate_variant_forall:
    STORAGE:
      - VALUE: buffer
      - VALUE: texture3d
  shader_variants:
    - NAME: twice
    - NAME: thrice
      FACTOR: 3
      STORAGE: buffer
"""
SCALE_GLSL = """\
#version 450 core
${define_required_extensions(STORAGE, DTYPE)}
#define PRECISION ${PRECISION}
#include "outer.glslh"
layout(std430) buffer;
${layout_declare_tensor(B, "w", "t_out", DTYPE, STORAGE)}
${layout_declare_tensor(B, "r", "t_in", DTYPE, STORAGE)}
${layout_declare_ubo(B, "int", "count")}
layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;
#define SCALED(v) \\
  outer(v * ${FACTOR})

void main() {
  const ivec3 at = ivec3(gl_GlobalInvocationID);
  $if STORAGE == "buffer":
    if (at.x < count) t_out[at.x] = SCALED(vec4(t_in[at.x])).x;
  $else:
    imageStore(t_out, at, SCALED(texelFetch(t_in, at, 0)));
}
"""
EMPTY_GLSL = "#version 450\nvoid main() {}\n"
SCALE = {
    "scale.yaml": SCALE_YAML,
    "scale.glsl": SCALE_GLSL,
    "idle.glsl": EMPTY_GLSL,
    "outer.glslh": '#include "inner.h"\nvec4 outer(vec4 v) { return inner(v); }\n',
    "deep/inner.h": "vec4 inner(vec4 v) { return v + 1.0; }\n",
}


class Tree:
    """Sources, a cache and an output folder under one root."""

    def __init__(self, root, files):
        self.sources = write_project(root / "sources", files)
        self.out, self.cache = root / "out", root / "cache"

    def build(self, **options):
        places = {"inputs": [self.sources], "out": self.out, "cache": self.cache}
        return generate(Options(**{**places, **options}))

    def flags(self):
        return ["-i", str(self.sources), "-t", str(self.cache), "-o", str(self.out)]


def registered(out):
    """The arguments of each `ShaderInfo` after the array, by name, with no white space."""
    text = Path(out, "spv.cpp").read_text()
    found = re.findall(r'ShaderInfo\(\s*"(\w+)",\s*\1_bin,([^;]*)\)\);', text)
    return {name: re.sub(r"\s|VK_DESCRIPTOR_TYPE_", "", rest) for name, rest in found}
