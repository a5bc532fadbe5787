"""Operators: their traits, their table, and how a call finds the device or graph that runs it."""

from __future__ import annotations

import enum
import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial, update_wrapper
from typing import Any, TypeVar, overload

from shaderloom.core.errors import ArgumentError
from shaderloom.core.sizes import Size
from shaderloom.ops.planning import current
from shaderloom.registry import Registry

Definition = TypeVar("Definition", bound=Callable[..., Any])

OPERATORS: dict[str, Operator] = {}
"""Those of `sl.ops`."""
UNLISTED: dict[str, Operator] = {}
"""Users' operators, and those that only a graph's passes call."""

NO_WRITES = "Operators return new tensors: there are no in-place or out= forms."

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
# Arguments that torch takes, and those of their values that ask for nothing here.
_IGNORED_VALUES = {
    "layout": ("None", "torch.strided"),
    # A memory format changes no value.
    "memory_format": (
        "None",
        "torch.preserve_format",
        "torch.contiguous_format",
        "torch.channels_last",
        "torch.channels_last_3d",
    ),
    "out": ("None",),
    "pin_memory": ("None", "False"),
    "requires_grad": ("False",),
}


class Trait(enum.Flag):
    """What a graph's passes may know of an operator."""

    NONE = 0
    ELEMENTWISE = enum.auto()
    """It launches only elementwise rows, which fusion may gather."""
    RESHAPE = enum.auto()
    """Its result has its input's elements, in their order."""
    STRIDED_VIEW = enum.auto()
    MOVES = enum.auto()
    """It copies elements, and computes nothing."""
    FILLS = enum.auto()
    """A scalar argument becomes elements of its result."""
    WIDE_RANGE = enum.auto()
    """Its operands and its result may differ by orders of magnitude, as those of a square do."""
    PERIODIC = enum.auto()
    """Its operand is an angle, whose absolute error counts however large it is."""
    REDUCES = enum.auto()
    """Each element of its result is a statistic of many."""
    ACCUMULATES = enum.auto()
    """It reduces in float32, to a result that 16 bits may not hold."""
    COUNTS = enum.auto()
    """Its floats are counts, which 16 bits would round."""
    SOFTMAX = enum.auto()
    """It takes scores, of which very low ones are masked."""
    EPILOGUE = enum.auto()
    """It takes the keywords of `Epilogue`."""
    FIXED_DTYPES = enum.auto()
    """It is a user's, and no option changes the dtypes that it was recorded with."""
    RAW = enum.auto()
    """It is a bare allocation or dispatch, which is never merged with another or folded."""
    INTERNAL = enum.auto()


