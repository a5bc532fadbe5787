"""The shared inputs and the case builder of the suites that are bound by memory."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import shaderloom as sl
from shaderloom.bench.case import Case, Input, Peer, Tolerance
from shaderloom.bench.sides import Ours, Torch
from shaderloom.core.dtypes import DTYPES

FLOATS = ("float16", "float32")

# The peer's errors add to ours. Exactness is the business of the tests.
TOLERANCES = {"float16": Tolerance(4e-3, 1e-5), "float32": Tolerance(1e-5, 2e-6)}


class Matrices:
    """The inputs of one dtype."""

    def __init__(self, dtype: str, small: bool) -> None:
        self.dtype = dtype
        self.shape = shape = (32, 64) if small else (16384, 4096)
        self.x, self.y = Input(shape, dtype), Input(shape, dtype, seed=1)
        self.positive = Input(shape, dtype, "positive", seed=2)
        self.mask = Input(shape, "bool", "whole", seed=3)

    def cases(
        self,
        name: str,
        call: Callable[..., Any],
        *inputs: Input,
        target: float | None = 0.9,
        output: Input | None = None,
        absolute: float | None = None,
        storages: tuple[str, ...] = ("buffer", "texture"),
    ) -> Iterator[Case]:
        """Yield a case for each storage. `call` takes `sl.ops` or torch's functions first.

        `output` gives the shape and dtype of a result that is not like `x`. Only buffers have
        a target.
        """
        moved = (*inputs, output or self.x)
        nbytes = sum(math.prod(each.shape) * DTYPES[each.dtype].itemsize for each in moved)
        tolerance = TOLERANCES.get(self.dtype, Tolerance(0.0, 0.0))
        if absolute is not None:
            tolerance = tolerance._replace(absolute=absolute)
        theirs = Torch(lambda torch, *tensors: call(_TorchOps(torch), *tensors), *inputs)
        for storage in storages:
            yield Case(
                f"{name}/{self.dtype}/{storage}",
                Ours(lambda *tensors: call(sl.ops, *tensors), *inputs, storage=storage),
                {"torch": Peer(theirs, target if storage == "buffer" else None)},
                nbytes=nbytes,
                tolerance=tolerance,
            )


def op(name: str, *scalars: object, **options: object) -> Callable[..., Any]:
    """Return a call of the named operator on the tensors, then the scalars."""
    return lambda ops, *tensors: getattr(ops, name)(*tensors, *scalars, **options)


class _TorchOps:
    """`torch.nn.functional` and `torch` as one namespace, like `sl.ops`."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._torch.nn.functional, name, None) or getattr(self._torch, name)
