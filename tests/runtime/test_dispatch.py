import gc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shaderloom.core.errors import ArgumentError, Error, UnsupportedError
from shaderloom.runtime.api import load_api
from shaderloom.testing.validation import open_device

BLOCK_VALUES = {
    "corner": (1, 2, -3),
    "columns": [[1, 2], [3, 4]],
    "rows": np.float32([[5, 6], [7, 8]]),
    "box": {"low": 2, "high": 9},
}


def ramp(count):
    return np.arange(count, dtype=np.float32)


@pytest.mark.parametrize("groups", [3, (3,), [3, 1], (3, 1, 1), np.int64(3), np.array([3, 1])])
def test_groups_take_many_forms(device, scale, groups):
    out = device.tensor(np.zeros(10, np.float32))
    device.dispatch(scale, groups, x=device.tensor(ramp(10)), out=out, count=10, alpha=3)
    assert_array_equal(out.numpy(), 3 * ramp(10))


def test_no_groups_run_nothing(device, scale):
    before, empty = device.stats.dispatches, device.empty(0)
    with device.watch_kernels() as seen:
        device.dispatch(scale, (4, 0), x=empty, out=empty, count=0, alpha=1)
    assert (seen, device.stats.dispatches) == ([], before)


@pytest.mark.parametrize(
    "uniform",
    [
        lambda d: {"settings": {"gain": 0.5, "taps": [10, 11]}},
        lambda d: {"gain": 0.5, "taps": (10, 11)},
        lambda d: {"settings": d.tensor([0.5, 0, 0, 0, 10, 0, 0, 0, 11, 0, 0, 0])},
    ],
)
def test_blocks_vectors_matrices_and_sets(device, kernels, uniform):
    out = device.empty(6)
    device.dispatch(kernels.lookup("blocks"), 1, out=out, **BLOCK_VALUES, **uniform(device))
    assert out.tolist() == [0.5, 11, -3, 2, 6, 7]


@pytest.mark.parametrize(("dimensions", "where"), [(2, "texture2d"), (3, "texture")])
def test_storage_images_and_samplers(device, kernels, dimensions, where):
    array = ramp(48).reshape(2, 3, 8)
    a, b = device.tensor(array, where), device.tensor(100 * array, where)
    out = device.empty(array.shape, storage=where)
    kernel = kernels.lookup("image_add", dimensions=dimensions)
    device.dispatch(kernel, out.extent, a=a, b=b, out=out)
    assert_array_equal(out.numpy(), 101 * array)
    with pytest.raises(ArgumentError, match=r"'a'.*rgba32f.*int32"):
        device.dispatch(kernel, 1, a=device.empty(4, "int32", where), b=b, out=out)
    with pytest.raises(ArgumentError, match=r"'b'.*float32.*int32"):
        device.dispatch(kernel, 1, a=a, b=device.empty(4, "int32", where), out=out)


def test_exact_constant_bits_arrive_despite_collection(kernels, monkeypatch):
    lib = load_api().lib

    class Collecting:
        def __getattr__(self, name):
            gc.collect(1)
            return getattr(lib, name)

    monkeypatch.setattr(load_api(), "lib", Collecting())
    with open_device() as device:
        out, kernel = device.empty(4, "uint32"), kernels.lookup("constants")
        for real, bits in [(-0.0, 0x80000000), (0.0, 0), (0, 0), (1e40, 0x7F800000)]:
            device.dispatch(kernel, 1, out=out, number=5, real=real, flag=True, local_size_x=2)
            assert out.tolist() == [5, bits, 1, 2]
        assert device.stats.handles["Pipeline"] == 3


def test_a_workgroup_from_constants_is_checked(device, kernels):
    out, kernel = device.empty(4, "uint32"), kernels.lookup("constants")
    with pytest.raises(UnsupportedError, match="maxComputeWorkGroupInvocations"):
        device.dispatch(kernel, 1, out=out, local_size_x=1 << 20)


@pytest.mark.parametrize("count", [0, 1, 5, 17])
def test_length_is_exact(device, kernels, count):
    out = device.empty(2, "int32")
    device.dispatch(kernels.lookup("measure"), 1, x=device.empty(count), out=out)
    assert out.tolist()[0] == count


