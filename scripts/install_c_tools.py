"""Installs what examples/c needs, from conda-forge, into the folder given."""

import sys
from pathlib import Path

from bootstrap import conda
from bootstrap.steps import SetupError

PACKAGES = ["c-compiler", "cmake", "make", "ninja", "libvulkan-headers", "libvulkan-loader"]

if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("usage: install_c_tools.py NEW_FOLDER")
    try:
        conda.create(Path(sys.argv[1]).absolute(), PACKAGES)
    except SetupError as error:
        sys.exit(str(error))
