"""Lowers quantized models, whichever quantizer made them. It needs no torchao."""

from shaderloom.torch.quantized_lowering.calls import LIFTED_SCALAR, QuantizedCalls

__all__ = ["LIFTED_SCALAR", "QuantizedCalls"]
