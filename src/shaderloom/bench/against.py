"""A user's torch function as a peer: finding it, calling it, and how near it must come."""

import importlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np

from shaderloom.bench.case import Peer, Runner, Sample, Tolerance
from shaderloom.bench.session import Session
from shaderloom.bench.sides import torch_runner
from shaderloom.core.errors import ArgumentError, Error
from shaderloom.ops.planning.arguments import leaves, map_leaves
from shaderloom.testing.block import Block

# Both sides round, and torch may round each step. Exactness is the business of the tests.
_RELATIVE = {"bfloat16": 3e-2, "float16": 4e-3}
_RELATIVE_FLOAT32 = 1e-4


@dataclass(frozen=True)
class Arguments:
    """Those of our call, with arrays for its tensors."""

    positional: Sequence[tuple[str | None, Any]]
    """With the name that we give each, if that is known."""
    keywords: Mapping[str, Any]
    extras: Mapping[str, Any] = field(default_factory=dict)
    """What means nothing to torch, such as a tile size. Only a function that names one gets it."""


@dataclass(frozen=True)
class Against:
    function: Callable[..., Any]
    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ArgumentError(f"against takes a function, and got {self.function!r}.")
        for name, value in (("rtol", self.rtol), ("atol", self.atol)):
            if value is not None and not (isinstance(value, int | float) and value >= 0):
                raise ArgumentError(f"{name} must be a number, 0 or more, not {value!r}.")

    def peer(self, arguments: Arguments) -> Peer:
        return Peer(_Side(self.function, *_as_taken(self.function, arguments)), required=True)

    def tolerance(self, arguments: Arguments) -> Callable[[Sample], Tolerance]:
        given = leaves([*(each for _, each in arguments.positional), dict(arguments.keywords)])
        dtypes = [each.dtype.name for each in given if isinstance(each, np.ndarray)]
        return partial(self._tolerance, dtypes)

    def _tolerance(self, dtypes: list[str], expected: Sample) -> Tolerance:
        """By the narrowest dtype. Where terms cancel, the error follows the typical value."""
        usual = max(_RELATIVE.get(name, _RELATIVE_FLOAT32) for name in (*dtypes, expected.dtype))
        rtol = usual if self.rtol is None else self.rtol
        sizes = np.abs(expected.values.astype(np.float64))
        sizes = sizes[np.isfinite(sizes)]
        typical = float(np.quantile(sizes, 0.9)) if sizes.size else 0.0
        return Tolerance(rtol, rtol * typical if self.atol is None else self.atol)


def find_function(text: str, project: Path) -> Callable[..., Any]:
    """Take `file.py:function`, `module:function` or a dotted name such as `torch.add`."""
    place, colon, name = text.strip().rpartition(":")
    if not colon:
        place, _, name = name.partition(".")
    if not (place and name) or (name == "py" and not colon):
        raise ArgumentError(f"--against takes file.py:function or torch.function, not '{text}'.")
    try:
        if not place.endswith(".py"):
            return reduce(_member, name.split("."), importlib.import_module(place))  # type: ignore[return-value]
        for path in (Path(place).expanduser().absolute(), project / place):
            if path.is_file():
                return Block(path.parent, path, 1, reference=f"{path.name}:{name}").function
    except Exception as error:
        kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
        raise ArgumentError(f"--against {text} cannot be loaded. {kind}{error}") from error
    raise ArgumentError(f"--against names {place}, which is neither here nor in {project}.")


def _member(owner: Any, name: str) -> Any:
    if not hasattr(owner, name) and hasattr(owner, "__path__"):
        return importlib.import_module(f"{owner.__name__}.{name}")
    return getattr(owner, name)


def _as_taken(function: Callable[..., Any], given: Arguments) -> tuple[list[Any], dict[str, Any]]:
    """By name if the function has our names, as a test's reference does; or else in order."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    except (TypeError, ValueError):
        parameters, takes_any = [], True  # torch's built-in functions have no signature.
    names = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    keywords = {name: each for name, each in given.extras.items() if name in names}
    keywords |= {name: each for name, each in given.keywords.items() if takes_any or name in names}
    if all(name in names for name, _ in given.positional):
        return [], keywords | {str(name): each for name, each in given.positional}
    for each in parameters[: len(given.positional)]:
        if each.name not in given.keywords:
            keywords.pop(each.name, None)
    return [each for _, each in given.positional], keywords


class _Side:
    def __init__(
        self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]
    ) -> None:
        self._function, self._args, self._kwargs = function, args, kwargs

    @contextmanager
    def open(self, session: Session) -> Iterator[Runner]:
        def placed(leaf: Any) -> Any:
            # A copy, since the function may work in place.
            return session.to_torch(leaf.copy("K")) if isinstance(leaf, np.ndarray) else leaf

        args, kwargs = map_leaves((self._args, self._kwargs), placed)

        def call() -> Any:
            try:
                return self._function(*args, **kwargs)
            except Exception as error:
                name = getattr(self._function, "__name__", repr(self._function))
                given = ", ".join([*(type(x).__name__ for x in args), *(f"{k}=" for k in kwargs)])
                raise ArgumentError(
                    f"The torch function failed as {name}({given}). {type(error).__name__}: {error}"
                ) from error

        def check(result: Any) -> None:
            if not any(map(session.torch.is_tensor, leaves(result))):
                kinds = dict.fromkeys(type(each).__name__ for each in leaves(result))
                raise ArgumentError(
                    "`against` must return a torch tensor, or several, and it returned "
                    f"{', '.join(kinds) or 'nothing'}."
                )

        with torch_runner(session, call, check) as runner:
            yield runner
