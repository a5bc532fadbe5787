"""Small kernel projects, libraries and compilers for tests of building and lookup."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import shaderloom
from shaderloom.build.compiler import COMPILER_NAMES
from shaderloom.core.capabilities import Capabilities

FILL_YAML = """\
fill:
  template: fill.glsl
  axes:
    value: [1, 2]
  constants:
    unroll: [1, 4]
"""
FILL_GLSL = """\
#version 450
#include "own/outer.glsl"
layout(local_size_x = 64) in;
layout(constant_id = {{ next_constant_id() }}) const int unroll = 1;
layout(binding = {{ next_binding() }}) writeonly buffer Out { float out_[]; };
#define STORE(i, v) \\
  out_[i] = v
void main() {
  STORE(unroll, outer({{ value }}));
}
"""
FILL = {
    "variants/fill.yaml": FILL_YAML,
    "shader_templates/fill.glsl": FILL_GLSL,
    "shader_templates/own/outer.glsl": (
        '#include "own/inner.glsl"\nfloat outer(float x) { return inner(x); }\n'
    ),
    "shader_templates/own/inner.glsl": "float inner(float x) { return x + 1.0; }\n",
}


def write_project(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        is_text = isinstance(content, str)
        path.write_bytes(textwrap.dedent(content).encode() if is_text else content)
    return root


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def library_files(folder):
    """What a library consists of, by relative name."""
    paths = (p for p in Path(folder).rglob("*") if p.is_file() and p.suffix != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def python_environment(**variables):
    search = filter(None, [str(Path(shaderloom.__file__).parents[1]), os.environ.get("PYTHONPATH")])
    return {**os.environ, "PYTHONPATH": os.pathsep.join(search), **variables}


def run_python(*arguments, **variables):
    """Start a process, whose errors join its output."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=python_environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def installed_compilers():
    """Every distinct compiler in any folder of PATH."""
    found = (shutil.which(name, path=f) for f in os.get_exec_path() for name in COMPILER_NAMES)
    return list({Path(path).resolve(): path for path in filter(None, found)}.values())


def wrapped_compiler(folder, before):
    """A compiler that runs some shell commands before each compilation."""
    path = folder / "wrapped-compiler"
    real = installed_compilers()[0]
    path.write_text(
        f'#!/bin/sh\nif [ "$1" != --version ]; then\n{before}\nfi\nexec "{real}" "$@"\n'
    )
    path.chmod(0o755)
    return path


def capabilities(*features, **limits):
    limits = {
        "maxComputeWorkGroupInvocations": 128,
        "maxComputeWorkGroupSize": (128, 128, 64),
        "maxComputeSharedMemorySize": 16384,
        "maxPushConstantsSize": 128,
        **limits,
    }
    return Capabilities("Small GPU", (1, 1), frozenset(features), limits, (32,))