class Operator:
    """Calls its definition, a pure function of planned tensors, through their device or graph."""

    def __init__(
        self,
        definition: Callable[..., Any],
        name: str | None = None,
        traits: Trait = Trait.NONE,
        *,
        writes: Sequence[str] = (),
        reuses: Sequence[str] = (),
        rows: Registry | None = None,
    ) -> None:
        update_wrapper(self, definition, updated=())
        self.definition, self.name, self.traits = definition, name or definition.__name__, traits
        self.writes = writes
        """The arguments that it writes in place."""
        self.reuses = reuses
        """Those whose memory its result takes, if nothing reads them afterwards."""
        self.rows = rows
        """For a row of a user's library: its kernels, which the caller's registry may lack."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for argument in (*args, *kwargs.values()):
            for each in argument if isinstance(argument, list | tuple) else (argument,):
                if run := getattr(getattr(each, "device", None), "run_operator", None):
                    return run(self, args, kwargs)
        if self.makes_tensors:
            executor = self._executor(kwargs.get("device"))
            return executor.run_operator(self, args, {**kwargs, "device": executor})
        hints = [each.annotation for each in self.signature.parameters.values()]
        is_number = args and isinstance(args[0], int | float) and self.name in OPERATORS
        if is_number and _conforms(args[0], hints[0]):
            # As in torch, add(1, 2) is a 0-dim tensor.
            number = OPERATORS["full"]((), args[0], device=self._executor(None))
            return self(number, *args[1:], **kwargs)
        raise ArgumentError(
            f"{self.name} takes a tensor on a device, and got none. Make one with tensor()."
        )

    def _executor(self, named: Any) -> Any:
        executor = current.executor() if named is None else named
        if not hasattr(executor, "run_operator"):
            raise ArgumentError(f"{self.name} needs an open Device, and got {executor!r}.")
        return executor

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.definition)

    @cached_property
    def makes_tensors(self) -> bool:
        """Whether it needs no tensor, and so takes its device as an argument."""
        return "device" in self.signature.parameters and "input" not in self.signature.parameters

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> inspect.BoundArguments:
        """Match a call's arguments to the parameters, under NumPy's and torch's names too."""
        own, renamed = self.signature.parameters, {}
        for name, value in kwargs.items():
            if name in _IGNORED_VALUES and name not in own and Trait.RAW not in self.traits:
                if str(value) not in _IGNORED_VALUES[name]:
                    refusal = NO_WRITES if name == "out" else f"{name}={value} is not supported."
                    raise ArgumentError(f"{self.name}: {refusal}")
                continue
            usual = name if name in own else _NUMPY_NAMES.get(name, name)
            renamed[usual if usual in own and usual not in kwargs else name] = value
        try:
            return self.signature.bind(*args, **renamed)
        except TypeError as problem:
            raise ArgumentError(f"{self.name}({', '.join(own)}): {problem}.") from None

    def plan(self, plan: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run the definition on a plan's tensors, refusing what its signature does not allow."""
        bound = self.bind(args, kwargs)
        for name, value in bound.arguments.items():
            parameter = self.signature.parameters[name]
            listed = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            if not listed and not _conforms(value, hint := parameter.annotation):
                got = "a tensor" if hasattr(value, "spec") else repr(value)[:60]
                raise ArgumentError(f"'{name}' of {self.name} takes {_spell(hint)}, not {got}.")
        if plan.images and Trait.FIXED_DTYPES not in self.traits:
            plan.refuse_images(self, bound.arguments)
        plan.registry = plan.registry.including(self.rows)
        checked, plan.checks_calls = plan.checks_calls, Trait.FIXED_DTYPES in self.traits
        try:
            return current.recording_into(
                plan, partial(self.definition, *bound.args, **bound.kwargs)
            )
        except ArgumentError as error:
            advice = plan.registry._target_advice(plan.capabilities)
            raise type(error)(f"{self.name}: {error}{advice}") from None
        finally:
            plan.checks_calls = checked

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


@overload
def operator(name: Definition, /) -> Definition: ...
@overload
def operator(
    name: str | None = None, /, *, _traits: Trait = ..., _reuses: Sequence[str] = ...
) -> Callable[[Definition], Definition]: ...
def operator(
    name: Any = None, /, *, _traits: Trait = Trait.NONE, _reuses: Sequence[str] = ()
) -> Any:
    """Make an operator of a function of tensors: `@operator("mylib::block")`, or `@operator`.

    It is planned once for each set of shapes, dtypes and scalars, and it records into graphs.
    """
    if callable(name):
        return _published(name, None, _traits, _reuses)
    if name is not None and not all(map(str.isidentifier, str(name).partition("::")[::2])):
        raise ArgumentError(f"An operator's name is like 'mylib::block', not {name!r}.")
    return partial(_published, name=name, traits=_traits, reuses=_reuses)


def _published(
    definition: Callable[..., Any], name: str | None, traits: Trait, reuses: Sequence[str]
) -> Operator:
    namespace = definition.__module__
    if name or not namespace.startswith("shaderloom."):
        name, traits = name or f"{namespace}::{definition.__name__}", traits | Trait.FIXED_DTYPES
    op = Operator(definition, name, traits, reuses=reuses)
    (UNLISTED if name or Trait.INTERNAL in traits else OPERATORS)[op.name] = op
    return op


def _conforms(value: object, hint: Any) -> bool:
    """Hints that are not plain classes, unions or sequences of them take anything."""
    origin = typing.get_origin(hint)
    if origin in (types.UnionType, typing.Union):
        return any(_conforms(value, option) for option in typing.get_args(hint))
    if origin is Sequence:
        item = typing.get_args(hint)[0]
        return isinstance(value, list | tuple) and all(_conforms(each, item) for each in value)
    if _is_tensor_class(hint):
        return hasattr(value, "spec")
    if hint in (int, float):
        return isinstance(value, Size | int | hint) and not (hint is int and type(value) is bool)
    return isinstance(value, hint) if hint in (bool, str, types.NoneType) else True


def _is_tensor_class(hint: Any) -> bool:
    return isinstance(hint, type) and hasattr(hint, "ndim")


def _spell(hint: Any) -> str:
    options = [_spell(option) for option in typing.get_args(hint)]
    if typing.get_origin(hint) is Sequence:
        return f"a list of ({options[0]})"
    name = "None" if hint is types.NoneType else getattr(hint, "__name__", str(hint))
    return " or ".join(options) or ("a tensor" if _is_tensor_class(hint) else name)
