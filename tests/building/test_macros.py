"""The macros of lib/sl.glsl and the vec4 forms of lib/math.glsl, as docs/templates.md has them."""

import math
import re

import numpy as np
import pytest

import shaderloom as sl
from kernel_projects import write_project
from manuals import blocks, read_page
from shaderloom.build import build_project
from shaderloom.core.dtypes import DTYPES
from shaderloom.core.errors import BuildError

HEADER = '{% import "lib/sl.glsl" as sl %}\n{{ sl.header(dtype) }}\n'


@pytest.fixture
def build(tmp_path):
    def build(body, header=HEADER, **options):
        family = "k: {template: k.glsl, axes: {dtype: float32}}"
        files = {"variants/k.yaml": family, "shader_templates/k.glsl": header + body}
        build_project(write_project(tmp_path / "k", files), **options)
        return sl.Registry.load(tmp_path / "k/build").lookup("k")

    return build


def run(device, kernel, count, dtype="float32", groups=1, **arguments):
    out = device.empty(count, dtype)
    device.dispatch(kernel, groups, out=out, **arguments)
    return out.numpy()


CONSTANTS = {
    "true": ("bool", True),
    "false": ("bool", False),
    "7": ("uint32", 7),
    "4294967295": ("uint32", 2**32 - 1),
    "-2147483648": ("int32", -(2**31)),
    "7, 'int'": ("int32", 7),
    "3000000000, 'float'": ("float32", 3e9),
    "2 ** -20": ("float32", 2**-20),
    "-0.0": ("float32", -0.0),
    "'inf' | float": ("float32", math.inf),
    "'-inf' | float": ("float32", -math.inf),
    "'nan' | float": ("float32", math.nan),
    "dtypes.bfloat16": ("uint32", DTYPES["bfloat16"].code),
    "'int8'": ("uint32", DTYPES["int8"].code),
    "'2 * 3', 'int'": ("int32", 6),
}


def test_constants_have_their_types_and_defaults(build, device, compiler):
    lines = [f"{{{{ sl.constant('c{n}', {given}) }}}}" for n, given in enumerate(CONSTANTS)]
    stores = "".join(f"out_store({n}, float(c{n}));" for n in range(len(CONSTANTS)))
    lines += ["{{ sl.output('out', dtype) }}", f"void main() {{ {stores} }}"]
    kernel = build("\n".join(lines), compiler=compiler)

    scalars, defaults = zip(*CONSTANTS.values(), strict=True)
    assert tuple(c.scalar for c in kernel.interface.constants[1:]) == scalars
    got = run(device, kernel, len(defaults))
    np.testing.assert_array_equal(got, np.float32(defaults))
    assert np.signbit(got[list(CONSTANTS).index("-0.0")])
    assert run(device, kernel, len(defaults), c0=False, c2=9)[:3].tolist() == [0, 0, 9]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("sl.constant('c', -1, 'uint')", "'c' is -1, outside the range of uint"),
        ("sl.constant('c', 2 ** 31, 'int')", "'c' is 2147483648, outside the range of int"),
        ("sl.constant('c', 'WIDTH')", "'WIDTH', so it needs a type"),
        ("sl.constant('c', none)", "not a bool, a number or a dtype"),
        ("sl.constant('c', 'missing', 'uint')", "'missing' : undeclared"),
        ("sl.output('y', 'float33')", "dtype of 'y' is 'float33', not one of"),
        ("sl.workgroup('size', 0)", "default of 'size' is '0', not a positive integer"),
        ("sl.workgroup('size', 8, 'w')", "axis of 'size' is 'w'"),
        ("sl.shape('x', rank=0)", "rank of 'x' is '0', not a positive integer"),
        ("sl.shape('x') ~ sl.indexer('x')", "needs sl.strides('x', rank=4)"),
        ("sl.shape('x', 5) ~ sl.strides('x', 5) ~ sl.indexer('x')", "needs sl.shape('x', rank=4)"),
    ],
)
def test_a_bad_argument_is_named_with_its_line(build, call, message):
    with pytest.raises(BuildError, match=re.escape(message)) as caught:
        build(f"{{{{ {call} }}}}\nvoid main() {{}}")
    assert "k.glsl:3" in str(caught.value)


