"""`shaderloom.torch.lower`: users' kernels as torch operators."""

import io
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.export import Dim
from torch.library import custom_op
from torch.nn import functional

import shaderloom as sl
import shaderloom.torch
from shaderloom.torch import lower
from torch_models import compile_function, export_function

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

VARIANTS = """
scale_shift:
  template: scale_shift.glsl
  launch:
    inputs: {x: [..., columns], bias: [columns]}
    outputs: {y: [..., columns]}
    arguments: {alpha: 1.0}
    threads: y.size
accumulate:
  template: accumulate.glsl
  launch:
    inputs: {total: [...], x: [...]}
    outputs: {total: [...]}
    threads: x.size
binary:
  extends: standard
  axes:
    op:
      swiglu: {float: sl_silu(a) * b}
    dtype: [float32]
"""
SCALE_SHIFT = """#version 450
layout(local_size_x = 64) in;
layout(push_constant) uniform Arguments { float alpha; uint x_size; uint columns; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer Bias { float bias[]; };
layout(binding = 2) writeonly buffer Y { float y[]; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < x_size) y[i] = alpha * x[i] + bias[i % columns];
}
"""
ACCUMULATE = """#version 450
layout(local_size_x = 64) in;
layout(push_constant) uniform Arguments { uint x_size; };
layout(binding = 0) buffer Total { float total[]; };
layout(binding = 1) readonly buffer X { float x[]; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < x_size) total[i] += x[i];
}
"""


@pytest.fixture(scope="module")
def lib(tmp_path_factory):
    project = tmp_path_factory.mktemp("kernels")
    for name, text in {
        "variants/kernels.yaml": VARIANTS,
        "shader_templates/scale_shift.glsl": SCALE_SHIFT,
        "shader_templates/accumulate.glsl": ACCUMULATE,
    }.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    return sl.load(project)


@pytest.fixture(autouse=True)
def nothing_served(monkeypatch):
    monkeypatch.setattr("shaderloom.torch.served._SERVED", {})
    torch.compiler.reset()


def defined(function):
    """A functional operator whose body also describes its results."""
    op = custom_op(f"served::{function.__name__}", function, mutates_args=())
    op.register_fake(function)
    return op


@defined
def scale_shift(input: Tensor, bias: Tensor, *, alpha: float = 2.0) -> Tensor:
    return alpha * input + bias


@defined
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


