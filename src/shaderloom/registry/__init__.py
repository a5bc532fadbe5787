"""Built kernels: their records, the manifest that stores them, and lookup."""
