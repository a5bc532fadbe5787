"""Environment variables that turn something on or off."""

import os


def switch(name: str, default: bool = False) -> bool:
    setting = os.environ.get(name, "").strip().lower()
    return setting not in ("0", "false", "no", "off") if setting else default
