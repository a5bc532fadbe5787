"""Builds the programs of tests/c_runtime/native, and exports what they load.

They use clang and a compiler for aarch64, from PATH or from the folder that C_TOOLS names, which
scripts/install_c_tools.py fills. A test skips if its tool is missing, unless C_TOOLS is set.
"""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl
from kernel_projects import write_project
from shaderloom.build import build_project

RUNTIME = Path(sl.__file__).with_name("c_runtime")
NATIVE = Path(__file__).parents[1] / "c_runtime" / "native"

SCALE = {
    "variants/scale.yaml": """
        scale:
          template: scale.glsl
          axes: {dtype: [float32], storage: [buffer, texture]}
          launch:
            inputs: {x: [...]}
            outputs: {out: [...]}
            values: {n: out.size}
            threads: (n + 3) // 4
    """,
    "shader_templates/scale.glsl": """\
        {% import "lib/sl.glsl" as sl %}
        {{ sl.header(dtype) }}
        {{ sl.workgroup("group_size", 64) }}
        layout(push_constant) uniform Arguments { uint n; };
        layout(binding = {{ next_binding() }}) uniform Settings { float factor; };
        {{ sl.input("x", dtype, storage) }}
        {{ sl.output("out", dtype, storage) }}
        void main() {
            uint i = gl_GlobalInvocationID.x;
            if (4 * i < n) out_store4(i, factor * x_load4(i));
        }
    """,
}


@dataclass(frozen=True)
class Compiler:
    name: str
    flags: tuple[str, ...] = ()


# The runtime declares one Vulkan function with a struct of its own, since old headers lack it.
_CHECKS = "-fsanitize=address,undefined", "-fno-sanitize=function", "-fno-sanitize-recover=all"
_SANITIZE = "-g", "-O1", *_CHECKS
PLAIN = Compiler("cc")
SANITIZED = Compiler("clang", _SANITIZE)
FUZZING = Compiler("clang", (*_SANITIZE, "-fsanitize=fuzzer-no-link"))
AARCH64 = Compiler("aarch64-conda-linux-gnu-gcc", ("-O2",))


def tool(name):
    if tools := os.environ.get("C_TOOLS"):
        return Path(tools, "bin", name)
    return shutil.which(name) or pytest.skip(f"needs {name}")


def run(*command, **variables):
    """Return all that a program prints. It must succeed."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, env=os.environ | variables, errors="replace", **streams)
    assert done.returncode == 0, done.stdout[-8000:]
    return done.stdout


@functools.cache
def _scratch():
    folder = Path(tempfile.mkdtemp(prefix="shaderloom-c-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@functools.cache
def _headers():
    """A folder of the Vulkan headers alone, since a cross compiler must not see the host's."""
    beside_glslc = Path(shutil.which("glslc") or ".").parent.parent
    roots = filter(None, [os.environ.get("VULKAN_SDK"), beside_glslc, "/usr/local", "/usr"])
    found = [each for root in roots if (each := Path(root, "include")).joinpath("vulkan").is_dir()]
    if not found:
        pytest.skip("needs the Vulkan headers")
    (folder := _scratch() / "include").mkdir()
    for name in ("vulkan", "vk_video"):
        (folder / name).symlink_to(found[0].absolute() / name)
    return folder


def _compile(compiler, *words):
    out = Path(tempfile.mkdtemp(dir=_scratch()), "out")
    includes = f"-I{RUNTIME}", f"-I{_headers()}"
    run(tool(compiler.name), "-std=c99", *compiler.flags, *includes, *words, "-o", out)
    return out


@functools.cache
def _common(compiler):
    return [
        _compile(compiler, "-c", NATIVE / f"{name}.c")
        for name in ("runtime", "faulty", "null_driver")
    ]


@functools.cache
def kernels():
    """The folder of a library with one family, `scale`."""
    project = write_project(_scratch() / "kernels", SCALE)
    return build_project(project, emit="c", prefix="kernels").out


@functools.cache
def harness(name, compiler):
    source = NATIVE / f"{name}.c"
    extras = {"exercise": [kernels() / "kernels.c"], "fuzz": ["-fsanitize=fuzzer"]}
    return _compile(compiler, source, *extras.get(name, ()), *_common(compiler), "-ldl")


def rows_program(device, negations=0):
    """What exercise.c expects. Its weight is folded as it loads, and its state is a texture."""
    with sl.Graph(device) as graph:
        x = graph.input("x", (graph.symbol("rows", min=1, max=64), 4))
        position = graph.input("position", 1, "int64")
        cache = graph.state("cache", (8, 4), storage="texture")
        y = x * (graph.constant(np.float32([1, 2, 3, 4])) + 1)
        for _ in range(negations):
            y = -y
        graph.assign(cache, cache.index_copy(0, position, y[:1]))
        return graph.compile([y, position], fuse=not negations)


def scale_program(device):
    """A small file, with a user's kernel, a weight, a state, and sizes that go in and come out."""
    with sl.Graph(device) as graph:
        size, count = graph.symbol("size", max=300), graph.symbol("count", min=1, max=9)
        x = graph.input("x", size)
        graph.size_input("count", count)
        state = graph.state("state", 4, initial=np.float32([1, 2, 3, 4]))
        graph.assign(state, graph.constant(np.float32([5, 6, 7, 8])))
        y = sl.load(kernels()).scale(x, factor=2.0)
        return graph.compile([y, size * count // 2 % 7])


def decoder_program(device):
    """A layer with a cache, quantized weights, and 16-bit floats at both ends."""
    random = np.random.default_rng(0)
    with sl.Graph(device) as graph:
        length = graph.symbol("length", min=1, max=12)
        tokens = graph.input("tokens", length, "int64")
        shift = graph.input("shift", (length, 32), "float16")
        table = graph.constant(random.normal(size=(50, 32)).astype(np.float32), "bfloat16")
        codes = graph.constant(random.integers(-100, 100, (32, 32), np.int8))
        scales = graph.constant(np.full((32, 1), 0.002, np.float32))
        x = table[tokens].to("float32") + shift
        cache = graph.state("cache", (12, 32), storage="texture")
        keys = cache.index_copy(0, sl.ops.arange(length), sl.ops.quantized_linear(x, codes, scales))
        graph.assign(cache, keys)
        y = sl.ops.linear(x, keys).softmax(-1)
        return graph.compile([y, y.to("bfloat16"), tokens * 2])


def replay(command, device, target, folder, **variables):
    """Run the decoder at several sizes. Return what C printed, and its outputs beside Python's."""
    program = decoder_program(device)
    random, calls = np.random.default_rng(1), []
    for length in (3, 12, 1, 3):
        shift = random.normal(size=(length, 32)).astype(np.float16)
        calls.append((random.integers(0, 50, length), shift))
    files = [folder / name for name in ("program.slp", "inputs", "outputs")]
    parts = (each for call in calls for x in call for each in (np.int64(x.shape), x))
    program.export(files[0], target)
    files[1].write_bytes(b"".join(part.tobytes() for part in parts))
    name = run(*command, *files, **variables)
    pairs, rest = [], files[2].read_bytes()
    for call in calls:
        for expected in program(*call):
            actual = np.frombuffer(rest, expected.dtype, expected.size).reshape(expected.shape)
            pairs.append((actual, expected))
            rest = rest[expected.nbytes :]
    assert not rest
    return name, pairs
