"""Runs PyTorch models: `compile` for exported programs, and a backend for `torch.compile`."""

from shaderloom.torch.backend import register_backend
from shaderloom.torch.exported import compile
from shaderloom.torch.program import TorchProgram

__all__ = ["TorchProgram", "compile"]

register_backend()