def view_arguments(view, memory, rank):
    missing = rank - view.ndim
    return {
        "x_shape": (1,) * missing + view.shape,
        "x_strides": (0,) * missing + tuple(stride // view.itemsize for stride in view.strides),
        "x_offset": (view.ctypes.data - memory.ctypes.data) // view.itemsize,
    }


@pytest.mark.parametrize("rank", [1, 4, 6])
def test_an_indexer_reads_any_view(build, device, rank):
    kernel = build(
        """
        layout(push_constant) uniform Arguments {
            uint first_group;
            {{ sl.shape("x", rank=RANK) }}
            {{ sl.strides("x", rank=RANK) }}
        };
        {{ sl.input("x", dtype) }}
        {{ sl.output("out", dtype) }}
        {{ sl.indexer("x", rank=RANK) }}
        void main() { out_store(SL_GROUP_INDEX, x_load(x_index(SL_GROUP_INDEX))); }
        """.replace("RANK", str(rank))
    )
    memory = np.arange(120, dtype="float32")
    x = memory.reshape(2, 3, 4, 5)
    views = [memory[7::3], memory[::-1], x[1, 2, 3, 4, ...], x, x.T, x[1, ::-1, 1:, ::-2]]
    views.append(np.broadcast_to(x[0, :, 1:2, 2], (2, 3, 4)))
    for view in (view for view in views if view.ndim <= rank):
        arguments = view_arguments(view, memory, rank)
        got = run(device, kernel, view.size, groups=view.size, x=device.tensor(memory), **arguments)
        np.testing.assert_array_equal(got, view.ravel())


def test_the_manuals_row_sums(build, device):
    (template,) = blocks(read_page("templates.md"), "jinja")
    memory = np.random.default_rng(0).integers(-99, 99, (300, 5)).astype("float32")
    view = memory.T[1:]
    arguments = {"x": device.tensor(memory), **view_arguments(view, memory, 4)}
    got = run(device, build(template, header=""), 4, groups=4, **arguments)
    np.testing.assert_array_equal(got, view.sum(1))


def test_the_thread_index_spans_a_split_dispatch(build):
    kernel = build("""
        {{ sl.workgroup("group_size", 8) }}
        layout(push_constant) uniform Arguments { uint first_group; };
        {{ sl.output("out", dtype) }}
        void main() { out_store(SL_THREAD_INDEX, float(SL_THREAD_INDEX)); }
        """)
    with sl.Device(limits={"maxComputeWorkGroupCount": (2, 2, 2)}) as device:
        assert run(device, kernel, 15, groups=5, group_size=3).tolist() == list(range(15))


REDUCTIONS = """
    {{ sl.input("x", dtypes.int32) }}
    {{ sl.output("out", dtypes.int32) }}
    {{ sl.reduction("group_sum", "int", "a + b // A comment stays one.") }}
    {{ sl.reduction("group_max", "ivec2", "max(a, b)") }}
    void main() {
        uint size = gl_WorkGroupSize.x * gl_WorkGroupSize.y * gl_WorkGroupSize.z;
        uint i = gl_WorkGroupID.x * size + gl_LocalInvocationIndex;
        ivec4 v = x_load4(i);
        int looped = 0;
        for (int n = 1; n <= 3; n++) looped += group_sum(v.y * n);
        out_store4(i, ivec4(group_sum(v.x), looped, group_max(v.zw)));
    }
    """


def assert_reduces(device, kernel, size, **constants):
    x = np.random.default_rng(size).integers(-1000, -1, (2, size, 4), dtype="int32")
    got = run(device, kernel, x.shape, "int32", groups=2, x=device.tensor(x), **constants)
    expected = np.concatenate([x[..., :2].sum(1) * [1, 6], x[..., 2:].max(1)], 1)
    np.testing.assert_array_equal(got, np.broadcast_to(expected[:, None], x.shape))


def test_a_reduction_at_any_specialized_size(build, device):
    axes = "{% for a in 'xyz' %}\n{{ sl.workgroup('size_' ~ a, 2, a) }}\n{% endfor %}"
    kernel = build(axes + REDUCTIONS)
    assert_reduces(device, kernel, 8)
    sizes = [(1, 1, 1), (7, 1, 1), (9, 1, 1), (64, 1, 1), (13, 5, 1), (3, 5, 7), (43, 3, 2)]
    most = device.capabilities.limits["maxComputeWorkGroupInvocations"]
    for x, y, z in (size for size in sizes if math.prod(size) <= most):
        assert_reduces(device, kernel, x * y * z, size_x=x, size_y=y, size_z=z)


@pytest.mark.parametrize("size", [(1, 1), (11, 9)])
def test_a_reduction_at_a_fixed_size(build, device, size):
    layout = "layout(local_size_x = {}, local_size_y = {}) in;".format(*size)
    assert_reduces(device, build(layout + REDUCTIONS), math.prod(size))


def test_a_reduction_of_structs(build, device):
    kernel = build("""
        layout(local_size_x = 50) in;
        struct Best { float value; uint index; };
        {{ sl.input("x", dtype) }}
        {{ sl.output("out", dtype) }}
        {{ sl.reduction("best", "Best", "a.value > b.value ? a : b") }}
        void main() {
            uint i = gl_LocalInvocationID.x;
            out_store(i, float(best(Best(x_load(i), i)).index));
        }
        """)
    x = np.random.default_rng(0).permutation(50).astype("float32")
    assert run(device, kernel, 50, x=device.tensor(x)).tolist() == [x.argmax()] * 50


def test_a_reduction_before_the_workgroup_size_is_an_error(build, compiler):
    with pytest.raises(BuildError, match=r"gl_WorkGroupSize|before_the_reduction"):
        build(REDUCTIONS + "layout(local_size_x = 64) in;", compiler=compiler)


BINARY = "equal less less_equal min max copysign divide fmod remainder floor_divide pow atan2"
ARGUMENTS = {
    **{name: ["a, b", "a, b.x", "a.x, b"] for name in (*BINARY.split(), "hypot")},
    "clamp": ["a, b, c", "a, b.x, c.x", "a, 0, 1"],
    "softplus": ["a, b, c", "a, b.x, c.x"],
    "select": ["p, a, b", "p, a, b.x", "p, a.x, b", "p, a.x, b.x", "p.x, a, b"],
}


def test_every_vec4_form_gives_the_scalar_forms_bits(build, device):
    table = read_page("templates.md").split("with the prefix `sl_` |")[1].split("\n\n")[0]
    names = re.findall(r"`(\w+)", table)
    calls = [f"sl_{name}({each})" for name in names for each in ARGUMENTS.get(name, ["a"])]
    calls.append("sl_max(a, 0)")
    cases = ""
    for n, call in enumerate(calls):
        scalar = re.sub(r"\b([abcp])\b(?!\.)", r"\1[i]", call)
        cases += f"""
            if (form == {n}) {{
                by_vector = vec4({call});
                [[dont_unroll]] for (uint i = 0; i < 4; i++) by_scalar[i] = float({scalar});
            }}"""
    kernel = build(
        """
        #include "lib/math.glsl"
        layout(local_size_x = 64) in;
        {{ sl.input("x", dtype) }}
        {{ sl.output("out", dtype) }}
        void main() {
            uint at = 3 * gl_LocalInvocationID.x, form = gl_WorkGroupID.x;
            vec4 a = x_load4(at), b = x_load4(at + 1), c = x_load4(at + 2), by_vector, by_scalar;
            bvec4 p = sl_signbit(c);
            CASES
            out_store4(2 * gl_GlobalInvocationID.x, by_vector);
            out_store4(2 * gl_GlobalInvocationID.x + 1, by_scalar);
        }
        """.replace("CASES", cases)
    )
    rng = np.random.default_rng(0)
    pool = [0.0, -0.0, 1.0, -1.0, 2.5, 1e30, math.inf, -math.inf, math.nan, *rng.normal(0, 4, 20)]
    x = device.tensor(rng.choice(pool, 64 * 12).astype("float32"))
    results = run(device, kernel, (len(calls), 64, 2, 4), groups=len(calls), x=x)
    for call, bits in zip(calls, results.view("uint32"), strict=True):
        assert bits.any(), call
        np.testing.assert_array_equal(bits[:, 0], bits[:, 1], call)


def test_a_projects_own_vec4_form_replaces_the_librarys(build, device):
    kernel = build("""
        #include "lib/math.glsl"
        {{ sl.output("out", dtype) }}
        vec4 sl_max(const vec4 v, vec4 w) { return v + w; }
        // vec4 sl_abs(vec4 v) { return v; }
        void main() {
            vec4 v = vec4(-1, 2, -3, 4);
            out_store4(0, sl_max(v, v));
            out_store4(1, sl_max(v, 0));
            out_store4(2, sl_abs(v));
        }
        """)
    assert run(device, kernel, (3, 4)).tolist() == [[-2, 4, -6, 8], [0, 2, 0, 4], [1, 2, 3, 4]]
