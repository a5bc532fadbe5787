"""Exports modules and functions, and holds their programs to eager PyTorch."""

import copy

import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

import shaderloom.torch


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def export_function(function, *args, sizes=None):
    """`sizes` has the dynamic dimensions of each argument."""
    return torch.export.export(Function(function), args, dynamic_shapes=sizes and (tuple(sizes),))


def compile_function(function, device, *args, sizes=None, **options):
    exported = export_function(function, *args, sizes=sizes)
    return shaderloom.torch.compile(exported, device=device, **options)


def tokens(batch, length, vocabulary=96):
    """Keywords for a text model, in which the last row ends in padding."""
    seeded = torch.Generator().manual_seed(length)
    ids = torch.randint(3, vocabulary, (batch, length), generator=seeded)
    mask = torch.ones_like(ids)
    mask[-1, length - length // 3 :] = 0
    return {"input_ids": ids, "attention_mask": mask}


def compile_text_model(model, device, longest, batch=2, **options):
    example, length = tokens(batch, 5), Dim("length", min=1, max=longest)
    if torch.__version__ < "2.13" and model.config.model_type == "llama":
        # It makes a guard here that always holds, cannot prove it, and so refuses a named size.
        length = Dim.DYNAMIC(min=1, max=longest)
    model.config.use_cache = False
    sizes = {name: {1: length} for name in example}
    exported = torch.export.export(model.eval(), (), example, dynamic_shapes=sizes)
    return shaderloom.torch.compile(exported, device=device, **options)


def assert_matches_eager(program, model, *args, **kwargs):
    """float32 must agree closely. A 16-bit model must be about as near float32 as eager is."""
    got = program(*args, **kwargs)
    with torch.no_grad():
        expected = model(*args, **kwargs)
    assert pytree.tree_structure(got) == pytree.tree_structure(expected)
    pairs = list(zip(pytree.tree_leaves(got), pytree.tree_leaves(expected), strict=True))
    assert [(a.dtype, a.shape) for a, _ in pairs] == [(b.dtype, b.shape) for _, b in pairs]
    if all(b.dtype not in (torch.float16, torch.bfloat16) for _, b in pairs):
        for a, b in pairs:
            torch.testing.assert_close(a, b, rtol=1e-4, atol=1e-5 * max(b.abs().max().item(), 1))
        return
    args, kwargs = pytree.tree_map(_widened, (args, kwargs))
    with torch.no_grad():
        exact = pytree.tree_leaves(copy.deepcopy(model).float()(*args, **kwargs))
    for (a, b), wide in zip(pairs, exact, strict=True):
        assert (a - wide).norm() <= 2 * (b - wide).norm()


def _widened(x):
    return x.float() if x.is_floating_point() else x
