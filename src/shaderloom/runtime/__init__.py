"""Devices, memory, pipelines and commands. It knows no operator.

Importing this package needs no Vulkan loader; opening a device does.
"""

from shaderloom.runtime.adapters import list_devices
from shaderloom.runtime.binder import Launch
from shaderloom.runtime.context import Stats
from shaderloom.runtime.device import Device
from shaderloom.runtime.instance import validation_messages
from shaderloom.runtime.memory import Buffer, HostMemory, Image, Memory
from shaderloom.runtime.recording import Recording
from shaderloom.runtime.tensor import Tensor
from shaderloom.runtime.timing import Timing

__all__ = [
    "Buffer",
    "Device",
    "HostMemory",
    "Image",
    "Launch",
    "Memory",
    "Recording",
    "Stats",
    "Tensor",
    "Timing",
    "list_devices",
    "validation_messages",
]