@pytest.mark.parametrize(
    ("count", "expected"), [(5, [2, 4, 2, 3]), (8, [2, 4, 4, 7]), (18, [5, 16, 9, 17])]
)
def test_a_partial_last_element_is_counted_and_readable(device, kernels, count, expected):
    x, out = device.tensor(ramp(count)), device.empty(4)
    device.dispatch(kernels.lookup("tail"), 1, x=x, y=x, out=out)
    assert out.tolist() == expected


def test_an_alias_binds_and_the_last_vector_is_readable(device, kernels):
    x, out = device.tensor(np.int32([1, 2, 3, 4, 50])), device.empty(2, "int32")
    values = {"out": out, "index": 4, "count": 5, "divisor": 10}
    device.dispatch(kernels.lookup("pick"), 1, x4=x, **values)
    assert out.tolist() == [5, 50]
    with pytest.raises(ArgumentError, match="given twice"):
        device.dispatch(kernels.lookup("pick"), 1, x=x, x4=x, **values)


def test_required_subgroup_size(device, kernels):
    out, kernel = device.empty(16, "uint32"), kernels.lookup("subgroups")
    if 8 in device.capabilities.subgroup_sizes:
        device.dispatch(kernel, 1, out=out)
        assert out.tolist() == [8] * 16
    else:
        with pytest.raises(UnsupportedError, match="subgroup size 8"):
            device.dispatch(kernel, 1, out=out)


def strided(device):
    tensor = device.empty(8)
    return tensor.with_spec(tensor.spec._replace(shape=(4,), strides=(2,)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: {"alpah": 1}, "does not take 'alpah'. Did you mean 'alpha'"),
        (lambda d: {"alpha": ...}, "missing 'alpha'"),
        (lambda d: {"x": ...}, "missing 'x'"),
        (lambda d: {"first_group": 0}, "The runtime sets it"),
        (lambda d: {"x": ramp(4)}, "takes a tensor, not a ndarray"),
        (lambda d: {"x": d.empty(4, "int32")}, "declared with float32, and the tensor is int32"),
        (lambda d: {"x": d.empty(4, storage="texture")}, "takes a buffer, not a texture"),
        (lambda d: {"x": strided(d)}, "dense"),
        (lambda d: {"count": 1.5}, "'count'.* takes an integer"),
        (lambda d: {"count": -1}, "outside the range of uint32"),
        (lambda d: {"count": 2**32}, "outside the range of uint32"),
        (lambda d: {"alpha": "2"}, "'alpha'.* takes a number"),
        (lambda d: {"alpha": d.empty(4)}, "'alpha'.* takes a number"),
        (lambda d: {"alpha": ramp(2)}, "'alpha'.* takes a number"),
        (lambda d: {"groups": -1}, "none negative"),
        (lambda d: {"groups": 1.0}, "integers"),
        (lambda d: {"groups": (1, 1, 1, 1)}, "one to three"),
    ],
)
def test_bad_arguments_never_reach_vulkan(device, scale, change, message):
    arguments = {"groups": 1, "x": device.empty(4), "out": device.empty(4), "count": 4, "alpha": 1}
    arguments = {key: v for key, v in (arguments | change(device)).items() if v is not ...}
    before = device.stats.dispatches
    with pytest.raises(ArgumentError, match=message):
        device.dispatch(scale, **arguments)
    assert device.stats.dispatches == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"gain": 1}, "missing 'taps'"),
        ({"settings": {"gain": 1, "tap": [1, 2]}}, "Did you mean 'taps'"),
        ({"settings": {"gain": 1, "taps": [1]}}, "takes 2 values"),
        ({"settings": 1}, "a mapping of gain, taps"),
        ({"gain": 1, "taps": [1, 2], "corner": (1, 2, 0.5)}, r"corner\[2\]"),
    ],
)
def test_bad_blocks(device, kernels, change, message):
    with pytest.raises(ArgumentError, match=message):
        device.dispatch(kernels.lookup("blocks"), 1, out=device.empty(6), **BLOCK_VALUES | change)


def test_a_tensor_smaller_than_its_block_is_refused(device, kernels):
    with pytest.raises(ArgumentError, match="8 bytes or more"):
        device.dispatch(
            kernels.lookup("measure"), 1, x=device.empty(1), out=device.empty(1, "int32")
        )


