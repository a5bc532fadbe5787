"""Installs what `.ci/check-c` needs, from conda-forge, into the folder given."""

import sys
from pathlib import Path

from bootstrap import conda
from bootstrap.steps import SetupError

# What the formatter writes and what the linter finds both depend on the version.
LLVM = "22.1.0"
PACKAGES = [
    *("c-compiler", "cmake", "make", "ninja", "libvulkan-headers", "libvulkan-loader"),
    *("cxx-compiler", "gcc_impl_linux-aarch64", "gcc_impl_win-64"),
    *(f"{name}={LLVM}" for name in ("clang", "clang-tools", "compiler-rt")),
    f"llvm-tools={LLVM.partition('.')[0]}",
]

if __name__ == "__main__":
    if len(sys.argv) != 2 or Path(sys.argv[1]).exists():
        sys.exit("usage: install_c_tools.py NEW_FOLDER")
    try:
        conda.create(Path(sys.argv[1]).absolute(), PACKAGES)
    except SetupError as error:
        sys.exit(str(error))
