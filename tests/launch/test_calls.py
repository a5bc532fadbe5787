"""The operators of `sl.load`, called on a device."""

import shutil

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import shaderloom as sl
from kernel_projects import write_project

VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "sliced": lambda x: x[1:, 3::2],
    "row": lambda x: x[2],
    "six dimensions": lambda x: x.reshape(2, 3, 1, 2, 5, 7)[:, ::2],
    "empty": lambda x: x[:0],
}


def assert_same(tensor, array):
    assert_array_equal(tensor.numpy(), array, strict=True)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_any_view_in_any_dtype_and_storage(lib, any_device, storage, whole, dtype, view):
    host = whole(6, 70, dtype=dtype)
    x, array = view(any_device.tensor(host, storage)), view(host)
    bias = whole(2 * array.shape[-1], dtype=dtype)
    y = lib.bias_relu(x, any_device.tensor(bias)[::2], alpha=2.0)
    assert_same(y, 2 * np.maximum(array + bias[::2], 0))
    assert y.storage == x.storage

    sums, positives = lib.row_stats(x)
    assert_same(sums, array.sum(-1))
    assert_same(positives, (array > 0).sum(-1, dtype=np.int32))


def test_a_shader_with_strides_reads_a_view_with_no_copy(lib, device, whole):
    x = device.tensor(whole(6, 70)).T[1:]
    with device.watch_kernels() as seen:
        lib.row_stats(x)
    assert [kernel.name for kernel in seen] == ["row_stats_float32_logical_float32"]


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_each_output_rounds_as_its_own_dtype(lib, any_device, dtype):
    """bfloat16 has no module of its own here, and runs on the float32 one."""
    x = any_device.tensor([3.0, 100.0], dtype=dtype)
    out, wide = lib.scaled(x)
    assert_same(wide, np.float32([3075, 102500]))
    assert_same((out * 1).to("float32"), (x * 1025).to("float32").numpy())
    assert_same(lib.bias_relu(x, x, alpha=1025.0), (x * 2050).numpy())


def test_an_open_output_dtype_is_the_inputs_or_must_be_given(lib, device):
    x = device.tensor([1.5, 300.0])
    assert_same(lib.converted(x), np.float32([1.5, 300]))
    assert_same(lib.converted(x, out_dtype="float16"), np.float16([1.5, 300]))
    with pytest.raises(sl.ArgumentError, match="Give out_dtype=, which is one of"):
        lib.converted(x.to("int32"))


def test_optional_inputs_and_defaults(lib, device):
    x = device.tensor([-1.0, 2.0])
    assert lib.bias_relu(x).tolist() == lib.bias_relu(x=x, bias=None).tolist() == [0, 2]
    assert lib.bias_relu(x, x, 3.0).tolist() == [0, 12]


@pytest.mark.parametrize(("m", "k", "n"), [(1, 1, 1), (5, 3, 17), (9, 0, 2)])
def test_a_grid_of_two_dimensions(lib, device, whole, m, k, n):
    a, b = whole(m, k), whole(k, n)
    assert_same(lib.matmul(device.tensor(a), device.tensor(b, "texture")), a @ b)


def test_a_size_within_an_expression(lib, device, whole):
    x = whole(2, 3, 10)
    assert_same(lib.halves(device.tensor(x)), x[..., :5] * x[..., 5:])
    with pytest.raises(sl.ArgumentError, match=r"has 9 where it needs 2 \* half"):
        lib.halves(device.tensor(x[..., :9]))


def test_no_input(lib, device):
    assert_same(lib.iota(n=20, device=device), np.arange(20, dtype=np.int32))


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_in_place_writes_the_view_and_nothing_else(lib, device, storage, whole, view):
    host = whole(6, 70)
    total, x = device.tensor(host, storage), whole(*view(host).shape)
    result = lib.accumulate(view(total), device.tensor(x), alpha=2.0)
    view(host)[...] += 2 * x
    assert_same(total, host)
    assert_same(result, view(host))