def test_another_device_and_missing_features(device, narrow_device, kernels, scale, times):
    with pytest.raises(ArgumentError, match="another device"):
        times(device, narrow_device.empty(4), device.empty(4))
    launch = narrow_device.prepare(scale, 1, {"count": 1, "alpha": 1})
    with pytest.raises(ArgumentError, match="another device"):
        device.launch(launch, [device.empty(1).memory] * 2)
    with pytest.raises(UnsupportedError, match="lacks shaderInt64"):
        narrow_device.dispatch(kernels.lookup("needs_int64"), 1)


def test_the_logical_dtype_must_match_what_is_written(narrow_device, kernels):
    half = narrow_device.empty(1, "float16")
    with pytest.raises(ArgumentError, match="logical_dtype='float16'"):
        narrow_device.dispatch(kernels.lookup("rounded", logical_dtype="float32"), 1, out=half)
    narrow_device.dispatch(kernels.lookup("rounded", logical_dtype="float16"), 1, out=half)
    assert half.item() == half.dtype.code


def test_a_prepared_launch_is_reusable(device, scale):
    launch = device.prepare(scale, 1, {"count": 4, "alpha": 2})
    assert launch.binding_names == ("x", "out")
    a, b = device.tensor(ramp(4)), device.empty(4)
    with device.watch_kernels() as seen:
        device.launch(launch, [a.memory, b.memory])
        device.launch(launch, [b.memory, a.memory])
    assert (seen, a.tolist()) == ([scale, scale], [0, 4, 8, 12])
    with pytest.raises(ArgumentError, match="got 1 memories"):
        device.launch(launch, [a.memory])
    with pytest.raises(ArgumentError, match="missing 'alpha'"):
        device.prepare(scale, 1, {"count": 4})


def test_more_groups_than_a_lowered_limit(kernels):
    with open_device(limits={"maxComputeWorkGroupCount": 3}) as device:
        x = device.tensor(ramp(41))
        for splits in (True, False):
            out, kernel = device.tensor(0 * ramp(41)), kernels.lookup("scale", splits=splits)
            device.dispatch(kernel, 11, x=x, out=out, count=41, alpha=2)
            assert_array_equal(out.numpy(), 2 * ramp(41))
        assert device.stats.dispatches == 4 + 1


def test_more_groups_than_the_real_limit(device, kernels, times):
    most = device.capabilities.limits["maxComputeWorkGroupCount"][0]
    x = device.tensor(ramp(4 * 70_000))
    out = times(device, x, device.empty(x.shape))
    assert_array_equal(out.numpy(), 2 * ramp(x.size))
    plain = kernels.lookup("scale", splits=False)
    with pytest.raises(UnsupportedError, match="first_group"):
        device.dispatch(plain, most + 1, x=x, out=out, count=1, alpha=1)


def test_beyond_the_buffer_range_only_windows_bind(times):
    with open_device(limits={"maxStorageBufferRange": 256}) as device:
        x, out = device.tensor(ramp(150)), device.empty(150)
        with pytest.raises(UnsupportedError, match="maxStorageBufferRange"):
            times(device, x, out)
        for offset, size in [(0, 256), (256, 256), (512, 88)]:
            times(device, x.memory.window(offset, size), out.memory.window(offset, size))
        assert_array_equal(out.numpy(), 2 * ramp(150))
        for offset, size in [(4, 4), (512, 92), (-256, 4)]:
            with pytest.raises(ArgumentError, match="window"):
                x.memory.window(offset, size)


@pytest.mark.parametrize(
    ("index", "divisor", "kind", "message"),
    [
        (9, 1, IndexError, "index 9 is out of range for a dimension of size 2"),
        (0, 0, ZeroDivisionError, "division by zero"),
    ],
)
def test_a_fault_is_raised_once_by_the_next_wait(device, kernels, index, divisor, kind, message):
    x, out = device.tensor(np.int32([7, 8])), device.empty(2, "int32")
    pick = kernels.lookup("pick")
    assert device.prepare(pick, 1, {"index": 0, "count": 2, "divisor": 1}).binding_names == (
        "x",
        "out",
    )
    device.dispatch(pick, 1, x=x, out=out, index=index, count=2, divisor=divisor)
    device.dispatch(pick, 1, x=x, out=out, index=1, count=2, divisor=1)
    with pytest.raises(kind, match=message) as caught:
        out.numpy()
    assert isinstance(caught.value, Error)
    assert out.tolist() == [8, 8]
