"""The public device and tensor: the runtime's, joined to the operators."""

from shaderloom.eager.device import Device, chosen_device, current_device, open_device
from shaderloom.eager.running import PreparedCall
from shaderloom.eager.tensor import Tensor

__all__ = ["Device", "PreparedCall", "Tensor", "chosen_device", "current_device", "open_device"]
