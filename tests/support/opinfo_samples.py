"""The samples of PyTorch's OpInfo database, as arguments and keywords."""

import math
import warnings
from functools import partial
from unittest import mock

import torch
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils._pytree import tree_leaves, tree_map_only

from torch_peer import DTYPES

SPECIAL_FLOATS = [math.nan, math.inf, -math.inf, -math.inf, 0.0, -0.0, 1.0, -1.0]
# These would drown the other terms of a sum, so only elementwise operators get them.
EXTREME_FLOATS = [1e-30, -1e-6, 1e-3, 0.5, 20.0, -20.0, 100.0, -100.0, 6e4, 1e30, -3e38, 3e38]


def short_name(info):
    return info.name.removeprefix("nn.functional.")


def listed_name(info):
    return info.full_name.replace("nn.functional.", "F.")


def dtypes_of(info):
    return [each for each in DTYPES if each in info.supported_dtypes("cpu")]


def is_elementwise(info):
    return isinstance(info, UnaryUfuncInfo | BinaryUfuncInfo)


def parts(sample):
    return (sample.input, *sample.args), sample.kwargs


def samples(info, dtype, kind="sample_inputs"):
    torch.manual_seed(0)
    # Where there is CUDA, the samples of `to` move tensors there.
    with mock.patch("torch.cuda.is_available", return_value=False), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [parts(each) for each in getattr(info, kind)("cpu", dtype, set_seed=False)]


def with_special_values(sample, extremes=False, spared=()):
    """Overwrite some floats with NaN, infinities, zeros and ties, except in the `spared` tensors.

    Integers may be indices, so they stay unless `extremes` says that the operator is elementwise.
    """
    seeded = torch.Generator().manual_seed(0)

    def spoiled(tensor):
        if any(tensor is each for each in spared):
            return tensor
        if tensor.dtype not in DTYPES or tensor.layout is not torch.strided:
            return tensor
        if tensor.is_floating_point():
            pool = torch.tensor(SPECIAL_FLOATS + EXTREME_FLOATS * extremes)
        elif extremes and tensor.dtype is not torch.bool:
            limits = torch.iinfo(tensor.dtype)
            pool = torch.tensor([limits.min + 1, limits.max, -1, 1, 100])
        else:
            return tensor
        share = 0.8 if extremes else min(0.3, 4 / max(tensor.numel(), 1) + 0.01)
        picks = torch.randint(len(pool), tensor.shape, generator=seeded)
        chosen = torch.rand(tensor.shape, generator=seeded) < share
        return torch.where(chosen, pool[picks].to(tensor.dtype), tensor)

    return tree_map_only(torch.Tensor, spoiled, sample)


def emptied(sample):
    """For each size of the first tensor, the sample with all equal sizes 0. torch may refuse it."""

    def cut(size, tensor):
        shape = [0 if each == size else each for each in tensor.shape]
        return tensor.new_empty(shape) if 0 in shape else tensor

    first = next(filter(torch.is_tensor, tree_leaves(sample)), None)
    sizes = sorted(set(getattr(first, "shape", ())))
    return [tree_map_only(torch.Tensor, partial(cut, size), sample) for size in sizes]
