"""Operators with PyTorch's names, arguments and answers: `sl.ops.NAME(...)`."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    from importlib import import_module, util

    if util.find_spec(f"{__name__}.{name}"):
        return import_module(f"{__name__}.{name}")
    catalog = import_module(f"{__name__}.catalog")
    if op := catalog.operators().get(name):
        globals()[name] = op
    elif not (op := catalog.users_row(name)):
        raise AttributeError(f"There is no operator '{name}'.{catalog.explain_unknown(name)}")
    return op


def __dir__() -> list[str]:
    return sorted(__getattr__("catalog").operators())
