"""Arithmetic on dynamic sizes, the guards on them, and their names."""

import io
import math
from dataclasses import dataclass

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.functional import interpolate
from torch.utils import _pytree as pytree

import shaderloom as sl
import shaderloom.torch
from torch_models import compile_function, export_function

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

AUTO = {0: Dim.AUTO}


def reloaded(exported):
    torch.export.save(exported, file := io.BytesIO())
    file.seek(0)
    return torch.export.load(file)


ROUTES = {
    "plain": lambda exported: exported,
    "reloaded": reloaded,
    "decomposed": lambda exported: exported.run_decompositions(),
}


@pytest.fixture
def saved(device, tmp_path):
    """Saves and loads a program, and calls that with torch's tensors."""

    def load(program):
        program.save(tmp_path / "program", kernels=False)
        loaded = sl.Program.load(tmp_path / "program", device)
        return lambda *args: pytree.tree_map(torch.from_numpy, loaded(*args))

    return load


@pytest.mark.parametrize(("mode", "scale"), [("nearest", 0.7), ("nearest", 2.3), ("linear", 0.7)])
def test_interpolate_has_eager_lengths_and_values(device, saved, mode, scale):
    def function(x):
        return interpolate(x, scale_factor=scale, mode=mode)

    program = compile_function(function, device, torch.ones(1, 2, 12), sizes=[{2: Dim.AUTO}])
    for run in (program, saved(program)):
        for length in (10, 20, 33, 90, 100):
            x = torch.randn(1, 2, length)
            torch.testing.assert_close(run(x), function(x), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "count",
    [
        lambda n: torch.sym_int(n * 0.7 * 10),
        lambda n: math.ceil(n * 1.1),
        lambda n: math.floor(n / 0.1 - 0.5),
        lambda n: round(n / 2) + 1,
        lambda n: math.ceil(n**0.5),
    ],
)
def test_real_arithmetic_rounds_as_python_does(device, count):
    def function(x):
        return x.new_ones(count(x.shape[0]))

    program = compile_function(function, device, torch.ones(8), sizes=[AUTO])
    for x in map(torch.ones, (3, 5, 7, 9, 10, 50)):
        assert program(x).shape == function(x).shape


def test_a_real_number_that_has_no_value_at_some_size(device, saved):
    def function(x):
        return x * x.shape[0] ** -0.5 + 1 / x.shape[0]

    program = compile_function(function, device, torch.ones(8), sizes=[AUTO])
    for run in (program, saved(program)):
        torch.testing.assert_close(run(x := torch.randn(50)), function(x))
        with pytest.raises(sl.ArgumentError, match="args_0_dim0=0"):
            run(torch.ones(0))


def last_hundred(x):
    return x / x[-100:].shape[0], x[-100:].sum(), x[:100].mean(), x[3:-100:2] + 1


def test_a_slice_of_an_unbounded_size(device, saved):
    # Without this, torch bounds the size to the example's side of 100.
    with torch.fx.experimental._config.patch(backed_size_oblivious=True):
        exported = export_function(last_hundred, torch.ones(8), sizes=[{0: Dim("n")}])
    program = shaderloom.torch.compile(exported, device)
    compiled = torch.compile(
        last_hundred, backend="shaderloom", dynamic=True, options={"device": device}
    )
    for run in (program, saved(program), compiled):
        for x in map(torch.randn, (7, 100, 500)):
            torch.testing.assert_close(run(x), last_hundred(x))


def test_the_bound_that_torch_takes_from_a_slice_is_checked(device, saved):
    program = compile_function(last_hundred, device, torch.ones(8), sizes=[AUTO])
    for run in (program, saved(program)):
        with pytest.raises(sl.ArgumentError, match="args_0_dim0 = 500 is outside its bounds"):
            run(torch.ones(500))


