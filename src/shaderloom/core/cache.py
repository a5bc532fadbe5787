"""Where every cache lives."""

import os
from pathlib import Path


def cache_root() -> Path:
    """Return `SHADERLOOM_CACHE`, or else the user's cache folder. It may not exist yet."""
    if chosen := os.environ.get("SHADERLOOM_CACHE"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("shaderloom")
