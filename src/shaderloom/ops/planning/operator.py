"""The table of operators, and how a call finds the device or the graph that runs it."""

from __future__ import annotations

import inspect
import types
import typing
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, update_wrapper
from typing import Any, Protocol, TypeVar, cast

from shaderloom.core.errors import ArgumentError
from shaderloom.registry import Registry

Definition = TypeVar("Definition", bound=Callable[..., Any])

OPERATORS: dict[str, Operator] = {}

NO_WRITES = "Operators return new tensors: there are no in-place or out= forms."

_NUMPY_NAMES = {"axis": "dim", "keepdims": "keepdim"}
# Arguments that torch takes, and those of their values that ask for nothing here.
_IDLE = {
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


class Executor(Protocol):
    """What tensors name as their `device`: a device, a graph or a plan."""

    def run_operator(self, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any: ...


default_executors: list[Callable[[], Executor | None]] = []
"""Asked in turn for an executor, by a call that has no tensor and names no device."""

registry_finders: list[Callable[[], Iterable[Registry]]] = []
"""Asked for the registries in use, when `sl.ops.NAME` is not a standard operator."""


class Operator:
    """Calls its definition, a pure function of `Value`s, through the executor of its tensors."""

    def __init__(self, definition: Callable[..., Any]) -> None:
        update_wrapper(self, definition)
        self.definition, self.name = definition, definition.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for argument in (*args, *kwargs.values()):
            for each in argument if isinstance(argument, list | tuple) else (argument,):
                if run := getattr(getattr(each, "device", None), "run_operator", None):
                    return run(self, args, kwargs)
        parameters = self.signature.parameters
        first = next(iter(parameters.values()))
        if "device" in parameters and first.name != "input":
            executor = self._executor(kwargs.get("device"))
            return executor.run_operator(self, args, {**kwargs, "device": executor})
        if args and isinstance(args[0], int | float) and _conforms(args[0], first.annotation):
            # As in torch, add(1, 2) is a 0-dim tensor.
            number = OPERATORS["full"]((), args[0], device=self._executor(None))
            return self(number, *args[1:], **kwargs)
        raise ArgumentError(
            f"{self.name} takes a tensor on a device, and got none. Make one with tensor()."
        )

    def _executor(self, named: Any) -> Executor:
        found = (executor for find in default_executors if (executor := find()))
        executor = next(found, None) if named is None else named
        if not hasattr(executor, "run_operator"):
            raise ArgumentError(f"{self.name} needs an open Device, and got {executor!r}.")
        return cast(Executor, executor)

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.definition, eval_str=True)

    def checked_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Run the definition, refusing arguments that its signature does not allow."""
        kwargs = self._own_names(kwargs)
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as problem:
            takes = ", ".join(self.signature.parameters)
            raise ArgumentError(f"{self.name}({takes}): {problem}.") from None
        for name, value in bound.arguments.items():
            if not _conforms(value, hint := self.signature.parameters[name].annotation):
                got = "a tensor" if hasattr(value, "spec") else repr(value)[:60]
                raise ArgumentError(f"'{name}' of {self.name} takes {_spell(hint)}, not {got}.")
        try:
            return self.definition(*args, **kwargs)
        except ArgumentError as error:
            raise type(error)(f"{self.name}: {error}") from None

    def _own_names(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        own, renamed = self.signature.parameters, {}
        for name, value in kwargs.items():
            if name in _IDLE and name not in own:
                if str(value) not in _IDLE[name]:
                    refusal = NO_WRITES if name == "out" else f"{name}={value} is not supported."
                    raise ArgumentError(f"{self.name}: {refusal}")
                continue
            usual = _NUMPY_NAMES.get(name, name)
            renamed[usual if usual in own and usual not in kwargs else name] = value
        return renamed

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


def operator(definition: Definition) -> Definition:
    """Publish a definition as `sl.ops.NAME`."""
    OPERATORS[definition.__name__] = Operator(definition)
    return cast(Definition, OPERATORS[definition.__name__])


def _conforms(value: object, hint: Any) -> bool:
    origin = typing.get_origin(hint)
    if origin in (types.UnionType, typing.Union):
        return any(_conforms(value, option) for option in typing.get_args(hint))
    if origin is Sequence:
        item = typing.get_args(hint)[0]
        return isinstance(value, list | tuple) and all(_conforms(each, item) for each in value)
    if hint in (Any, inspect.Parameter.empty):
        return True
    if hint is int and isinstance(value, bool):
        return False
    return isinstance(value, int | float if hint is float else hint)


def _spell(hint: Any) -> str:
    options = [_spell(option) for option in typing.get_args(hint)]
    if typing.get_origin(hint) is Sequence:
        return f"a list of ({options[0]})"
    return " or ".join(options) or {"Value": "a tensor", "NoneType": "None"}.get(
        hint.__name__, hint.__name__
    )
