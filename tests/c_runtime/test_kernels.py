"""A family runs from C as its launch block makes it run from Python."""

import ctypes
import json
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import shaderloom as sl
from c_binding import compile_shared
from c_peer import assert_same_bits, normal, refused
from kernel_projects import write_project
from shaderloom.build import build_project
from shaderloom.core.dtypes import bfloat16

PROBE = """\
{% import "lib/sl.glsl" as sl %}
#version 450
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const int MODE = 7;
layout(push_constant) uniform Arguments { int values[{{ pushed }}]; vec2 pair; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Out { int out_[]; };
layout(binding = 2) uniform Further { int further[{{ count - pushed }}]; };
void main() {
    if (gl_GlobalInvocationID.x > 0) return;
    for (int i = 0; i < {{ pushed }}; i++) out_[i] = values[i];
    for (int i = {{ pushed }}; i < {{ count }}; i++) out_[i] = further[i - {{ pushed }}];
    out_[{{ count }}] = x.length() + 100 * MODE + 1000 * int(gl_WorkGroupSize.x);
    if (x.length() > 0) out_[{{ count }}] += int(x[0] > 0);
    out_[{{ count }} + 1] = int(10 * pair.x + pair.y);
}
"""
EXPRESSIONS = (
    *("x.size", "x.ndim", "x.shape[0]", "x.shape[-1]", "x.strides[0]", "x.offset", "x.itemsize"),
    *("-rows // 4", "-rows % 4", "rows % -3", "abs(3 - rows)", "ceil_div(rows, 3)", "half"),
    *("rows << k", "-100 >> k", "gcd(12, x.shape)", "next_power_of_two(rows)", "min(rows, k, 4)"),
    *("1 < rows <= 5", "rows and k", "0 or rows", "not k", "k if rows != 3 else -k"),
    *("[4, 5, 6][k % 3]", "[[1, 2], [3, 4]][rows % 2][k % 2]", "x.shape == [3, 4]"),
    *("(x.shape + [9])[x.ndim]", "6 // k if k else 0", "x.dtype == float32", "side == 'left'"),
    *("x.storage == 'buffer'", "device.kind == 'cpu'", "device.subgroup_size", "device.registers"),
    *("device.fast_matrices", "device.matrix[float16][0]", "device.matrix[x.dtype][2]"),
    *("device.maxComputeWorkGroupSize[2]", "workgroup[0]", "out.size", "steps[k % 2]"),
)
PUSHED = 28  # Vulkan promises only 128 bytes of push constants.
PROBES = {
    "probe": {
        "template": "probe.glsl",
        "defaults": {"count": len(EXPRESSIONS), "pushed": PUSHED},
        "constants": {"local_size_x": [8, 16]},
        "launch": {
            "inputs": {"x": ["...", "rows", "2 * half"]},
            "outputs": {"out": {"shape": ["count + 2"], "dtype": "int32"}},
            "arguments": {"k": 2, "side": "'right'", "pair": "[1, 2]", "steps": "[7, 8]"},
            "values": {
                "values": f"[{', '.join(EXPRESSIONS[:PUSHED])}]",
                "further": f"[{', '.join(EXPRESSIONS[PUSHED:])}]",
            },
            "threads": 1,
        },
    },
    "fourth": {
        "template": "fourth.glsl",
        "launch": {"inputs": {"x": ["n"]}, "outputs": {"out": [1]}, "threads": 1},
    },
}
FOURTH = """\
#version 450
layout(local_size_x = 1) in;
layout(binding = 0) readonly buffer X { float x[4]; };
layout(binding = 1) writeonly buffer Out { float out_[]; };
void main() {
    out_[0] = x[3];
}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("kernels")
    shutil.copytree(Path(__file__).parents[1] / "launch/project", root, dirs_exist_ok=True)
    files = {"variants/probe.yaml": json.dumps(PROBES), "shader_templates/probe.glsl": PROBE}
    return write_project(root, files | {"shader_templates/fourth.glsl": FOURTH})


def emitted(project, out):
    """The library for Python, and for C."""
    folder = build_project(project, out, emit="c").out
    shared = compile_shared(folder / "kernels.so", folder / "kernels.c")
    shared.kernels_library.restype = ctypes.c_void_p
    return sl.load(folder), ctypes.c_void_p(shared.kernels_library())


class Both:
    def __init__(self, libraries, device, c_device):
        self.python, self.c = libraries
        self.device, self.c_device = device, c_device

    def run(self, family, outputs=1, /, storage="buffer", **arguments):
        placed = self._placed(self.c_device, arguments, storage)
        return self.c_device.run(self.c, family, outputs, **placed)

    def agree(self, family, /, storage="buffer", **arguments):
        """Both must take the same variant, and give the same bits."""
        placed = self._placed(self.device, arguments, storage)
        with self.device.watch_kernels() as kernels:
            results = self.python[family](**placed)
        expected = [x.numpy() for x in (results if isinstance(results, tuple) else [results])]
        got = [x.numpy() for x in self.run(family, len(expected), storage=storage, **arguments)]
        assert_same_bits(got, expected, family)
        assert {each.name for each in kernels if each.family == family} <= {self.last_variant}
        return got

    @property
    def last_variant(self):
        return self.c_device.lib.sl_kernel_last_variant(self.c_device).decode()

    def _placed(self, device, arguments, storage):
        storages = storage if isinstance(storage, dict) else dict.fromkeys(arguments, storage)
        return {
            name: device.tensor(x, storages[name]) if isinstance(x, np.ndarray) else x
            for name, x in arguments.items()
        }


@pytest.fixture(scope="module")
def libraries(built):
    return emitted(built, built / "build")


@pytest.fixture
def both(libraries, device, c_device):
    return Both(libraries, device, c_device)


@pytest.mark.parametrize("storage", ["buffer", "texture", "texture2d"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_dtypes_and_storages(both, dtype, storage):
    x, bias = normal(2, 3, 5, dtype=dtype), normal(5, dtype=dtype)
    if dtype is ml_dtypes.bfloat16 and both.device.capabilities.physical_dtype(bfloat16) == dtype:
        with refused("ARGUMENT", r"takes \(x: bfloat16, bias: absent\).*`disable` storageBuffer16"):
            both.run("bias_relu", x=x, storage=storage)
        return
    both.agree("bias_relu", x=x, bias=bias, alpha=1.5, storage=storage)
    both.agree("bias_relu", x=x, storage=storage)
    both.agree("bias_relu", x=x, bias=bias, storage={"x": storage, "bias": "buffer"})
    both.agree("row_stats", x=x, storage=storage)
    both.agree("scaled", x=bias, storage=storage)


def test_a_device_that_holds_16_bits_in_32(libraries, narrow_device, narrow_c_device):
    both = Both(libraries, narrow_device, narrow_c_device)
    for dtype in (np.float16, ml_dtypes.bfloat16):
        both.agree("bias_relu", x=normal(3, 5, dtype=dtype), alpha=1.1)
        assert "float32" in both.last_variant
        both.agree("scaled", x=normal(5, dtype=dtype))


@pytest.mark.parametrize("shape", [(3, 4), (1, 2), (2, 1, 3, 5, 6), (0, 2), (12, 8)])
def test_every_part_of_the_language(both, shape):
    x = normal(*shape)
    both.agree("probe", x=x)
    both.agree("probe", x=x, k=0, side="left", MODE=3, pair=(4.0, 5.0), local_size_x=16)
    both.agree("probe", x=x, k=5, steps=(11, 12))


def test_shapes_grids_and_outputs(both):
    both.agree("matmul", a=normal(5, 7), b=normal(7, 3))
    both.agree("halves", x=normal(3, 10))
    both.agree("iota", n=70)
    both.agree("fourth", x=normal(4))
    both.agree("row_stats", x=normal(2, 3, 1, 2, 2, 3, 4))
    both.agree("bias_relu", x=normal(0, 4))
    both.agree("converted", x=normal(5))
    (got,) = both.agree("converted", x=np.arange(5, dtype=np.int32), out_dtype="int8")
    assert got.dtype == np.int8


def test_when_and_priority_choose(both):
    assert both.agree("which", x=np.zeros(8, np.float32))[0][0] == 1
    assert both.agree("which", x=np.zeros(7, np.float32))[0][0] == 0
    assert both.agree("which", x=np.zeros(8, np.float32), path="general")[0][0] == 0


def test_shipped_winners_choose(built, libraries, device, c_device, tmp_path):
    project = shutil.copytree(built, tmp_path / "project", ignore=shutil.ignore_patterns("build"))
    kernels = libraries[0].registry.kernels("probe")
    ranking = {"device": device.name, "tuned_on": "", "module": kernels[0].digest, "rejected": []}
    ranking["best_first"] = [each.name for each in reversed(kernels)]
    winners = {"format": "shaderloom-winners", "version": 1, "rankings": [ranking]}
    write_project(project, {"variants/winners.json": json.dumps(winners)})
    both = Both(emitted(project, tmp_path / "out"), device, c_device)
    both.agree("probe", x=normal(3, 4))
    assert both.last_variant == kernels[1].name
    both.agree("probe", x=normal(3, 4), local_size_x=8)
    assert both.last_variant == kernels[0].name


def test_a_scalar_that_c_cannot_set_is_refused_by_the_call_and_not_the_build(tmp_path, c_device):
    family = PROBES["fourth"] | {"vulkan": "1.3"}
    glsl = FOURTH.replace("x[3]", "float(fill)").replace(
        "layout(local",
        "#extension GL_EXT_bfloat16 : require\n"
        "layout(push_constant) uniform Arguments { bfloat16_t fill; };\nlayout(local",
    )
    files = {
        "variants/a.yaml": json.dumps({"fourth": family}),
        "shader_templates/fourth.glsl": glsl,
    }
    _, library = emitted(write_project(tmp_path, files), tmp_path / "out")
    with refused("(ARGUMENT|UNSUPPORTED)", "'fill' .* is a bfloat16|lacks"):
        c_device.run(library, "fourth", 1, x=c_device.tensor(normal(4)), fill=1.0)


@pytest.mark.parametrize("storage", ["buffer", "texture"])
def test_in_place(both, c_device, storage):
    values = normal(9)
    total, x = c_device.tensor(values, storage), c_device.tensor(values)
    for step in (1.0, 2.0):
        both.run("accumulate", 0, total=total, x=x, alpha=step)
    np.testing.assert_allclose(total.numpy(), 4 * values, rtol=1e-6)
    # The input is read as it was.
    x = c_device.tensor(values := normal(5000), storage)
    both.run("reverse_into", 0, target=x, x=x)
    np.testing.assert_array_equal(x.numpy(), values[::-1])


def test_a_given_output_and_a_long_chain(both, c_device):
    x, y = (c_device.tensor(np.zeros(8, np.float32)) for _ in range(2))
    for _ in range(300):
        both.run("which", 0, x=x, out=y)
        with both.run("which", x=y)[0] as made:
            both.run("which", 0, x=made, out=x)
    assert x.numpy().tolist() == [900] * 8


@pytest.mark.parametrize(
    ("family", "outputs", "arguments", "status", "message"),
    [
        ("nothing", 1, {}, "ARGUMENT", "no family 'nothing'.*export a program"),
        ("undeclared", 1, {}, "UNSUPPORTED", "no launch block"),
        ("bias_relu", 1, {}, "ARGUMENT", "bias_relu is missing 'x'"),
        ("bias_relu", 1, {"x": 1}, "ARGUMENT", "'x' of bias_relu takes a tensor"),
        ("bias_relu", 2, {"x": normal(4)}, "ARGUMENT", "output_count must be 1, and is 2"),
        ("bias_relu", 1, {"x": normal(4), "alhpa": 1}, "ARGUMENT", "not take 'alhpa'.*alpha"),
        ("bias_relu", 1, {"x": normal(4), "alpha": "float16"}, "ARGUMENT", "number, not a text"),
        ("bias_relu", 1, {"x": normal(4), "alpha": (1, 2)}, "ARGUMENT", "takes 1 value, not 2"),
        ("bias_relu", 1, {"x": normal(4), "bias": normal(3)}, "ARGUMENT", "3 where.*columns = 4"),
        ("bias_relu", 0, {"x": normal(4), "out": normal(5)}, "ARGUMENT", "output 'out' has not"),
        ("bias_relu", 1, {"x": np.zeros(4, np.int32)}, "ARGUMENT", "x: int32.*x: float32"),
        ("matmul", 1, {"a": normal(4), "b": normal(4, 4)}, "ARGUMENT", r"\[m, k\], and has 1"),
        ("halves", 1, {"x": normal(5)}, "ARGUMENT", r"has 5 where it needs 2 \* half"),
        ("which", 1, {"x": normal(0)}, "ARGUMENT", "serves this call.*`.*n > 0"),
        ("which", 1, {"x": normal(4), "path": "fives"}, "ARGUMENT", "never 'fives'"),
        ("probe", 1, {"x": normal(2, 2), "local_size_x": 9}, "ARGUMENT", "=9 .*has 8, 16"),
        ("probe", 1, {"x": normal(2, 2), "k": 70}, "ARGUMENT", "overflows"),
        ("probe", 1, {"x": normal(2, 2), "MODE": 2**40}, "ARGUMENT", "'MODE' is .* outside"),
        ("converted", 1, {"x": np.zeros(4, np.int32)}, "ARGUMENT", "Give 'out_dtype'"),
        ("fourth", 1, {"x": normal(3)}, "ARGUMENT", "takes 16 bytes or more, not 12"),
        ("iota", 1, {}, "ARGUMENT", "'n' is missing"),
        ("iota", 1, {"n": 1.5}, "ARGUMENT", "1.5"),
        ("iota", 1, {"n": -1}, "ARGUMENT", "-1"),
        ("iota", 1, {"n": 2**31}, "ARGUMENT", "over 2147483647 elements"),
    ],
)
def test_a_wrong_call(both, family, outputs, arguments, status, message):
    with refused(status, message):
        both.run(family, outputs, **arguments)
    both.agree("halves", x=normal(4))
