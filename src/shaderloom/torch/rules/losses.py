"""Rules for the losses whose decompositions differ from eager in rounding, NaN or overflow."""

import math
from typing import Any

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.torch.rules.table import Call, lowers

_NONE, _MEAN, _SUM = range(3)


def _reduced(call: Call, losses: Any, reduction: int) -> Any:
    if reduction == _NONE:
        return ops.reshape(losses, call.shape)
    return ops.mean(losses) if reduction == _MEAN else ops.sum(losses)


def _as_rows(x: Any) -> Any:
    return ops.reshape(x, (math.prod(x.shape[:-1]), math.prod(x.shape[-1:])))


# Not final: kept whole, it is traced with a wrong shape at dynamic sizes.
@lowers("cross_entropy_loss")
def cross_entropy(
    call: Call, x: Any, target: Any, weight: Any, reduction: int, _: Any, smoothing: float
) -> Any:
    """Against probabilities. The terms stay float32, since their roundings would add up."""
    if x.ndim < 2 or not call.fakes[1].is_floating_point():
        raise UnsupportedError("")
    classes, target = ops.full((), x.shape[1], dtype="float32"), target.to("float32")
    if smoothing:
        target = target * (1 - smoothing) + smoothing / classes
    if weight is not None:
        target = target * ops.reshape(weight, (x.shape[1], *[1] * (x.ndim - 2)))
    losses = -ops.sum(ops.log_softmax(x.to("float32"), 1) * target, 1)
    total = _reduced(call, losses, reduction)
    # With no classes, the mean is NaN.
    return total / ops.sign(classes) if reduction == _MEAN else total


@lowers("soft_margin_loss", final=True)
def soft_margin_loss(call: Call, x: Any, target: Any, reduction: int) -> Any:
    """Each step has the input's dtype, so float16 overflows early."""
    return _reduced(call, ops.log1p(ops.exp((-x * target).to(x.dtype))), reduction)


@lowers("multi_margin_loss", final=True)
def multi_margin_loss(
    call: Call, x: Any, target: Any, p: Any, margin: Any, weight: Any, reduction: int
) -> Any:
    x = _as_rows(x)
    target = ops.reshape(target, (x.shape[0], 1))
    excess = margin - ops.gather(x, 1, target) + x
    terms = excess if p == 1 else excess * excess
    if weight is not None:
        terms = terms * ops.index(ops.reshape(weight, (weight.size,)), [target])
    counted = (excess > 0) & (ops.arange(x.shape[1]) != target)
    return _reduced(call, ops.mean(ops.where(counted, terms, 0), 1), reduction)


@lowers("multilabel_margin_loss_forward", final=True)
def multilabel_margin_loss(call: Call, x: Any, target: Any, reduction: int) -> Any:
    x, labels = _as_rows(x), _as_rows(target)
    # A row's labels end at the first negative one.
    given = ops.cumsum(labels < 0, 1) == 0
    named = ops.where(given, labels, -1)[:, :, None] == ops.arange(x.shape[1])
    is_target = ops.any(named, 1)
    excess = 1 - ops.gather(x, 1, ops.where(given, labels, 0))[:, :, None] + x[:, None]
    counted = (excess > 0) & given[:, :, None] & ~is_target[:, None]
    losses = ops.sum(ops.where(counted, excess, 0), (1, 2)) / x.shape[1]
    return _reduced(call, losses, reduction), ops.reshape(is_target, target.shape)
