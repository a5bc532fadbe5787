"""Operators with PyTorch's names, arguments and answers: `sl.ops.NAME(...)`."""

from typing import Any

from shaderloom.core.errors import did_you_mean


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    from importlib import import_module, util

    if util.find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    operators = import_module(f"{__name__}.catalog").operators()
    if name not in operators:
        raise AttributeError(f"There is no operator '{name}'.{did_you_mean(name, operators)}")
    globals()[name] = operators[name]
    return operators[name]


def __dir__() -> list[str]:
    return sorted(__getattr__("catalog").operators())
