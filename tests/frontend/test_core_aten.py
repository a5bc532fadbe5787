"""One real call of each overload that is tagged `core`, exported and compared with eager."""

import pytest
import torch

import compiled_peer
from compiled_peer import Call, outcomes

aten = torch.ops.aten


def core_overloads():
    schemas = (each for each in torch._C._jit_get_all_schemas() if each.name.startswith("aten::"))
    found = (getattr(getattr(aten, x.name[6:]), x.overload_name or "default") for x in schemas)
    return {op.__name__.removesuffix(".default"): op for op in found if torch.Tag.core in op.tags}


CORE = core_overloads()
REFUSED = {name for name in CORE if "backward" in name} | {"resize_"}
# Their values are unspecified or random. test_random.py has the distributions.
UNSPECIFIED = {
    "empty.memory_format",
    "empty_strided",
    "native_dropout",
    "rand",
    "randn",
    "randperm",
}


def real(*shape):
    return torch.rand(shape) * 1.8 - 0.9


def whole(end, *shape):
    return torch.randint(end, shape)


def arguments():
    """By an overload's name, or else by its operator's. Any other takes `usual` arguments."""
    x, image, volume, two = real(3, 4), real(2, 4, 6, 5), real(1, 2, 4, 5, 6), [2, 2]
    index, channels, ones = whole(3, 2, 4), real(4), [1, 1]
    statistics = channels, real(4), real(4), real(4) + 1
    convolution = real(3, 4, 3, 3), real(3), ones, ones, ones, False, [0, 0], 1
    pooled, places = aten.max_pool2d_with_indices(image, two)
    _, mean, rstd = aten.native_layer_norm(x, [4], None, None, 1e-5)
    groups = 2, 4, 30, 2
    return {
        "_adaptive_avg_pool2d": (image, [4, 2]),
        "_adaptive_avg_pool2d_backward": (real(2, 4, 4, 2), image),
        "_adaptive_avg_pool3d": (volume, [3, 2, 4]),
        "_cdist_forward": (x, real(5, 4), 3.0, None),
        "_embedding_bag": (x, whole(3, 7), torch.tensor([0, 2, 2, 5]), False, 2),
        "_fft_c2r": (real(3, 4, 2), [1], 2, 7),
        "_fft_r2c": (real(3, 7), [1], 0, True),
        "_local_scalar_dense": (whole(9, 1),),
        "_native_batch_norm_legit": (image, *statistics, False, 0.1, 1e-5),
        "_native_batch_norm_legit.no_stats": (image, *statistics[:2], True, 0.1, 1e-5),
        "_native_batch_norm_legit_no_training": (image, *statistics, 0.1, 1e-5),
        "acosh": (x + 2,),
        "adaptive_avg_pool1d": (x, [3]),
        "addmm": (channels, real(3, 5), real(5, 4)),
        "arange": (1, 9, 3),
        "as_strided": (x, two, [1, 3], 2),
        "avg_pool1d": (x, [2]),
        "avg_pool2d": (image, two),
        "avg_pool2d_backward": (pooled, image, two, two, [0, 0], False, True, None),
        "avg_pool3d": (volume, [2, 2, 3]),
        "bmm": (real(2, 3, 4), real(2, 4, 5)),
        "cat": ([x, real(2, 4)],),
        "clamp": (x, -0.3, 0.4),
        "clamp.Tensor": (x, -channels.abs(), real(3, 1).abs()),
        "col2im": (real(1, 8, 6), [3, 4], two, ones, [0, 0], ones),
        "constant_pad_nd": (x, [1, -1], 2.0),
        "convolution": (image, *convolution),
        "convolution_backward": (
            *(real(2, 3, 6, 5), image, convolution[0], [3], *convolution[2:], [True] * 3),
        ),
        "embedding": (x, index),
        "embedding_dense_backward": (real(2, 4, 5), index, 3, -1, False),
        "empty": (two,),
        "empty_strided": (two, [1, 2]),
        "expand": (x, [2, 3, 4]),
        "full": (two, 1.5),
        "gather": (x, 0, index),
        "grid_sampler_2d": (image, real(2, 3, 3, 2), 0, 0, False),
        "index": (x, [None, index]),
        "index_put": (x, [index], channels, True),
        "index_select": (x, 1, index[0]),
        "masked_scatter": (x, x > 0, real(12)),
        "max_pool2d_with_indices": (image, two),
        "max_pool2d_with_indices_backward": (pooled, image, two, two, [0, 0], ones, False, places),
        "max_pool3d_with_indices": (volume, [2, 2, 3]),
        "mm": (x, real(4, 5)),
        "native_dropout": (x, 0.5, True),
        "native_group_norm": (image, *statistics[:2], *groups, 1e-5),
        "native_group_norm_backward": (image, image, *real(2, 2, 2), channels, *groups, [True] * 3),
        "native_layer_norm": (x, [4], *statistics[:2], 1e-5),
        "native_layer_norm_backward": (x, x, [4], mean, rstd, *statistics[:2], [True] * 3),
        "nonzero": (x.relu(),),
        "permute": (x, [1, 0]),
        "rand": (two,),
        "randn": (two,),
        "randperm": (5,),
        "reflection_pad1d": (x, [1, 2]),
        "reflection_pad2d": (image, [1, 2, 0, 3]),
        "reflection_pad3d": (volume, [1, 2, 0, 3, 2, 1]),
        "repeat": (x, [2, 1, 3]),
        "replication_pad2d": (image, [1, 2, 0, 3]),
        "replication_pad3d": (volume, [1, 2, 0, 3, 2, 1]),
        "resize_": (x, [4, 4]),
        "scalar_tensor": (1.5,),
        "scatter.src": (x, 0, index[:1], real(2, 4)),
        "scatter.value": (x, 0, index, 2.0),
        "scatter_add": (x, 0, index, real(2, 4)),
        "scatter_reduce": (x, 0, index, real(2, 4), "mean"),
        "select": (x, 1, -1),
        "select_scatter": (x, channels, 0, 1),
        "slice": (x, 1, 1, 4, 2),
        "slice_scatter": (x, real(3, 2), 1, 1, 4, 2),
        "split_with_sizes": (x, [1, 2]),
        "squeeze.dim": (real(3, 1), 1),
        "squeeze.dims": (real(1, 3, 1), [0, 2]),
        "topk": (x, 2),
        "upsample_bilinear2d": (image, [9, 4], False, None),
        "upsample_nearest2d": (image, None, [1.5, 2.0]),
        "view": (x, [2, -1]),
        "where": (x > 0, x, channels),
    }


