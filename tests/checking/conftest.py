"""A checked device, and kernels of a few lines to run on it."""

import textwrap

import numpy as np
import pytest

from kernel_projects import write_project
from shaderloom.build import build_project
from shaderloom.testing.validation import open_device

HEAD = """\
#version 450
#extension GL_EXT_debug_printf : enable
#extension GL_KHR_shader_subgroup_basic : enable
{extensions}
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X {{ float x[]; }};
layout(binding = 1) buffer Y {{ float y[]; }};
layout(push_constant) uniform Arguments {{ int k; }};
#define I gl_LocalInvocationIndex
"""


@pytest.fixture(scope="session")
def checked():
    with open_device(checked=True) as device:
        yield device


class Kernels:
    """One project, with a family for each body. A line that ends in `// here` is at fault."""

    def __init__(self, root, bodies, extensions=(), keys="", **options):
        head = HEAD.format(extensions="\n".join(f"#extension {e} : require" for e in extensions))
        self.root = root
        self.texts = {name: head + textwrap.dedent(body) for name, body in bodies.items()}
        files = {f"shader_templates/{name}.glsl": text for name, text in self.texts.items()}
        files["variants/k.yaml"] = "".join(
            f"{name}: {{template: {name}.glsl, {keys}}}\n" for name in bodies
        )
        self.registry = build_project(write_project(root, files), **options).registry

    def place(self, name):
        lines = enumerate(self.texts[name].split("\n"), 1)
        number = next(n for n, text in lines if text.endswith("// here"))
        return f"shader_templates/{name}.glsl:{number}\n"

    def run(self, device, name, k=0, size=64, groups=1, **others):
        x, y = device.tensor(np.arange(size, dtype="f4")), device.tensor(np.zeros(size, "f4"))
        device.dispatch(self.registry.lookup(name), groups, x=x, y=y, k=k, **others)
        return y.numpy()


@pytest.fixture(scope="session")
def build_kernels(tmp_path_factory):
    return lambda *args, **options: Kernels(tmp_path_factory.mktemp("kernels"), *args, **options)
