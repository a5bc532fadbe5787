"""Reading the JSON files that one command writes and another takes as an argument."""

import json
from os import PathLike
from pathlib import Path
from typing import Any

from shaderloom.core.errors import ArgumentError


def read_document(
    path: str | PathLike[str], format: str, version: int, *, what: str, writer: str
) -> dict[str, Any]:
    """Check the file's format and version. `what` and `writer`, a command, are for the message."""
    try:
        # From bytes, since a Windows shell redirects output as UTF-16 or with a byte-order mark.
        document = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise ArgumentError(f"{path} cannot be read ({error.strerror}).") from None
    except (ValueError, RecursionError) as error:
        raise ArgumentError(f"{path} is not JSON: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != format:
        raise ArgumentError(f"{path} is not {what}. `{writer}` writes one.")
    if (found := document.get("version")) != version:
        raise ArgumentError(f"{path} has version {found!r}, and this release reads {version}.")
    return document
