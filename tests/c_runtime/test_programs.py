"""Exported programs give in C the bits that they give in Python."""

import ctypes as c
import re
from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

import shaderloom as sl
from c_binding import INPUT, OUTPUT, STATE, HostTensor, PortInfo
from c_peer import assert_same_bits, normal, refused
from fusion_checks import first_by_default
from kernel_projects import write_project
from shaderloom.core.dtypes import float16
from shaderloom.core.profiles import read_profiles
from shaderloom.core.sizes import combine
from shaderloom.graph.exporting import bindings
from shaderloom.testing.validation import open_device

exhaustive = pytest.mark.exhaustive


@pytest.fixture
def graph(device):
    with sl.Graph(device) as graph:
        yield graph


# ---- Sizes ----


def test_sizes_from_0_to_the_bound(graph, export_pair, storage):
    x = graph.input("x", (n := graph.symbol("n", max=70), 6))
    y = x * graph.constant(normal(6)).exp()
    pair = export_pair(graph.compile({"y": y, "more": [y.T, 2 * n + 1]}, storage=storage))
    assert pair.c.ports(INPUT) == {"x": ("float32", [0, 6], [70, 6])}
    assert pair.c.ports(OUTPUT) == {
        "y": ("float32", [0, 6], [70, 6]),
        "more.0": ("float32", [6, 0], [6, 70]),
        "more.1": ("int64", [], []),
    }
    for size in (3, 0, 1, 70, 69, 3):
        assert pair.agree(normal(size, 6))[2] == 2 * size + 1


MODELS = {
    "steps": lambda x: x[3:70:7].T.reshape(-1),
    "divided by their count": lambda x: x / x[-100:].shape[0],
    "sums": lambda x: x.sum(),
    "cat": lambda x: sl.ops.cat([x[:5], x, x[90:]]),
    "pooling": lambda x: sl.ops.max_pool2d(x.reshape(1, 2, -1, 3), 3, 2, 1, ceil_mode=True),
    "products": lambda x: x.T @ x,
}


@pytest.mark.parametrize("name", first_by_default(MODELS))
def test_each_size_takes_the_alternative_that_python_takes(graph, export_pair, name):
    x = graph.input("x", (graph.symbol("n", 1, 600), 6))
    pair = export_pair(graph.compile(MODELS[name](x)))
    for size in (1, 2, 8, 9, 64, 101, 600):
        pair.agree(normal(size, 6))


@exhaustive
def test_images_whose_channels_come_last_take_any_size(graph, export_pair):
    n, height, width = graph.symbol("n", 0, 2), graph.symbol("h", 1, 6), graph.symbol("w", 1, 6)
    x = graph.input("x", (n, 3, height, width), "float16")
    first, depthwise, last = (
        graph.constant(normal(*shape), "float16")
        for shape in ((8, 3, 3, 3), (8, 1, 3, 3), (8, 8, 1, 1))
    )
    x = sl.ops.conv2d(sl.ops.pad(x, (0, 2, 1, 1)), first).relu()
    x = sl.ops.max_pool2d(sl.ops.conv2d(x, depthwise, padding=1, groups=8) + x, 3, 2, 1)
    pair = export_pair(graph.compile(sl.ops.conv2d(x, last).mean((2, 3))))
    for shape in ((2, 3, 6, 5), (1, 3, 1, 1), (0, 3, 2, 2), (2, 3, 1, 4)):
        pair.agree(normal(*shape).astype(np.float16))


