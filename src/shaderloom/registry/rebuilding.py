"""Standard kernels built again with other template variables, such as a user's GLSL expression."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from shaderloom.registry.kernel import Kernel

rebuilders: list[Callable[[str, Mapping[str, str]], Kernel]] = []
"""Filled by the top-level package, since the registry may not know the compiler."""


@lru_cache(maxsize=256)
def rebuilt(name: str, **variables: str) -> Kernel:
    return rebuilders[-1](name, variables)
