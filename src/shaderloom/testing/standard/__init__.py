"""The cases of the standard library's variants. PyTorch on the CPU gives the answers."""
