"""Quantizes models through torchao's PT2E flow: a `Quantizer`, and `quantize` for one call."""

from importlib.util import find_spec

if not find_spec("torchao"):
    raise ModuleNotFoundError(
        "Quantizing needs torchao: pip install 'shaderloom[quantization]'", name="torchao"
    )

from shaderloom.torch.quantization.config import Config
from shaderloom.torch.quantization.flow import quantize
from shaderloom.torch.quantization.quantizer import Quantizer

__all__ = ["Config", "Quantizer", "quantize"]