@pytest.mark.parametrize(
    "condition",
    [
        lambda n: n % 4 == 0,
        lambda n: n * 0.7 < 7,
        lambda n: (n == 5) | (n // 2 > 3),
        lambda n: torch.sym_not((n > 9) & (n < 12)),
        lambda n: torch.sym_max(n, 6) % 3 != 0,
    ],
)
def test_a_saved_program_refuses_the_other_branch(device, saved, condition):
    def function(x):
        return x * 2 if condition(x.shape[0]) else x + 1

    exported = export_function(function, torch.ones(8), sizes=[AUTO])
    program = shaderloom.torch.compile(exported, device)
    for run in (program, saved(program)):
        for x in map(torch.randn, range(3, 13)):
            if condition(len(x)):
                assert torch.equal(run(x), x * 2)
            else:
                with pytest.raises(sl.ArgumentError, match=f"args_0_dim0 = {len(x)}"):
                    run(x)


@dataclass
class Box:
    item: torch.Tensor


torch.export.register_dataclass(Box, serialized_type_name="test_sizes.Box")
torch.serialization.add_safe_globals([Box])


class Branching(nn.Module):
    def forward(self, times, more, *, y, box):
        sizes = more["a"][1].shape[0], box.item.shape[0], y.shape[0]
        assert all(size % (n + times) == 0 for n, size in enumerate(sizes))
        return more["a"][0].sum() + more["a"][1].sum() + box.item.sum() + y.sum()


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("strict", [False, True])
def test_guards_find_nested_and_keyword_inputs(device, saved, route, strict):
    a, b, item, y = map(torch.ones, (2, 6, 8, 10))
    sizes = {"times": None, "more": {"a": [None, AUTO]}, "y": AUTO, "box": [AUTO]}
    given = (3, {"a": [a, b]}), {"y": y, "box": Box(item)}
    exported = torch.export.export(Branching(), *given, dynamic_shapes=sizes, strict=strict)
    run = saved(shaderloom.torch.compile(ROUTES[route](exported), device))
    assert run(*map(torch.ones, (2, 9, 15, 4))) == 30
    for name, lengths in {"more_a_1": (7, 15, 4), "y": (9, 8, 4), "box_item": (9, 15, 5)}.items():
        with pytest.raises(sl.ArgumentError, match=f"traced for .*{name}_dim0"):
            run(a, *map(torch.ones, lengths))


def test_guards_survive_tracing_a_loaded_program_again(device, saved):
    def function(x):
        y = x + 1
        y[0].mul_(2 if x.shape[0] % 4 == 0 else 3)
        return y

    exported = reloaded(export_function(function, torch.ones(8), sizes=[AUTO]))
    with pytest.raises(sl.ArgumentError, match="traced for"):
        saved(shaderloom.torch.compile(exported, device))(torch.ones(5))


def test_a_saved_program_checks_assertions_in_the_graph(device, saved):
    class Model(nn.Module):
        def forward(self, x):
            return x * 2 if x.shape[0] * x.shape[0] % 5 == 4 else x

    sizes, deferred = ({0: Dim("n", max=20)},), {"prefer_deferred_runtime_asserts_over_guards": 1}
    exported = torch.export.export(Model(), (torch.ones(8),), dynamic_shapes=sizes, **deferred)
    run = saved(shaderloom.torch.compile(exported, device))
    assert run(torch.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(sl.ArgumentError, match=r"traced for .*, and got n = 4"):
        run(torch.ones(4))


def test_what_a_decomposition_assumes_is_checked_in_each_compile(device, saved):
    def function(x):
        return x.tensor_split(3)[0] + 1

    exported = export_function(function, torch.ones(8), sizes=[AUTO])
    for _ in range(2):
        run = saved(shaderloom.torch.compile(exported, device))
        assert run(torch.ones(11)).shape == (4,)
        with pytest.raises(sl.ArgumentError, match="traced for"):
            run(torch.ones(9))


def test_a_guard_beyond_size_expressions_is_checked_but_not_saved(device, tmp_path):
    def function(x):
        return x * 2 if x.shape[0] & (x.shape[0] - 1) == 0 else x

    program = compile_function(function, device, torch.ones(8), sizes=[AUTO])
    assert program(torch.ones(4)).tolist() == [2] * 4
    with pytest.raises(sl.ArgumentError, match=r"traced for .*args\[0\]\.shape\[0\].* = 6"):
        program(torch.ones(6))
    with pytest.raises(sl.UnsupportedError, match=r"args\[0\]\.shape\[0\].*saved program cannot"):
        program.save(tmp_path / "program")


def test_a_guard_that_has_no_value_refuses_the_call(device):
    exported = export_function(torch.neg, torch.ones(8), sizes=[AUTO])
    exported._guards_code = ["math.log2(L['args'][0].size()[0]) < 3.5"]
    with pytest.raises(sl.ArgumentError, match=r"log2\(0\) has no value"):
        shaderloom.torch.compile(exported, device)(torch.ones(0))


def test_a_guard_that_is_not_understood_is_refused(device):
    exported = export_function(torch.neg, torch.ones(8), sizes=[AUTO])
    exported._guards_code = ["is_prime(L['args'][0].size()[0])"]
    with pytest.raises(sl.UnsupportedError, match=r"is_prime\(args\[0\].shape\[0\]\), which"):
        shaderloom.torch.compile(exported, device)


def test_the_layout_of_the_example_does_not_bind(device):
    def function(x):
        return x.reshape(-1) + 1

    example = torch.ones(6, 10)[1:, :4]
    program = compile_function(function, device, example, sizes=[{0: Dim.AUTO, 1: Dim.AUTO}])
    assert torch.equal(program(x := torch.randn(3, 5)), function(x))


@pytest.mark.parametrize("size", [Dim("n", max=9), Dim.AUTO])
def test_roll(device, size):
    def function(x):
        rolls = [(1, 0), (-7, 0), (100, -1), ((1, -2), (0, 1)), ((2, 1), (0, 0)), (5,), (-1,)]
        parts = x[:2].roll(1, 0), x[:2].roll((1, 1), (0, 1)), x[:, :0].roll((1, 2), (0, 1))
        return parts, x.roll(x.shape[0] // 2, 0), [x.roll(*each) for each in rolls]

    program = compile_function(function, device, torch.ones(5, 3), sizes=[{0: size}])
    for rows in (0, 1, 2, 9):
        x = torch.randn(rows, 3)
        torch.testing.assert_close(program(x), function(x), rtol=0, atol=0)


class Named(nn.Module):
    def forward(self, odd, more, *, y):
        return odd + 1, more["a"][0] + 1, y + 1


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("strict", [False, True])
def test_errors_use_the_names_of_dims(device, route, strict):
    tokens, d, width = Dim("tokens", max=64), Dim("d", max=20), Dim("width", max=6)
    sizes = {"odd": {0: 2 * d + 1}, "more": {"a": [{0: tokens}]}, "y": {0: width}}
    given = (torch.ones(7), {"a": [torch.ones(8)]}), {"y": torch.ones(4)}
    exported = torch.export.export(Named(), *given, dynamic_shapes=sizes, strict=strict)
    program = shaderloom.torch.compile(ROUTES[route](exported), device)

    def call(odd, a, y):
        return program(torch.ones(odd), {"a": [torch.ones(a)]}, y=torch.ones(y))

    assert [len(each) for each in call(3, 64, 0)] == [3, 64, 0]
    lost = ["odd_dim0_root", "more_a_0_dim0", "y_dim0"]
    names = lost if route == "reloaded" else ["d", "tokens", "width"]
    beyond = {21: (43, 8, 4), 72: (7, 72, 4), 7: (7, 8, 7)}
    for name, (value, lengths) in zip(names, beyond.items(), strict=True):
        with pytest.raises(sl.ArgumentError, match=f"but {name} = {value} is outside"):
            call(*lengths)


def test_quantizing_keeps_names_and_guards(device):
    pytest.importorskip("torchao")
    from shaderloom.torch.quantization import quantize

    class Model(nn.Linear):
        def forward(self, x):
            return super().forward(x * 2 if x.shape[1] % 4 == 0 else x)

    sizes = ({0: Dim("tokens", max=64), 1: Dim.AUTO},)
    exported = torch.export.export(Model(32, 8), (torch.ones(3, 8, 32),), dynamic_shapes=sizes)
    program = shaderloom.torch.compile(quantize(exported), device)
    assert program(torch.ones(2, 4, 32)).shape == (2, 4, 8)
    with pytest.raises(sl.ArgumentError, match="tokens = 72 is outside"):
        program(torch.ones(72, 8, 32))
    with pytest.raises(sl.ArgumentError, match="traced for"):
        program(torch.ones(2, 5, 32))