def usual(name, argument):
    """A value for a required argument, by its type."""
    is_whole = name.startswith(("bitwise", "logical", "any", "eq.", "ne.", "ge.", "le."))
    return {
        "Tensor": whole(4, 3, 4) if is_whole else real(3, 4),
        "number": 2,
        "int": 1,
        "bool": False,
        "List[int]": [1],
        "Optional[List[int]]": [1],
        "Optional[str]": "floor",
    }[str(argument.type)]


def call_of(name):
    op, listed = CORE[name], arguments()
    required = [each for each in op._schema.arguments if not each.has_default_value()]
    args = listed.get(name) or listed.get(name.partition(".")[0])
    args = args or [usual(name, each) for each in required if not each.kwarg_only]
    kwargs = {each.name: usual(name, each) for each in required if each.kwarg_only}
    if name == "_fft_c2r":
        return Call(lambda x, *rest: op(torch.view_as_complex(x), *rest), args, kwargs)
    if name == "_fft_r2c":
        return Call(lambda *args: torch.view_as_real(op(*args)), args, kwargs)
    return Call(op, args, kwargs)


def test_every_overload_has_a_call_that_eager_takes():
    assert len(CORE) > 180
    assert [name for name in CORE if isinstance(call_of(name).answer(), Exception)] == []


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", sorted(CORE))
def test_it_agrees_with_eager(device, name):
    judge = compiled_peer.unspecified if name in UNSPECIFIED else compiled_peer.composite
    (outcome,) = outcomes([call_of(name)], "export", device, judge)
    assert outcome.kind in ["agrees"] + ["refused"] * (name in REFUSED), outcome.text