def test_in_place_reads_an_overlapping_input_as_it_was(lib, device):
    host = np.arange(1000, dtype=np.float32)
    x = device.tensor(host)
    lib.accumulate(x[1:], x[:-1], alpha=1.0)
    assert_same(x[1:], host[1:] + host[:-1])

    @sl.operator
    def within_an_operator(a, b):
        return lib.reverse_into(a, b)

    for call in (lib.reverse_into, within_an_operator):
        x, other = device.tensor(host), device.empty(1000)
        assert_same(call(other, x), host[::-1])
        assert_same(call(x, x), host[::-1])


def test_when_and_priority_choose_the_variant(lib, device):
    def chosen(n, **selectors):
        return set(lib.which(device.tensor(np.zeros(n, np.float32)), **selectors).tolist())

    assert (chosen(7), chosen(8), chosen(8, path="general")) == ({0}, {1}, {0})
    with pytest.raises(sl.KernelLookupError, match=r"\(n % 4\) == 0\)`, and n = 7"):
        chosen(7, path="fours")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda lib, t: lib.matmul(t(2, 3), t(4, 5)), r"'k' is 3 in a, .* and 4 in b"),
        (lambda lib, t: lib.bias_relu(t(2, 3), t(2)), r"'columns' is 3 in x, .* and 2 in bias"),
        (lambda lib, t: lib.accumulate(t(2), t(3), alpha=1), "leading dimensions are"),
        (lambda lib, t: lib.matmul(t(2), t(2, 2)), r"'a' takes the shape \[m, k\], not \(2,\)"),
        (lambda lib, t: lib.accumulate(t(2), t(2)), "missing 'alpha'"),
        (lambda lib, t: lib.bias_relu(t(2), alhpa=1), "alhpa"),
        (lambda lib, t: lib.bias_relu(t(2), n=1), "'n'"),
        (lambda lib, t: lib.matmul(t(2, 2), 1.0), "'b' .* takes a tensor"),
        (lambda lib, t: lib.matmul(t(2, 2), t(2, 2, dtype="int32")), "b: int32.*b: float32"),
        (lambda lib, t: lib.accumulate(t(1).expand(3), t(3), alpha=1), "expanded"),
        (lambda lib, t: lib.bias_relu(t(2), alpha=t(2)), "'alpha' .* a number, not a tensor"),
        (lambda lib, t: lib.iota(5.5, device=t(1).device), "'n' .* an integer, not 5.5"),
        (lambda lib, t: sl.operator(lambda x: x if x.sum() else -x)(t(2)), "has no values"),
        (lambda lib, t: lib["undeclared"], "has no `launch` block"),
        (lambda lib, t: lib["matmull"], "Did you mean 'matmul'"),
    ],
)
def test_a_wrong_call_names_its_cause(lib, device, whole, call, message):
    with pytest.raises(sl.ArgumentError, match=message):
        call(lib, lambda *shape, **named: device.tensor(whole(*shape, **named)))


def test_what_load_takes(built, device, tmp_path, monkeypatch):
    source = {
        "variants/k.yaml": "iota: {template: k.glsl, launch: {outputs: {out: [n]}, threads: n}}",
        "shader_templates/k.glsl": """\
            #version 450
            layout(push_constant) uniform Arguments { uint n; };
            layout(binding = 0) writeonly buffer Out { int out_[]; };
            void main() { out_[gl_GlobalInvocationID.x] = int(n); }
            """,
    }
    project = write_project(tmp_path / "project", source)
    package = write_project(tmp_path / "site/source_kernels", source | {"__init__.py": ""})
    shutil.copytree(built, tmp_path / "site/built_kernels/prebuilt")
    monkeypatch.syspath_prepend(tmp_path / "site")
    for name in (project, "source_kernels"):
        assert sl.load(name).iota(2, device=device).tolist() == [2, 2]
    assert not (package / "build").exists()
    for name in (str(built), "built_kernels", sl.Registry.load(built)):
        assert sl.load(name).iota(2, device=device).tolist() == [0, 1]
    with pytest.raises(sl.LibraryError, match="'absent_kernels' is not a kernel project"):
        sl.load("absent_kernels")
