"""Generated kernels: when they are compiled, what files carry, and what runs with no compiler."""

import os
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl
from fusion_checks import Recording, launches
from shaderloom import ops, standard
from shaderloom.core.dtypes import float32
from shaderloom.core.instructions import parse
from shaderloom.graph import embedded
from shaderloom.ops.families.rows import ROW_FAMILIES, rows_of
from shaderloom.ops.fusion.parts import GATE, Part
from shaderloom.ops.fusion.terms import CAST, OWN, Term
from shaderloom.ops.planning.plan import Plan
from shaderloom.testing.validation import open_device

STORED = Path(__file__).with_name("expression.safetensors")
X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 9
WEIGHT = np.arange(20, dtype=np.float32).reshape(5, 4) % 3
EXPRESSION = "sl_abs(x) + float(100 * row + column)"
EXPECTED = abs(X @ WEIGHT.T + 1) + 100 * np.arange(6).reshape(2, 3, 1) + np.arange(5)


@pytest.fixture
def no_compiler(monkeypatch):
    @contextmanager
    def hidden():
        sl.Registry.standard()
        with monkeypatch.context() as patch:
            patch.setenv("SHADERLOOM_COMPILER", "absent")
            yield

    return hidden


def with_expression(device, dtype="float32"):
    """STORED is this, saved with kernels=False."""
    with sl.Graph(device) as graph:
        x, weight = graph.input("x", X.shape, dtype), graph.constant(WEIGHT, dtype)
        return graph.compile(ops.linear(x, weight, add=1, expression=EXPRESSION))


def block(rec):
    x = rec.input((rec.graph.symbol("n", 0, 8), 16))
    gate, up = (ops.linear(x, rec.weight((8, 16))) for _ in range(2))
    return (ops.linear(gate.silu() * up, rec.weight((16, 8))) + x).amax(-1).abs() * 2


def test_with_no_compiler_a_graph_runs_less_fused(device, no_compiler):
    rec = Recording(device)
    y = block(rec)
    assert launches(rec.compare(y, 1e-5, sizes=[3])) == 4
    with no_compiler():
        assert launches(rec.compare(y, 1e-5, sizes=[3])) == 8


def test_with_no_compiler_an_epilogue_still_rounds_once(device, no_compiler):
    x = device.tensor(np.full((1, 4), 300, np.float16))
    with no_compiler():
        assert ops.linear(x, x, activation="relu", mul=2**-6, add=x[:, :1]).item() == 5924
        with pytest.raises(sl.BuildError, match=r"expression= must be compiled.*'absent'"):
            ops.linear(x, x, expression="x / 7.0")


def test_with_no_compiler_a_result_that_float32_would_make_too_large_still_runs(no_compiler):
    with open_device(limits={"maxStorageBufferRange": 4096}) as device, no_compiler():
        x = device.tensor(np.ones((40, 4), np.float16))
        assert (ops.linear(x, x, activation="neg").numpy() == -4).all()


def test_with_a_read_only_cache_a_graph_runs_less_fused(device, monkeypatch, tmp_path):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    def compiled():
        rec = Recording(device)
        return rec.compare(rec.input(3).abs() * 2)

    assert launches(compiled()) == 1
    # The same cache and compiler, as a new process finds them.
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}{os.pathsep}{tmp_path}")
    monkeypatch.setattr("shaderloom.build.cache._store", refuse)
    assert launches(compiled()) == 2


def test_a_saved_program_is_as_fused_with_no_compiler(device, narrow_device, no_compiler, tmp_path):
    rec = Recording(device)
    program = rec.graph.compile(block(rec))
    program.save(tmp_path / "block")
    with no_compiler():
        same, weaker = (sl.Program.load(tmp_path / "block", x) for x in (device, narrow_device))
        for n in (1, 8):
            np.testing.assert_array_equal(rec.call(same, n), rec.call(program, n))
            np.testing.assert_allclose(rec.call(weaker, n), rec.call(program, n), 1e-4, 1e-4)
        assert launches(same) == 4


def test_a_saved_expression_needs_no_compiler(device, any_device, no_compiler, tmp_path):
    with_expression(device, "float16").save(tmp_path / "expression")
    with no_compiler():
        program = sl.Program.load(tmp_path / "expression", any_device)
        np.testing.assert_array_equal(program(X.astype(np.float16)), EXPECTED)


def test_an_expression_that_another_release_saved_needs_no_compiler(
    device, no_compiler, monkeypatch
):
    monkeypatch.setattr(embedded, "release_digest", lambda: "later")
    with no_compiler():
        np.testing.assert_array_equal(sl.Program.load(STORED, device)(X), EXPECTED)


def test_a_program_compiles_all_of_its_kernels_at_once_and_none_for_a_size(device, monkeypatch):
    batches, generate = [], standard.generate
    rec = Recording(device)
    x = rec.input((rec.graph.symbol("n", 0, 8), 5))
    outputs = [x.exp2().atan().log10(), x.ceil().tan().T.expm1()]
    standard.why_not_generated(sl.Registry.standard().first("generate"))
    monkeypatch.setattr(standard, "generate", lambda x: batches.append(len(x)) or generate(x))
    rec.compare(outputs, sizes=range(9))
    assert batches == [2]


def test_other_scalars_and_sizes_take_the_same_pipeline(device):
    def pipelines(size, scalar):
        with sl.Graph(device) as graph:
            return graph.compile(graph.input("x", size) * scalar + 3)._replays.pipelines

    assert pipelines(7, 0.3) == pipelines(1001, -2.5)


def test_a_scalar_may_have_the_bits_that_name_a_push_constant(device):
    rec, marker = Recording(device), -0x5A5B00
    x = rec.input(3, "int32", [1, 2, 3])
    assert rec.call(rec.compare((x + marker) * 2 - (marker + 1))).tolist() == [
        marker + 1,
        marker + 3,
        marker + 5,
    ]


def call_depth(code):
    function, call = 54, 57
    calls, callees = {}, []
    for op, words in parse(code)[1]:
        callees = calls.setdefault(words[1], []) if op == function else callees
        callees += words[2:3] * (op == call)

    @cache
    def depth(number):
        return 1 + max(map(depth, calls[number]), default=0)

    return max(map(depth, calls))


@pytest.mark.parametrize("rows", [1, 64])
def test_no_row_nests_calls_so_deep_that_nvidia_moves_a_gemms_sums_to_memory(device, rows):
    plan = Plan(device.capabilities, device.registry)
    x, weight = plan.empty((rows, 64), "float16"), plan.empty((64, 64), "float16")
    term = Term(CAST, (OWN,), x.dtype, float32)
    for family in ROW_FAMILIES:
        for name, row in rows_of(device.registry, family).items():
            own = row.parameters
            if own["float"] and own["chains"] and not own["result_dtype"]:
                operands = (term,) * len(own["operands"]) + (0.5,) * len(own["scalars"])
                term = Term(f"{family}_{name}", operands, x.dtype)
    part = Part(64, term, (rows, 32), GATE).allocated(x)
    ops.linear(x, weight, _fused={"parts": [part]})
    (dispatch,) = plan.dispatches
    assert call_depth(dispatch.kernel.spirv()) <= 13
