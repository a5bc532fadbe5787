"""Rules for random tensors. torch's own generator only seeds a program's."""

import math
from typing import Any

import torch

from shaderloom import ops
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.graph.recorder import GraphTensor
from shaderloom.ops.families.random import checked_deviations, standard_exponential
from shaderloom.ops.planning.promotion import cast_scalar
from shaderloom.torch.rules.table import Call, lowers


def seed_from_torch() -> int:
    return int(torch.randint(2**63 - 1, (), device="cpu"))


def _refuse(generator: Any) -> None:
    if generator is not None:
        raise UnsupportedError("It takes no generator. Seed the program with manual_seed().")


@lowers("rand", "rand_like")
def rand(call: Call, _: Any, generator: Any = None, dtype: Any = None) -> Any:
    _refuse(generator)
    return ops.rand(call.shape, dtype=call.dtype)


@lowers("randn", "randn_like")
def randn(call: Call, _: Any, generator: Any = None, dtype: Any = None) -> Any:
    _refuse(generator)
    return ops.randn(call.shape, dtype=call.dtype)


@lowers("randint")
def randint(call: Call, *args: Any, generator: Any = None, dtype: Any = None) -> Any:
    _refuse(generator)
    return ops.randint(*args, dtype=call.dtype)


@lowers("randperm")
def randperm(call: Call, n: Any, generator: Any = None, dtype: Any = None) -> Any:
    _refuse(generator)
    return ops.randperm(n, dtype=call.dtype)


@lowers("multinomial")
def multinomial(call: Call, *args: Any, generator: Any = None) -> Any:
    _refuse(generator)
    return ops.multinomial(*args)


@lowers("randint_like")
def randint_like(call: Call, _: Any, *bounds: Any, generator: Any = None, dtype: Any = None) -> Any:
    if isinstance(bounds[-1], GraphTensor):
        raise UnsupportedError("Give it an integer as the upper bound.")
    return randint(call, *bounds, call.shape, generator=generator)


@lowers("uniform", final=True)
def uniform(call: Call, _: Any, low: float, high: float, generator: Any = None) -> Any:
    _refuse(generator)
    _require_floats(call)
    if not 0 <= high - low < math.inf:
        raise ArgumentError(f"The range from {low} to {high} is not finite, or is reversed.")
    samples = (ops.rand(call.shape) * (high - low) + low).to(call.dtype)
    # Rounding may reach the upper bound, which is excluded.
    return ops.where(samples < cast_scalar(high, call.dtype), samples, low)


@lowers("normal")
def normal(
    call: Call, mean: Any, std: Any, *_: Any, generator: Any = None, dtype: Any = None
) -> Any:
    _refuse(generator)
    _require_floats(call)
    if hasattr(std, "shape"):
        std = checked_deviations(std)
    elif not std >= 0:
        raise ArgumentError(f"A standard deviation must not be negative, and this is {std}.")
    return ops.randn(call.shape) * std + mean


@lowers("normal_functional")
def normal_like(call: Call, _: Any, mean: float, std: float, generator: Any = None) -> Any:
    return normal(call, mean, std, generator=generator)


@lowers("exponential", final=True)
def exponential(call: Call, _: Any, rate: float, generator: Any = None) -> Any:
    _refuse(generator)
    _require_floats(call)
    if not rate > 0:
        raise ArgumentError(f"The rate must be positive, and is {rate}.")
    return standard_exponential(call.shape) / rate


@lowers("geometric", final=True)
def geometric(call: Call, _: Any, p: float, generator: Any = None) -> Any:
    _refuse(generator)
    if not 0 < p < 1:
        raise ArgumentError(f"The probability must be between 0 and 1, and is {p}.")
    return ops.ceil(standard_exponential(call.shape) / -math.log1p(-p))


@lowers("bernoulli", final=True)
def bernoulli(call: Call, x: Any, p: Any = None, generator: Any = None) -> Any:
    _refuse(generator)
    p = x if p is None else p
    if isinstance(p, GraphTensor):
        return ops.bernoulli(ops.expand(p, call.shape))
    return _hits(call, p)


@lowers("native_dropout.default")
def native_dropout(call: Call, x: Any, p: float, train: bool | None) -> Any:
    if train is False or p == 0:
        return x, ops.ones(x.shape, dtype="bool")
    kept = _hits(call, 1 - p)
    return x * kept * (0.0 if p == 1 else 1 / (1 - p)), kept


def _hits(call: Call, p: float) -> Any:
    if not 0 <= p <= 1:
        raise ArgumentError("The probability must be between 0 and 1.")
    return ops.rand(call.shape) < p


def _require_floats(call: Call) -> None:
    if not call.dtype.is_floating_point:
        raise ArgumentError(f"It is defined for floats, and not for {call.dtype}.")
