"""Runs PyTorch models: `compile` for exported programs, and a backend for `torch.compile`."""

from importlib.util import find_spec

if not find_spec("torch"):
    raise ModuleNotFoundError(
        "Running models needs PyTorch: pip install 'shaderloom[torch]'", name="torch"
    )

from shaderloom.torch.backend import register_backend
from shaderloom.torch.exported import compile
from shaderloom.torch.program import TorchProgram
from shaderloom.torch.served import lower

__all__ = ["TorchProgram", "compile", "lower"]

register_backend()