def test_linear_forms_several_symbols_and_a_size_input(graph, export_pair):
    n, m, k = graph.symbol("n", max=9), graph.symbol("m", 1, 5), graph.symbol("k", 2, 6)
    x, y = graph.input("x", 2 * n + 1), graph.input("y", 3 * m + n)
    graph.size_input("count", k)
    pair = export_pair(graph.compile((x[1:] + k, y[n:] * 2, n * 100 + m * 10 + k, (m - n) // 2)))
    assert pair.c.ports(INPUT)["count"] == ("int64", [], [])
    for n, m, k in [(0, 1, 2), (9, 5, 6), (4, 1, 3), (4, 1, 4)]:
        got = pair.agree(normal(2 * n + 1), normal(3 * m + n), k)
        assert got[2:] == [n * 100 + m * 10 + k, (m - n) // 2]
    x, y = normal(9), normal(7)
    pair.both_refuse("ARGUMENT", r"Dimension 0 of 'x' must be .* = 7, and is 8", normal(8), y, 2)
    pair.both_refuse("ARGUMENT", "m = 0 is outside its bounds, 1 to 5", x, normal(4), 2)
    for k in (1, 7, -1, 2**63 - 1, -(2**63)):
        pair.both_refuse("ARGUMENT", f"'count' is {k}, but k = {k} is outside", x, y, k)
    pair.agree(x, y, 2)


def test_results_that_are_laid_out_in_several_ways(graph, export_pair, storage):
    x = graph.input("x", (graph.symbol("n", max=5), graph.symbol("m", max=5)))
    program = graph.compile((x.T.reshape(-1) + 1, x[:, :2].contiguous() * 2), storage=storage)
    pair = export_pair(program)
    assert any(len(each.schedules) > 1 for each in program._replays.schedulers.values())
    for shape in np.ndindex(6, 6):
        pair.agree(normal(*shape))


def test_sizes_at_which_the_graph_fails(graph, export_pair):
    x = graph.input("x", n := graph.symbol("n", max=40))
    pair = export_pair(graph.compile((x[3] + 1, x.reshape(2, -1), x * (60 // (n - 6)))))
    for size, reason in [(0, "out of"), (2, "out of"), (5, "shape"), (39, "shape"), (6, "zero")]:
        message = pair.both_refuse("ARGUMENT", reason, normal(size))
        assert set(re.findall(r"n ?= ?(\d+)", message)) <= {str(size)}
        pair.agree(normal(size // 2 * 2 + 2 + 6 * (size < 9)))


def test_sizes_that_are_computed_in_floats(graph, export_pair):
    graph.size_input("n", n := graph.symbol("n", max=60))
    reals = [
        combine("real*", n, 0.7),
        combine("real/", n - 30, 4),
        combine("real+", combine("real**", n, 0.5), -2.5),
        combine("real**", 1.1, n),
    ]
    sizes = [combine(op, x) for x in reals for op in ("floor", "ceil", "trunc", "round")]
    others = reals[0], combine("max", reals[1], 0.5), combine("<", n, 7)
    pair = export_pair(graph.compile((sl.ops.arange(sizes[0]), *sizes, *others)))
    for size in range(61):
        assert len(pair.agree(size)[0]) == int(size * 0.7)


def test_more_sizes_than_recordings_are_kept(graph, export_pair):
    pair = export_pair(graph.compile(graph.input("x", graph.symbol("n", max=200)) + 1))
    for size in [*range(70), 0, 69, 5, 6, 7]:
        pair.agree(normal(size))


@exhaustive
def test_bounds_too_wide_to_try_every_size(graph, export_pair):
    x = graph.input("x", [graph.symbol(name, max=32) for name in "abcd"])
    pair = export_pair(graph.compile((x.sum((1, 2)), x.transpose(0, 2).reshape(-1))))
    assert bindings.MAX_TRIED < 33**4
    for shape in [(32,) * 4, *(34 ** np.random.default_rng(0).random((30, 4))).astype(int) - 1]:
        pair.agree(np.resize(normal(1009), shape))


def test_sizes_that_a_sample_missed_run_or_are_refused(graph, export_pair, monkeypatch):
    sample = bindings.Bindings({"n": np.array([800])})
    monkeypatch.setattr(bindings, "MAX_TRIED", 1)
    monkeypatch.setattr(bindings, "sampled_bindings", lambda *_: [sample])
    graph.size_input("n", n := graph.symbol("n", max=2000))
    x = graph.input("x", 4)
    pair = export_pair(graph.compile(sl.ops.arange(n)[:, None] * x))
    for size in (800, 880, 16):
        pair.agree(size, normal(4))
    for size in (0, 1000):
        with refused("ARGUMENT", f"did not foresee n = {size}"):
            pair.c(size, normal(4))


def test_a_program_with_no_inputs_and_outputs_that_repeat(graph, export_pair):
    weight = graph.constant(normal(3))
    pair = export_pair(graph.compile((weight, weight, weight[1:], weight + 1, 7)))
    assert_same_bits(pair.agree()[:2], [normal(3)] * 2)


@exhaustive
def test_weights_beyond_the_range_of_a_binding(export_pair):
    with open_device(limits={"maxStorageBufferRange": 1 << 16}) as small:
        graph, table = sl.Graph(small), normal(1500, 32)
        index, weight = (
            graph.input("index", graph.symbol("n", 1, 10), "int64"),
            graph.constant(table),
        )
        rows = sl.ops.embedding(index, weight)
        pair = export_pair(graph.compile((rows, sl.ops.linear(rows, weight))))
        for chosen in (np.array([1499]), np.arange(10) * 150):
            assert_same_bits(pair.agree(chosen)[:1], [table[chosen]])


# ---- States ----


STATES = [
    ("device", "texture", "float32"),
    ("narrow_device", "buffer", "bfloat16"),
    ("narrow_device", "texture", "int64"),
    ("device", "buffer", "uint8"),
]


@pytest.mark.parametrize(("which", "storage", "dtype"), first_by_default(STATES, 2))
def test_states_last_and_are_read_written_and_reset(request, export_pair, which, storage, dtype):
    graph = sl.Graph(request.getfixturevalue(which))
    a, b = graph.state("a", 5, dtype, initial=np.arange(5)), graph.state("b", 5, dtype)
    total, old = a + b + graph.input("x", 5, dtype), a.clone()
    graph.assign(a, total)
    graph.assign(b, old)
    pair, x = export_pair(graph.compile(total, storage=storage)), np.ones(5, a.dtype.numpy)
    assert pair.c.ports(STATE) == {name: (dtype, [5], [5]) for name in "ab"}
    for _ in range(2):
        assert [each.tolist() for each in pair.states_agree()] == [[0, 1, 2, 3, 4], [0] * 5]
        assert [pair.agree(x)[0][4] for _ in range(3)] == [5, 10, 16]
        pair.python.states["b"].write(x * 7)
        with pair.c.tensor("state", 1) as state:
            state.write(x * 7)
        assert pair.agree(x)[0][4] == 24
        pair.states_agree()
        pair.reset()


def test_a_cache_is_written_in_place_and_each_load_has_its_own(graph, export_pair, c_device):
    cache, n = graph.state("cache", (16, 2)), graph.symbol("n", max=4)
    written = cache.index_copy(0, graph.input("positions", n, "int64"), graph.input("keys", (n, 2)))
    graph.assign(cache, written)
    pair = export_pair(graph.compile(()))
    with c_device.load(pair.path) as other:
        for positions in ([0, 1, 2], [15], [], [1, 7, 8, 9]):
            pair.agree(np.array(positions, np.int64), normal(len(positions), 2))
        assert np.flatnonzero(pair.states_agree()[0][:, 0]).tolist() == [0, 1, 2, 7, 8, 9, 15]
        assert not other.tensor("state", 0).numpy().any()


# ---- Dtypes ----


def around_16_bit_floats(dtype):
    """Each of them as float32, and the floats at and beside each tie."""
    exact = np.arange(1 << 16, dtype=np.uint16).view(dtype).astype(np.float32)
    with np.errstate(invalid="ignore"):
        ties = (exact[:-1].astype(np.float64) / 2 + exact[1:] / 2).astype(np.float32)
    ends = np.float32([65520, -65520, 1e-45, 1e38, np.finfo(np.float32).max])
    bits = np.concatenate([exact, ties, ends]).view(np.uint32)
    return np.concatenate([bits - 1, bits, bits + 1]).view(np.float32)


@pytest.mark.parametrize("dtype", [bfloat16, np.float16])
def test_every_16_bit_float_crosses_the_boundary(any_device, export_pair, c_runtime, dtype):
    every, wide = np.arange(1 << 16, dtype=np.uint16).view(dtype), around_16_bit_floats(dtype)
    graph, own = sl.Graph(any_device), "bfloat16" if dtype is bfloat16 else "float32"
    x = graph.input("x", graph.symbol("n", max=wide.size), own)
    weight = graph.constant(every if dtype is bfloat16 else every.astype(np.float32))
    pair = export_pair(graph.compile((x, weight), force_fp16=dtype is np.float16))
    numbers = ~np.isnan(every.astype(np.float32))
    for got in pair.agree(every):
        assert_same_bits([got[numbers]], [every[numbers]])
        assert np.isnan(got[~numbers].astype(np.float32)).all()
    pair.agree(wide)

    widened, host = np.empty(every.size, np.float32), HostTensor.of(every)
    c_runtime.call("tensor_to_float32", c.byref(host), c.c_void_p(widened.ctypes.data))
    assert_same_bits([widened[numbers]], [every[numbers].astype(np.float32)])
    assert np.isnan(widened[~numbers]).all()


def test_every_integer_crosses_the_boundary(any_device, export_pair, storage):
    graph, arrays = sl.Graph(any_device), [np.array([True, False, True])]
    for dtype in ("int8", "uint8", "int16", "int32", "int64"):
        limits = np.iinfo("int32" if dtype == "int64" else dtype)
        arrays.append(np.array([limits.min, limits.max, 1], dtype))
    inputs = [graph.input(x.dtype.name, 3, x.dtype) for x in arrays]
    program = graph.compile([*inputs, *map(graph.constant, arrays)], storage=storage)
    assert_same_bits(export_pair(program).agree(*arrays), arrays * 2)


def test_int64_on_a_device_without_it(narrow_device, narrow_c_device, export_pair):
    graph = sl.Graph(narrow_device)
    program = graph.compile(graph.input("x", 2, "int64") - 1)
    pair = export_pair(program, "vulkan-1.1", narrow_c_device)
    for value in (2**31, -(2**31) - 1):
        pair.both_refuse("UNSUPPORTED", f"{value} .* int32", np.array([0, value]))
    x = np.array([-5, 2**31 - 1])
    assert pair.agree(x)[0].tolist() == [-6, 2**31 - 2]
    with narrow_c_device.tensor(x) as tensor:
        assert pair.c(tensor)[0].tolist() == [-6, 2**31 - 2]


@pytest.mark.parametrize("bits", first_by_default([4, 8]))
def test_quantized_weights_stay_small(graph, export_pair, bits):
    random = np.random.default_rng(0)
    codes = random.integers(0, 256, (2048, 64 * bits), np.uint8).view("i1" if bits == 8 else "u1")
    scales = normal(2048, 1 if bits == 8 else 16, dtype=bfloat16)
    weight = graph.constant(codes), graph.constant(scales)
    index = graph.input("index", graph.symbol("n", 1, 2), "int64")
    rows = sl.ops.quantized_embedding(index, *weight, None, "float32")
    pair = export_pair(graph.compile(sl.ops.quantized_linear(rows, *weight, None, None)))
    assert pair.agree(np.array([2047]))[0].all()
    assert 0 < pair.path.stat().st_size - codes.nbytes - scales.nbytes < 150_000


@exhaustive
@pytest.mark.parametrize(
    "options", [{"force_fp16": True}, {"rounding": "boundary"}, {"fp32_precision": "bf16"}], ids=str
)
def test_the_options_of_precision(graph, export_pair, options):
    dtype = "bfloat16" if "rounding" in options else "float32"
    x = graph.input("x", (graph.symbol("n", 1, 4), 16), dtype)
    y = sl.ops.linear(x + 0.1, graph.constant(normal(1100, 16), dtype)).tanh() * 3
    assert export_pair(graph.compile(y, **options)).agree(normal(3, 16))[0].any()


# ---- Users' kernels ----

KERNELS = {
    "variants/own.yaml": """\
        blocks:
          template: blocks.glsl
        count:
          template: count.glsl
          launch: {inputs: {x: [n]}, outputs: {x: [n]}, threads: n}
        ends:
          template: ends.glsl
        tiled:
          template: count.glsl
          launch:
            inputs: {x: [n]}
            outputs: {x: [n]}
            when: 4 * n <= device.maxComputeSharedMemorySize
            threads: n
        scale:
          template: scale.glsl
          axes:
            path:
              few: {mark: 1, priority: 1, launch: {when: n < 10}}
              many: {mark: 2}
          launch:
            inputs: {x: [n]}
            outputs: {y: [n]}
            arguments: {alpha: 1.0}
            values: {width: 'next_power_of_two(min(n, 4))'}
            threads: n
        """,
    "shader_templates/blocks.glsl": """\
        #version 450
        layout(local_size_x = 4) in;
        struct Line { float slope; int shift; };
        layout(push_constant) uniform Arguments { uint n; Line line; bool negates; };
        layout(binding = 0) buffer Total { float total[]; };
        layout(binding = 1) uniform Mixing { mat2 turn; float terms[2]; Line inner; uint count; };
        layout(set = 1, binding = 0) uniform Given { vec4 given; };
        void main() {
            uint i = gl_GlobalInvocationID.x;
            if (i >= n) return;
            float x = line.slope * total[i] + line.shift + turn[1][0] + terms[1] + given.z;
            x += inner.slope * inner.shift + 1000 * count + 10000 * total.length();
            total[i] = negates ? -x : x;
        }
        """,
    "shader_templates/count.glsl": """\
        #version 450
        layout(local_size_x = 1) in;
        layout(push_constant) uniform Arguments { uint first_group; };
        layout(binding = 0) buffer X { int x[]; };
        void main() {
            uint i = first_group + gl_WorkGroupID.x;
            x[i] += int(i);
        }
        """,
    "shader_templates/ends.glsl": """\
        #version 450
        layout(local_size_x_id = 0) in;
        layout(push_constant) uniform Arguments { uint shift; };
        layout(binding = 0) buffer Table { float table[4]; };
        void main() {
            if (gl_LocalInvocationID.x == 0) table[0] = table[3] + gl_WorkGroupSize.x + shift;
        }
        """,
    "shader_templates/scale.glsl": """\
        #version 450
        layout(local_size_x_id = 0) in;
        layout(constant_id = 0) const uint width = 4;
        layout(push_constant) uniform Arguments { uint n; float alpha; };
        layout(binding = 0) readonly buffer X { float x[]; };
        layout(binding = 1) writeonly buffer Y { float y[]; };
        void main() {
            uint i = gl_GlobalInvocationID.x;
            if (i < n) y[i] = alpha * x[i] + 100 * {{ mark }} + 1000 * gl_WorkGroupSize.x;
        }
        """,
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return sl.load(write_project(tmp_path_factory.mktemp("kernels"), KERNELS))


@pytest.mark.parametrize("spelling", ["members", "mappings", "records"])
def test_a_dispatch_with_uniform_blocks_and_structs(graph, export_pair, library, spelling):
    total = graph.input("total", n := graph.symbol("n", max=9))
    line = {"slope": 2.0, "shift": -3}
    if spelling == "records":
        line = np.array((2.0, -3), [("slope", "f4"), ("shift", "i4")])
    mixing = {"turn": np.float32([[0, 0], [20, 0]]), "terms": [0, 300], "inner": line, "count": n}
    given = {"given": graph.constant(np.float32([0, 0, 0.5, 0]))}
    arguments = given | (mixing if spelling == "members" else {"Mixing": mixing})
    kernel = library.registry.lookup("blocks")
    graph.dispatch(kernel, (n + 3) // 4, total=total, n=n, line=line, negates=True, **arguments)
    pair = export_pair(graph.compile(total))
    for size in (9, 0, 1, 5):
        assert pair.agree(np.ones(size, np.float32))[0].tolist() == [-313.5 - 11000 * size] * size


def test_a_family_is_chosen_at_each_size_and_an_operator_branches(graph, export_pair, library):
    @sl.operator("c_runtime::branching")
    def branching(x):
        return library.scale(x, alpha=2.0 if x.shape[0] % 2 else 3.0)

    x = graph.input("x", graph.symbol("n", 1, 20))
    pair = export_pair(graph.compile(branching(x)))
    pair.c.call("prepare")
    got = [pair.agree(np.ones(size, np.float32))[0][-1] for size in (1, 2, 9, 10, 20)]
    assert got == [1102, 2103, 4102, 4203, 4203]


def test_a_grid_beyond_the_devices_is_split(graph, export_pair, library):
    x = graph.input("x", graph.symbol("n", 65535, 140_000), "int32")
    pair = export_pair(graph.compile(library.count(x)))
    for size in (65535, 65536, 140_000):
        assert_same_bits(pair.agree(np.zeros(size, np.int32)), [np.arange(size, dtype=np.int32)])


def test_a_tensor_that_is_shorter_than_its_block_is_refused(graph, export_pair, library):
    x = graph.input("x", graph.symbol("n", 1, 9, example=4))
    graph.dispatch(library.registry.lookup("ends"), 1, table=x, shift=0)
    pair = export_pair(graph.compile(x))
    pair.both_refuse("ARGUMENT", "takes 16 bytes or more, not 12", normal(3))
    assert pair.agree(np.arange(4, dtype=np.float32))[0][0] == 4


def test_a_workgroup_that_is_a_size_is_checked_at_each(graph, export_pair, library):
    x, n = graph.input("x", 4), graph.symbol("n", max=5000, example=2)
    graph.size_input("n", n)
    graph.dispatch(library.registry.lookup("ends"), 1, table=x, shift=0, local_size_x=n)
    pair = export_pair(graph.compile(x))
    for size in (0, 5000):
        pair.both_refuse("UNSUPPORTED", r"(?i:workgroup)", normal(4), size)
    assert pair.agree(np.ones(4, np.float32), 7)[0][0] == 8


def test_a_block_that_reads_the_shared_memory_limit_needs_it(graph, c_device, library, tmp_path):
    program = graph.compile(library.tiled(graph.input("x", 4, "int32")))
    (profile,) = read_profiles("vulkan-1.1")
    roomy = replace(profile, limits={**profile.limits, "maxComputeSharedMemorySize": 1 << 20})
    program.export(tmp_path / "program", roomy)
    with refused("UNSUPPORTED", "lacks maxComputeSharedMemorySize of 1048576"):
        c_device.load(tmp_path / "program")


def test_a_long_call_that_is_refused_near_its_end_runs_nothing(graph, export_pair, library):
    total, n = graph.state("total", 4), graph.symbol("n", max=9, example=5)
    graph.size_input("n", n)
    for shift in (*[1] * 70, n - 2):
        graph.dispatch(library.registry.lookup("ends"), 1, table=total, shift=shift)
    pair = export_pair(graph.compile(total))
    pair.both_refuse("ARGUMENT", "'shift'.* is -1.*outside the range", 1)
    assert not pair.states_agree()[0].any()
    assert pair.agree(5)[0][0] == 4


# ---- Faults ----


def test_a_fault_is_reported_and_the_program_stays_usable(graph, export_pair, c_device):
    index, divisor = graph.input("index", 2, "int32"), graph.input("divisor", 2, "int32")
    table = graph.constant(np.int32([10, 20, 30]))
    pair = export_pair(graph.compile(table.index_select(0, index) // divisor))
    good = np.int32([2, 0]), np.int32([3, -4])
    for _ in range(2):
        pair.both_refuse("FAULT", r"\b7\b.*\b3\b", np.int32([0, 7]), good[1])
        with refused("ARGUMENT", "its last run failed"):
            pair.c.output(0)
        assert pair.agree(*good)[0].tolist() == [10, -3]
        pair.both_refuse("FAULT", "zero", good[0], np.int32([1, 0]))
        c_device.runtime.call("device_wait", c_device)


# ---- Tensors on the device ----


def test_outputs_stay_on_the_device_and_feed_another_program(graph, export_pair, c_device, storage):
    x = graph.input("x", (n := graph.symbol("n", max=9), 3), "bfloat16")
    first = export_pair(graph.compile((x + 1, x, n), storage=storage))
    second = export_pair(graph.compile(x + 2))
    first.c.call("keep_output", 0, 1)
    kept = []
    for size in (9, 0, 2):
        with c_device.tensor(host := normal(size, 3, dtype=bfloat16), storage) as given:
            first.c.run(given)
        assert_same_bits([first.c.output(1)], [host])
        kept.append((first.c.tensor("device_output", 0), first.python.on_device(host)[0]))
    with refused("ARGUMENT", "left '0' on the device"):
        first.c.output(0)
    with refused("ARGUMENT", "left '1' on the host"):
        first.c.tensor("device_output", 1)
    with refused("ARGUMENT", "'2' is a number"):
        first.c.call("keep_output", 2, 1)
    for ours, theirs in kept:
        with ours:
            assert_same_bits(second.c(ours), [second.python(theirs)])
    first.c.call("keep_output", 0, 0)
    first.agree(host)


# ---- Wrong calls ----


@pytest.fixture
def adding(graph, export_pair):
    n = graph.symbol("n", 1, 4)
    return export_pair(graph.compile(graph.input("x", (n, 2)) + graph.input("y", (n, 2))))


def test_wrong_inputs_are_refused_and_never_replaced_by_earlier_ones(adding, c_device):
    x = normal(3, 2)
    with refused("ARGUMENT", "Input 1, 'y', is not set"):
        adding.c(x)
    for wrong, message in [
        (normal(3), "'y' takes 2 dimensions, not 1"),
        (normal(3, 3), "Dimension 1 of 'y' must be 2, and is 3"),
        (normal(5, 2), "Dimension 0 of 'y' is 5, but n has the bounds 1 to 4"),
        (normal(0, 2), "Dimension 0 of 'y' is 0, but n has the bounds 1 to 4"),
        (normal(2, 2), "Dimension 0 of 'y' must be n = 3, and is 2"),
        (x.astype(np.int32), "'y' takes float32, not int32"),
    ]:
        with c_device.tensor(wrong) as tensor:
            for given in (wrong, tensor):
                adding.agree(x, x)
                with refused("ARGUMENT", message):
                    adding.c(x, given)
                with refused("ARGUMENT", "'y'"):
                    adding.c.call("run")


def test_an_input_is_copied_and_stays_set(adding):
    x, y, shape = normal(3, 2), normal(3, 2, seed=1), (c.c_int64 * 2)(3, 2)
    adding.c.call("set_input", 1, c.c_void_p(y.ctypes.data), shape, 2)
    expected, y[:] = [x + y], 0
    assert_same_bits(adding.c(x) + adding.c(x), expected * 2)


def test_wrong_indices_and_nulls_are_refused(adding, c_runtime):
    x = normal(1, 2)
    data, shape = c.c_void_p(x.ctypes.data), (c.c_int64 * 9)(1, 2)
    host, info, made = c.byref(HostTensor.of(x)), c.byref(PortInfo()), c.byref(c.c_void_p())
    calls = [
        *[("set_input", index, data, shape, 2) for index in (-1, 2)],
        *[("set_input", 0, data, shape, rank) for rank in (-1, 9)],
        ("set_input", 0, None, shape, 2),
        ("set_input", 0, data, None, 2),
        ("set_tensor", 0, None),
        ("set_tensor", 0, c.byref(HostTensor(data, 99, 2))),
        ("set_tensor", 0, c.byref(HostTensor(data, -1, 2))),
        ("set_device_tensor", 0, None),
        ("describe", 3, 0, info),
        ("describe", INPUT, 2, info),
        ("describe", INPUT, 0, None),
        ("keep_output", 1, 1),
        *[("output", index, host) for index in (-1, 1)],
        ("output", 0, None),
        ("device_output", 1, made),
        ("device_output", 0, None),
        ("state", 0, made),
        ("state", 0, None),
    ]
    for name, *arguments in calls:
        adding.agree(x, x)
        for program in (adding.c, None):
            with refused("ARGUMENT", r"\w"):
                c_runtime.call(f"program_{name}", program, *arguments)
    for name in ("run", "reset", "prepare"):
        with refused("ARGUMENT", f"sl_program_{name} needs program"):
            c_runtime.call(f"program_{name}", None)
    assert c_runtime.lib.sl_program_count(None, INPUT) == 0
    assert c_runtime.lib.sl_program_profile(None) == b""


def test_another_devices_tensor_is_refused(adding, narrow_c_device):
    with narrow_c_device.tensor(normal(1, 2)) as tensor, refused("ARGUMENT", "another device"):
        adding.c(tensor, tensor)


@exhaustive
def test_attention_by_position_from_one_query_to_many(device, graph, export_pair):
    """A head of one matrix takes NV_cooperative_matrix2 wherever the device has it."""
    size = device.capabilities.matrix_shape(float16)[2] or 8
    n = graph.symbol("n", min=1, max=40)
    query, positions = graph.input("q", (2, n, size), "float16"), graph.input("p", (n,), "int32")
    cache = graph.constant(normal(2, 50, size), "float16")
    mask = sl.ops.arange(50) <= positions[:, None]
    pair = export_pair(
        graph.compile(sl.ops.scaled_dot_product_attention(query, cache, cache, mask))
    )
    for count in (1, 40, 5):
        queries = normal(2, count, size).astype(np.float16)
        assert pair.agree(queries, np.arange(7, 7 + count, dtype=np.int32))[0].any()


def test_generated_kernels_and_an_expression(graph, export_pair):
    n, cache = graph.symbol("n", max=6), graph.state("cache", (8, 8))
    x, positions = graph.input("x", (n, 16)), graph.input("positions", n, "int64")
    normed = sl.ops.rms_norm(x, (16,), graph.constant(normal(16)))
    kept, stored = sl.ops.linear(normed, graph.constant(normal(16, 16))).split(8, -1)
    graph.assign(cache, cache.index_copy(0, positions, stored))
    weight = graph.constant(normal(5, 8))
    y = sl.ops.linear(kept.relu(), weight, expression="x // a comment\n + float(10 * row + column)")
    pair = export_pair(graph.compile([y, cache * 2 + 1]))
    for size in (1, 0, 6):
        pair.agree(normal(size, 16), np.arange(size))
