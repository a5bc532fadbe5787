"""`torch.cond`. A recording cannot branch, so both branches run and one result is picked."""

from collections.abc import Callable, Sequence
from typing import Any

from torch.utils import _pytree as pytree

from shaderloom.core.errors import UnsupportedError
from shaderloom.graph.recorder import GraphTensor


def both_branches(
    run: Callable[..., Any], truth: Any, yes: Any, no: Any, operands: Sequence[Any]
) -> Any:
    if not isinstance(truth, GraphTensor):
        return run(yes if truth else no, operands)
    truth, results = truth.to("bool").reshape(()), []
    for branch, taken in ((yes, truth), (no, ~truth)):
        with truth.device._branch(taken):
            results.append(run(branch, operands))
    pairs = list(zip(*results, strict=True))
    if not all(isinstance(x, GraphTensor) for x in pytree.tree_leaves(pairs)):
        raise UnsupportedError("Both branches must give tensors on the device.")
    return [a.where(truth, b) for a, b in pairs]
