"""Built kernels: their records, the manifest that stores them, and lookup."""

from shaderloom.registry.kernel import Kernel
from shaderloom.registry.registry import Registry

__all__ = ["Kernel", "Registry"]
