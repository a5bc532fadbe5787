"""The standard operators, by the families of kernels that they launch."""
