"""Telling which revision of ExecuTorch some sources are from, where that changes the build."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from shaderloom.core.errors import BuildError

UNSUPPORTED = "ExecuTorch releases before 0.4 are not supported"

_BOOL_TENSOR = re.compile(rb"""layout_declare_(tensor|buffer|image|sampler)\([^)]*["']bool["']""")


def refuse_early_checkout(inputs: Sequence[Path]) -> None:
    """Before 0.4 the generator lay in `runtime/api`, and declared buffers in another way."""
    for folder in inputs:
        for parent in folder.resolve().parents[:4]:
            for generator in (parent / "api", parent / "runtime/api"):
                if (generator / "gen_vulkan_spv.py").is_file():
                    raise BuildError(
                        f"{UNSUPPORTED}, and {folder} is in a checkout of one. "
                        f"Use its own {generator / 'gen_vulkan_spv.py'}, or a later release."
                    )


def has_old_types(dtypes: Sequence[Any], sources: Iterable[bytes]) -> bool:
    """Whether unsigned texels are `ivec4`, as they were until `bool` tensors came, after 0.6.

    `dtypes` are the values of the `DTYPE` axes. Later generators refuse `int` and `uint` there.
    """
    if "int32" in dtypes or "bool" in dtypes or not ("int" in dtypes or "uint" in dtypes):
        return False
    return not any(map(_BOOL_TENSOR.search, sources))
