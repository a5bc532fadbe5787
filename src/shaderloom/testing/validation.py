"""Opening a device for tests, and hearing the validation layer."""

import os
from typing import Any

from shaderloom.core.errors import DeviceError
from shaderloom.eager import Device
from shaderloom.runtime import validation_messages


def open_device(**options: Any) -> Device:
    """Open the default device. Unless the user has chosen, validate if the layer is there."""
    if os.environ.get("SHADERLOOM_VALIDATE"):
        return Device(**options)
    try:
        return Device(validate=True, **options)
    except DeviceError:
        return Device(validate=False, **options)


def take_messages() -> list[str]:
    messages = list(dict.fromkeys(validation_messages))
    validation_messages.clear()
    return messages