@defined
def added(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@defined
def halves(x: Tensor, count: int, shift: Tensor | None = None) -> tuple[Tensor, list[Tensor]]:
    return x[:count] + (0 if shift is None else shift), [x * 2, x * 3]


@custom_op("served::accumulate", mutates_args=["total"])
def accumulate(total: Tensor, x: Tensor) -> None:
    total += x


# Older versions of torch cannot call an operator whose mutated argument is left at a default.
@custom_op("served::accumulate_all", mutates_args=["totals", "extra"])
def accumulate_all(totals: list[Tensor], x: Tensor, extra: Tensor | None) -> Tensor:
    for total in totals:
        total += x
    return x * 2


accumulate_all.register_fake(lambda totals, x, extra: x * 2)


@pytest.fixture(params=["export", "reloaded", "decomposed", "backend"])
def check(request, device):
    """Holds a function of an [n, 4] tensor to eager: its results, and its writes to that."""

    def run(function):
        if request.param == "backend":
            options = {"device": device}
            program = torch.compile(function, backend="shaderloom", dynamic=True, options=options)
        else:
            exported = export_function(function, torch.ones(6, 4), sizes=[{0: Dim.AUTO}])
            if request.param == "reloaded":
                torch.export.save(exported, file := io.BytesIO())
                file.seek(0)
                exported = torch.export.load(file)
            elif request.param == "decomposed":
                exported = exported.run_decompositions()
            program = shaderloom.torch.compile(exported, device)
        for rows in (6, 40):
            theirs = torch.randn(rows, 4)
            ours = theirs.clone()
            torch.testing.assert_close((program(ours), ours), (function(theirs), theirs))

    return run


def test_a_family_a_row_and_an_operator(lib, check):
    lower("served::scale_shift", lib.scale_shift)
    lower(swiglu, lib.swiglu)
    lower(torch.ops.served.added, sl.operator("served::sum")(lambda b, a: lib.scale_shift(a, b[0])))

    def function(x):
        y = scale_shift(x, x[0]) + scale_shift(x[:, 1:], bias=x[1, :3], alpha=0.5).sum()
        return swiglu(y, x), added(x, x[2].expand_as(x))

    check(function)


def test_sizes_optional_tensors_and_several_results(check):
    @lower(torch.ops.served.halves.default)
    def _(x, shift, count):
        return x[:count] if shift is None else x[:count] + shift, (x * 2, x * 3)

    check(lambda x: (halves(x, x.shape[0] // 2), halves(x, 2, x[0])[0]))


def test_an_in_place_kernel_leaves_a_functional_operators_input(lib, check):
    lower(added, lib.accumulate)

    def function(x):
        y = x * 2
        return added(y.clone(), x), added(y[1:3], x[:2]), added(x, x), y + 1

    check(function)


@pytest.mark.parametrize("second_form", [True, False])
def test_operators_that_mutate(lib, check, second_form):
    lower(accumulate, lib.accumulate)

    @lower(accumulate_all)
    def _(totals, x):
        for total in totals:
            lib.accumulate(total, x)
        return x * 2

    def function(x):
        y = x * 2
        before, row = y.clone(), y[1]
        accumulate(y, x)
        accumulate(y[1:3], x[:2])
        accumulate(y[:, 2], x[:, 0])
        doubled = accumulate_all([y[0], y[3]], x[1], None)
        accumulate(x, y)
        return before, row + 1, y, doubled

    settings = {"enable_auto_functionalized_v2": second_form}
    with torch._inductor.config.patch(settings):
        check(function)


def test_written_views_may_interleave_but_not_overlap(lib, device):
    lower(accumulate_all, lambda totals, x: ([lib.accumulate(t, x) for t in totals], x * 2)[1])

    def writing(columns):
        def function(x):
            y = x * 2
            accumulate_all([y[:, n] for n in columns], x[:, 0], None)
            return y

        return function

    x, sizes = torch.randn(6, 4), [{0: Dim.AUTO}]
    program = compile_function(writing([0, 2]), device, x, sizes=sizes)
    torch.testing.assert_close(program(x), writing([0, 2])(x))
    with pytest.raises(sl.UnsupportedError, match=r"served::accumulate_all.*overlap"):
        compile_function(writing([2, 2]), device, x, sizes=sizes)


def test_an_operator_may_branch_on_a_size(lib, check):
    @defined
    def stepped(x: Tensor) -> Tensor:
        return x * (2 if len(x) > 10 else 3) + x[0]

    stepped.register_fake(lambda x: torch.empty_like(x))

    @lower(stepped)
    @sl.operator("served::stepped")
    def _(x):
        return lib.scale_shift(x, x[0], 2.0 if x.shape[0] > 10 else 3.0)

    check(stepped)


@pytest.mark.parametrize("backend", [False, True])
def test_aten_operators_are_overridden(device, backend):
    lower("aten::gelu", lambda x: x + 1)
    lower("aten::linear", lambda x, weight: x + weight)
    lower("aten::mul.Tensor", lambda a, b: a - b)

    def function(x):
        return functional.gelu(x), functional.linear(x, x), x * 3

    x, options = torch.randn(4, 4), {"device": device}
    compiled = torch.compile(function, backend="shaderloom", options=options)
    program = compiled if backend else compile_function(function, device, x)
    torch.testing.assert_close(program(x), (x + 1, x + x, x - 3))
    torch.testing.assert_close(functional.linear(x, x), x @ x.T)
    with pytest.raises(sl.ArgumentError, match="no parameter for 'approximate'"):
        compile_function(lambda x: functional.gelu(x, approximate="tanh"), device, x)


def test_an_operator_may_be_defined_later(device):
    lower("served::later.default", lambda x: x * 3)

    @defined
    def later(x: Tensor) -> Tensor:
        return x * 3

    assert compile_function(later, device, torch.ones(2))(torch.ones(2)).tolist() == [3, 3]


def test_a_saved_program_needs_neither_torch_nor_the_library(lib, device, tmp_path):
    lower(
        scale_shift,
        sl.operator("served::twice")(lambda x, bias, alpha: lib.scale_shift(x, bias, alpha)),
    )
    lower(swiglu, lib.swiglu)
    lower(added, lib.accumulate)

    def function(x):
        return added(swiglu(scale_shift(x, x[0]), x), x)

    program = compile_function(function, device, torch.ones(6, 4), sizes=[{0: Dim("n", min=1)}])
    program.save(tmp_path / "program")
    np.save(tmp_path / "x.npy", x := torch.randn(9, 4))
    script = (
        "import sys, numpy as np, shaderloom as sl\n"
        "np.save('y.npy', sl.Program.load('program', sl.Device())(np.load('x.npy')))\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / "y.npy")), function(x))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a: a, "has no parameter for 'b'"),
        (lambda a, b, c: a, "parameter 'c' gets none of"),
        (lambda a, b: (a, b), "gives 2 results where torch has 1"),
        (lambda a, b: None, "gives 0 results"),
        (lambda a, b: 1.5, "result is a float"),
        (lambda a, b: a[1:], r"where torch has \(n, 4\)"),
        (lambda a, b: a.to("float16"), "result is float16 where torch has float32"),
    ],
)
def test_a_mismatch_names_both_operators(device, function, message):
    lower(added, function)
    x, sizes = torch.ones(6, 4), [{0: Dim("n", max=9)}]
    with pytest.raises(sl.ArgumentError, match=f"served::added is served by <lambda>.*{message}"):
        compile_function(lambda x: added(x, x), device, x, sizes=sizes, fallback=True)


def test_a_mutating_operator_needs_a_write(device):
    lower(accumulate, lambda total, x: total + x)
    with pytest.raises(sl.ArgumentError, match="does not write 'total' in place"):
        compile_function(lambda x: (accumulate(x, x * 2), x + 1)[1], device, torch.ones(2))


@pytest.mark.parametrize(
    "function", [lambda a, b: (a + b)[:6], lambda a, b: a + b if a.shape[0] <= 6 else a]
)
def test_sizes_at_which_a_function_would_differ_are_refused(device, function):
    lower(added, function)
    sizes = [{0: Dim("n", max=9)}]
    program = compile_function(lambda x: added(x, x), device, torch.ones(6), sizes=sizes)
    assert program(torch.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(sl.ArgumentError, match="got n = 7"):
        program(torch.ones(7))


def test_a_call_that_the_kernel_refuses_falls_back_only_if_asked(lib, device):
    lower(added, lib.accumulate)
    x, y = torch.ones(2, 3), torch.ones(3)
    with pytest.raises(sl.UnsupportedError, match="served::added is served by accumulate, which"):
        compile_function(added, device, x, y)
    program = compile_function(added, device, x, y, fallback=True)
    assert (program(x, y).sum(), program.fallbacks) == (12, ["served.added.default"])


@pytest.mark.parametrize(
    "function", [lambda x: added(x, x), lambda x: (accumulate(x, x * 2), x)[1]]
)
def test_an_unserved_operator_points_to_lower(device, function):
    compiled = torch.compile(function, backend="shaderloom", options={"device": device})
    for run in (compiled, lambda x: compile_function(function, device, x)):
        with pytest.raises(sl.UnsupportedError, match=r"served\.a.*shaderloom\.torch\.lower"):
            run(torch.ones(2))


def test_bad_names(device):
    for op, message in [
        ("added", "a name like 'mylib::op'"),
        (torch.relu, "takes a torch operator"),
        ("aten::gleu", "is no operator"),
        ("aten::relu_", "lower its functional form"),
    ]:
        with pytest.raises(sl.ArgumentError, match=message):
            lower(op, sl.ops.relu)
    with pytest.raises(sl.ArgumentError, match="function of tensors, not 'relu'"):
        lower(added, "relu")
    lower("served::aded", sl.ops.add)
    with pytest.raises(sl.UnsupportedError, match=r"torch\.lower.*'served::aded'"):
        compile_function(added, device, torch.ones(2), torch.ones(2))
