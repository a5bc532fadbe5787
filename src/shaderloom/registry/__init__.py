"""Built kernels: their records, the manifest that stores them, and lookup."""

from shaderloom.registry.kernel import Kernel
from shaderloom.registry.registry import Registry, set_standard_locator

__all__ = ["Kernel", "Registry", "set_standard_locator"]
