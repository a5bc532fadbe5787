"""Random numbers: their distributions, and what repeats them. Every test is seeded."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import shaderloom as sl
from distributions import assert_counts, assert_follows, assert_uncorrelated
from fusion_checks import first_by_default
from kernel_projects import write_project
from opinfo_samples import dtypes_of, parts, samples
from shaderloom.testing.standard.random import philox
from torch_peer import describe, disagreement, our_answer

INFOS = {x.name: x for x in op_db if x.name in ("bernoulli", "multinomial", "randint", "randn")}
KNOWN_ANSWERS = [
    # Random123's, for Philox4x32-10: the counter, the key, and the result.
    ("00000000 " * 4, "00000000 " * 2, "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ("ffffffff " * 4, "ffffffff " * 2, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    (
        "243f6a88 85a308d3 13198a2e 03707344",
        "a4093822 299f31d0",
        "d16cfe09 94fdcceb 5001e420 24126ea1",
    ),
]
PHILOX = {
    "variants/philox.yaml": """\
        philox:
          template: philox.glsl
          launch: {inputs: {counter: [4], key: [2]}, outputs: {out: [4]}, threads: 1}
    """,
    "shader_templates/philox.glsl": """\
        {% import "lib/sl.glsl" as sl %}
        {{ sl.header() }}
        #include "lib/random.glsl"
        layout(local_size_x = 1) in;
        {{ sl.input("counter", "uint32") }}
        {{ sl.input("key", "uint32") }}
        {{ sl.output("out", "uint32") }}
        void main() { out_store4(0, sl_philox(counter_load4(0), uvec2(key_load(0), key_load(1)))); }
    """,
}


@pytest.fixture(autouse=True)
def seeded(device):
    device.manual_seed(0)


def test_philox_gives_the_known_answers(device, tmp_path):
    library = sl.load(write_project(tmp_path, PHILOX))
    for row in KNOWN_ANSWERS:
        counter, key, answer = (np.uint32([int(x, 16) for x in each.split()]) for each in row)
        assert library.philox(device.tensor(counter), device.tensor(key)).tolist() == list(answer)
        assert list(philox(counter, int(key[1]) << 32 | int(key[0]))) == list(answer)


def our_function(name, device, storage):
    op = getattr(sl.ops, name)
    placing = {"device": device, "storage": storage} if op.makes_tensors else {}
    return lambda *args, **named: op(*args, **named | placing)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", INFOS)
def test_opinfo_samples_have_torch_s_shapes_and_dtypes(device, storage, name):
    def same_type(actual, expected, *_):
        assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)

    ours, info = our_function(name, device, storage), INFOS[name]
    for dtype in dtypes_of(info):
        for args, kwargs in samples(info, dtype):
            if kwargs.get("dtype") is not torch.float64:
                problem = disagreement(ours, info.op, args, kwargs, device, storage, same_type)
                assert not problem, f"{describe(args, kwargs)}: {problem}"


@pytest.mark.parametrize("name", ["bernoulli", "multinomial"])
def test_opinfo_errors_are_refused(device, name):
    for args, kwargs in (parts(case.sample_input) for case in INFOS[name].error_inputs("cpu")):
        answer = our_answer(getattr(sl.ops, name), args, kwargs, device, "buffer")
        assert isinstance(answer, sl.Error), describe(args, kwargs)


# ---- Distributions ----


def test_rand_and_randn(device):
    uniform, normal = (op(3, 33335, device=device).numpy() for op in (sl.ops.rand, sl.ops.randn))
    assert_follows(uniform, torch.distributions.Uniform(0, 1).cdf)
    assert_follows(normal, torch.distributions.Normal(0, 1).cdf)
    for x, lag in itertools.product((uniform.ravel(), abs(normal).ravel()), (1, 2, 4)):
        assert_uncorrelated(x[lag:], x[:-lag])
    assert_uncorrelated(uniform, abs(normal))


@pytest.mark.parametrize(("dtype", "steps"), [("float16", 2048), ("bfloat16", 256)])
def test_16_bit_rand_is_uniform_and_below_1(any_device, dtype, steps):
    any_device.manual_seed(0)
    x = sl.ops.rand(100_000, dtype=dtype, device=any_device).numpy().astype(np.float32)
    assert_counts(x * steps, np.ones(steps))


@pytest.mark.parametrize("options", [{"rounding": "boundary"}, {"force_fp16": True}], ids=str)
def test_no_option_rounds_rand_to_1(device, options):
    with sl.Graph(device) as graph:
        dtype = "float16" if "rounding" in options else "float32"
        program = graph.compile(sl.ops.rand(100_000, dtype=dtype), **options)
    assert 0.999 < program().max() < 1


def test_randint(device, narrow_device):
    assert_counts(sl.ops.randint(-3, 8, (20_000,), device=device).numpy() + 3, np.ones(11))
    if device.capabilities.physical_dtype(sl.ops.arange(1, device=device).dtype) == "int64":
        wide = sl.ops.randint(3 << 61, (20_000,), device=device).numpy()
        assert_counts(wide >> 61, np.ones(3))
        assert_counts(wide % 5, np.ones(5))
    with pytest.raises(sl.UnsupportedError, match="shaderInt64"):
        sl.ops.randint(1 << 40, (1,), device=narrow_device)


def test_each_permutation_is_as_likely(device):
    orders = list(itertools.permutations(range(3)))
    drawn = [sl.ops.randperm(3, device=device) for _ in range(300)]
    assert_counts([orders.index(tuple(each.tolist())) for each in drawn], np.ones(6))


@pytest.mark.parametrize("n", [0, 1, 5000, pytest.param(70_000, marks=pytest.mark.exhaustive)])
def test_randperm_is_a_permutation(device, n):
    order = sl.ops.randperm(n, device=device).numpy()
    assert order.dtype == np.int64
    assert sorted(order) == list(range(n))
    if n > 1:
        assert_uncorrelated(order, np.arange(n))
        assert_uncorrelated(order[1:], order[:-1])


def test_bernoulli(device):
    hits = device.tensor([0.0, 0.3, 1.0]).expand(20_000, 3).bernoulli().numpy()
    for column, p in zip(hits.T, (0.0, 0.3, 1.0), strict=True):
        assert_counts(column, [1 - p, p])


def test_multinomial_with_replacement(any_device):
    any_device.manual_seed(0)
    weights = np.float32([[0, 1, 0, 2, 7, 0], [3e38, 3e38, 0, 1e38, 0, 1], [0, 0, 0, 0, 0, 1e-37]])
    picks = any_device.tensor(weights).multinomial(10_000, True).numpy()
    for row, own in zip(picks, weights, strict=True):
        assert_counts(row, own)


def test_multinomial_without_replacement(device):
    p = np.array([0.1, 0.0, 0.6, 0.3])
    rows = device.tensor(np.float32(p)).expand(5000, 4)
    first, second = rows.multinomial(2).numpy().T
    assert_counts(4 * first + second, (np.outer(p / (1 - p), p) * (1 - np.eye(4))).ravel())
    assert_counts(rows.multinomial(1).numpy(), p)
    assert device.tensor([0.0, 1e-37, 3e38]).multinomial(3).tolist() == [2, 1, 0]


@pytest.mark.parametrize("replacement", [False, True])
@pytest.mark.parametrize(
    ("row", "message"),
    [([1, x], "weight 3 .* negative, infinite or NaN") for x in (-1, math.nan, math.inf)]
    + [([0, -0.0], "row 1 .* all 0")],
)
def test_bad_weights_are_reported(device, replacement, row, message):
    picks = device.tensor(np.float32([[1, 2], row])).multinomial(2, replacement)
    with pytest.raises(sl.ArgumentError, match=message):
        picks.numpy()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sl.ops.rand(2, dtype="int32"), "floats"),
        (lambda: sl.ops.randint(3, 3, (2,)), "no integer from 3"),
        (lambda: sl.ops.randint(3, 9), "a list as the size"),
        (lambda: sl.ops.randint(low=3, size=(2,)), r"\(high, size\)"),
        (lambda: sl.ops.randint(0.5, 3, (2,)), "must be integers"),
        (lambda: sl.ops.randint(300, (2,), dtype="uint8"), "wider dtype"),
        (lambda: sl.ops.randperm(3000, dtype="float16"), "wider dtype"),
        (lambda: sl.ops.randperm(-1), "negative"),
        (lambda: sl.ops.full((2,), 1.5).bernoulli().numpy(), "between 0 and 1"),
        (lambda: sl.ops.ones(2).device.manual_seed(0.5), "A seed is an integer"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(sl.ArgumentError, match=message):
        call()


# ---- Seeds ----


@sl.operator("tests::two_noises")
def two_noises(x):
    return x + sl.ops.rand(x.shape), x + sl.ops.rand(x.shape)


def draws(x):
    drawn = sl.ops.rand(5, device=x.device), *two_noises(x), sl.ops.randperm(20, device=x.device)
    return *drawn, (x + 1).multinomial(9, True)


def listed(tensors):
    return [each.tolist() for each in tensors]


def test_calls_differ_and_a_seed_repeats_them_on_any_device(device, narrow_device):
    def sequence(on, seed):
        on.manual_seed(seed)
        return [each for _ in range(2) for each in listed(draws(sl.ops.zeros(5, device=on)))]

    first = sequence(device, 7)
    assert len(set(map(tuple, first + sequence(device, 7 + (1 << 32))))) == 20
    assert first == sequence(device, 7) == sequence(narrow_device, 7)


@pytest.mark.parametrize("storage", first_by_default(["buffer", "texture"]))
def test_a_program_draws_what_eager_calls_do(device, storage, tmp_path):
    with sl.Graph(device) as graph:
        program = graph.compile(draws(graph.input("x", 5)), storage=storage)
    zeros = np.zeros(5, np.float32)
    own = [listed(program(zeros)) for _ in range(2)]
    assert own[0] != own[1]
    program.save(tmp_path / "random")
    program.reset()
    for each in (program, sl.Program.load(tmp_path / "random", device)):
        assert [listed(each(zeros)) for _ in range(2)] == own
        each.manual_seed(-3)
        device.manual_seed(-3)
        for _ in range(2):
            assert listed(each(zeros)) == listed(draws(device.tensor(zeros)))


def test_programs_take_their_seeds_from_the_device(device):
    def first_draw():
        with sl.Graph(device) as graph:
            return graph.compile(graph.constant(np.ones(50, np.float32)).multinomial(9))().tolist()

    first = first_draw()
    assert first != first_draw()
    device.manual_seed(0)
    assert first == first_draw()


def test_dynamic_sizes(device):
    with sl.Graph(device) as graph:
        n = graph.size_input("n", graph.symbol("n", 0, 300))
        program = graph.compile(
            (sl.ops.randn(n, 3), sl.ops.randperm(n), sl.ops.randint(n + 1, [99]))
        )
    for size in (0, 1, 7, 300):
        normal, order, integers = program(size)
        assert (normal.shape, len(np.unique(normal))) == ((size, 3), 3 * size)
        assert sorted(order) == list(range(size))
        assert size // 2 <= integers.max() <= size


def test_an_operator_that_stays_one_node_cannot_draw(device):
    @sl.operator("tests::noise_if_long")
    def noise_if_long(x):
        return x + sl.ops.rand(x.shape) if x.shape[0] > 2 else x

    with sl.Graph(device) as graph, pytest.raises(sl.UnsupportedError, match="pass them in"):
        noise_if_long(graph.input("x", graph.symbol("n", 1, 9)))
