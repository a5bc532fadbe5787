"""Every error that shaderloom raises is an `Error`."""

from collections.abc import Iterable
from os import PathLike


class Error(Exception):
    """The base of all shaderloom errors."""


class SourceError(Error):
    """A variant file or a template is wrong. `path` and `line` say where."""

    def __init__(
        self, message: str, path: str | PathLike[str] | None = None, line: int | None = None
    ) -> None:
        place = "".join(f"{part}:" for part in (path, line) if part is not None)
        super().__init__(f"{place} {message}" if place else message)
        self.path = path
        self.line = line


class BuildError(Error):
    """A library could not be compiled or written."""


class LibraryError(Error):
    """A built library is missing, damaged or from a newer release."""


class KernelLookupError(Error, LookupError):
    """No variant matches a lookup, or the device can run none of those that do."""


class ArgumentError(Error, ValueError):
    """An argument is missing, unknown, or of the wrong type, shape or value."""


class UnsupportedError(Error):
    """The request is valid, but beyond this device or this library."""


class DeviceError(Error):
    """Vulkan is unavailable, a call to it failed, or the device is closed."""


class OutOfMemoryError(DeviceError):
    """The device or the host has no memory left."""


class DeviceLostError(DeviceError):
    """The driver gave the device up. Only `close()` still works."""


class IndexOutOfRangeError(Error, IndexError):
    """A kernel met an index outside its tensor. Raised where its result is read or waited for."""


class DivisionByZeroError(Error, ZeroDivisionError):
    """A kernel divided an integer by zero. Raised where its result is read or waited for."""


class CheckError(Error):
    """A checked device found an access out of bounds, or a race in shared memory."""


def did_you_mean(word: object, choices: Iterable[object]) -> str:
    """Return a sentence, with a leading space, naming the nearest choice; or nothing."""
    import difflib

    by_folded = {str(choice).casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(word).casefold(), by_folded, n=1)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""
