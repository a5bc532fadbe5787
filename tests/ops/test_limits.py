"""Operators on devices with small limits, and on tensors beyond a device's."""

import gc

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import shaderloom as sl
from shaderloom.ops.families import normalization
from shaderloom.testing.compare import assert_matches
from shaderloom.testing.validation import open_device
from torch_peer import disagreement, exact, scaled, summed

ops = sl.ops


def both(function):
    """The same code for either library: `m` is `sl.ops` or `torch`."""
    return (lambda *args: function(ops, *args)), (lambda *args: function(torch, *args))


# One call for each launcher, on a matrix and an index.
CALLS = {
    "map": (*both(lambda m, x, i: x * x[0]), exact),
    "cast": (*both(lambda m, x, i: x.to(torch.int64)), exact),
    "fill": (*both(lambda m, x, i: m.full_like(x, 3)), exact),
    "transpose": (*both(lambda m, x, i: x.T.contiguous()), exact),
    "cat": (*both(lambda m, x, i: m.cat([x, x], 1)), exact),
    "gather": (*both(lambda m, x, i: x[i]), exact),
    "argmax": (*both(lambda m, x, i: x.argmax(1)), exact),
    "row_sums": (*both(lambda m, x, i: x.sum(1)), summed),
    "column_sums": (*both(lambda m, x, i: x.sum(0)), summed),
    "cumsum": (*both(lambda m, x, i: x.cumsum(1)), summed),
    "softmax": (*both(lambda m, x, i: x.softmax(1)), scaled),
}


def problem(name, device, storage, shape):
    random = torch.Generator().manual_seed(0)
    x = torch.randn(shape, generator=random)
    index = torch.randint(-shape[0], shape[0], (2 * shape[0],), generator=random)
    ours, theirs, judge = CALLS[name]
    return disagreement(ours, theirs, (x, index), {}, device, storage, judge)


@pytest.fixture(scope="module")
def few_groups():
    with open_device(limits={"maxComputeWorkGroupCount": (2, 2, 2)}) as device:
        yield device


@pytest.fixture(scope="module")
def small_textures():
    with open_device(limits={"maxImageDimension3D": 4, "maxImageDimension2D": 4}) as device:
        yield device


@pytest.fixture(scope="module")
def small_bindings():
    with open_device(limits={"maxStorageBufferRange": 4096}) as device:
        yield device


@pytest.mark.parametrize("name", CALLS)
def test_more_workgroups_than_one_dispatch_allows(few_groups, name, storage):
    assert problem(name, few_groups, storage, (132, 100)) is None


@pytest.mark.parametrize("name", CALLS)
def test_inputs_that_just_fit_a_texture(small_textures, name):
    assert problem(name, small_textures, "texture", (16, 16)) is None


def test_a_result_beyond_the_texture_limits_is_in_a_buffer(small_textures):
    x = small_textures.tensor(np.ones((16, 16), np.float32), "texture")
    column = small_textures.tensor(np.ones((17, 1), np.float32), "texture")
    assert (x + 1).storage == x.storage == "texture"
    beyond = [column * x[0], ops.cat([x, x]), x.repeat(2, 1), x.pad((1, 0), value=1)]
    beyond += [ops.ones(257, device=small_textures, storage="texture"), x.to("texture2d")]
    beyond += [x.expand(2, 16, 16).clone(), x[[0] * 17], x.expand(2, 16, 16) * 1]
    for result in beyond:
        assert result.storage == "buffer"
        assert (result.numpy() == 1).all()


@pytest.mark.parametrize("name", CALLS)
def test_a_tensor_too_large_to_bind_gives_the_answer_or_names_the_limit(small_bindings, name):
    found = problem(name, small_bindings, "buffer", (64, 64))
    assert found is None or (found.startswith("refused") and "maxStorageBufferRange" in found)


def test_parts_of_a_tensor_too_large_to_bind_can_be_used(small_bindings):
    array = np.arange(64 * 64, dtype=np.float32).reshape(64, 64)
    x = small_bindings.tensor(array)
    assert_matches(x[61] + x[2], array[61] + array[2])
    assert_matches(x[50:52].sum(1), array[50:52].sum(1))
    assert_matches(x[[63, 0, -30]], array[[63, 0, -30]])
    assert_matches(x[40:42].flip(0), array[41:39:-1])


def test_scalars_arrive_exactly_though_garbage_is_collected_at_every_turn(storage):
    thresholds = gc.get_threshold()
    with open_device() as device:
        gc.set_threshold(1, 1, 1000)
        try:
            filled = [ops.full((3,), each, storage=storage) for each in (5, -0.0, True)]
        finally:
            gc.set_threshold(*thresholds)
        assert filled[0].device is device
        assert_matches(filled[0], np.full(3, 5, np.int64))
        assert_matches(filled[1], np.full(3, -0.0, np.float32))
        assert_matches(filled[2], np.full(3, True))


LONG_ROWS = {
    "softmax": lambda m, x, w: m.softmax(x, 2),
    "log_softmax": lambda m, x, w: m.log_softmax(x, 2),
    "layer_norm": lambda m, x, w: m.layer_norm(x, (4, 9), w, w),
    "rms_norm": lambda m, x, w: m.rms_norm(x, (9,), w[0], 1e-5),
    "group_norm": lambda m, x, w: m.group_norm(x, 2, w[:, 0], w[:, 1]),
}


@pytest.mark.parametrize("name", LONG_ROWS)
def test_rows_too_long_for_a_workgroup_are_normalized_in_steps(name, monkeypatch):
    monkeypatch.setattr(normalization, "_MAX_ROW_SIZE", 8)
    torch.manual_seed(0)
    args = torch.randn(3, 4, 9), torch.randn(4, 9)
    ours, theirs = (lambda *args, m=m: LONG_ROWS[name](m, *args) for m in (ops, F))
    with open_device() as device, device.watch_kernels() as kernels:
        assert disagreement(ours, theirs, args, {}, device, "buffer", scaled) is None
    assert "normalize" not in {each.family for each in kernels}


@pytest.mark.exhaustive
@pytest.mark.parametrize("size", [1 << 23, (1 << 23) + 1])
def test_softmax_on_either_side_of_the_longest_row(device, size):
    x = torch.randn(size, generator=torch.Generator().manual_seed(0))
    assert disagreement(ops.softmax, torch.softmax, (x, 0), {}, device, "buffer", scaled) is None
