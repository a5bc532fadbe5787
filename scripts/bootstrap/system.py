"""Compilers, lavapipe, and Vulkan's loader, validation layer and headers, from the system."""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from bootstrap.steps import SetupError, call, locked, say

INSTALL_OPTIONS = {
    "apt-get": ["install", "-qq", "--yes", "--no-install-recommends"],
    "dnf": ["install", "--assumeyes"],
    "pacman": ["--sync", "--needed", "--noconfirm"],
}
PACKAGES = {
    "apt-get": {
        "compiler": ["glslc", "glslang-tools", "spirv-tools"],
        "loader": ["libvulkan1"],
        "lavapipe": ["mesa-vulkan-drivers"],
        "validation layer": ["vulkan-validationlayers"],
        "headers": ["libvulkan-dev"],
    },
    "dnf": {
        "compiler": ["glslc", "glslang", "spirv-tools"],
        "loader": ["vulkan-loader"],
        "lavapipe": ["mesa-vulkan-drivers"],
        "validation layer": ["vulkan-validation-layers"],
        "headers": ["vulkan-headers"],
    },
    "pacman": {
        "compiler": ["shaderc", "glslang", "spirv-tools"],
        "loader": ["vulkan-icd-loader"],
        "lavapipe": ["vulkan-swrast"],
        "validation layer": ["vulkan-validation-layers"],
        "headers": ["vulkan-headers"],
    },
}
ADVICE = "micromamba needs no root, and SHADERLOOM_SETUP=none goes on with what is installed."


def ensure(*, validation: bool) -> None:
    """Install what is missing. Nothing is stamped, since others change the system too."""
    if _missing(validation):
        with locked():
            if missing := _missing(validation):
                _install(missing)


def has_validation_layer(env: Mapping[str, str]) -> bool:
    if chosen := env.get("VK_LAYER_PATH"):
        folders = [Path(part) for part in chosen.split(os.pathsep)]
    else:
        folders = _manifest_folders("explicit_layer.d")
    return any((folder / "VkLayer_khronos_validation.json").exists() for folder in folders)


def _manifest_folders(kind: str) -> list[Path]:
    roots = ["/etc", "/usr/local/share", "/usr/share"]
    roots += filter(None, os.environ.get("XDG_DATA_DIRS", "").split(os.pathsep))
    return [Path(root, "vulkan", kind) for root in roots]


def _has_loader() -> bool:
    try:
        ctypes.CDLL(os.environ.get("SHADERLOOM_VULKAN_LOADER") or "libvulkan.so.1")
    except OSError:
        return False
    return True


def _has_headers() -> bool:
    roots = filter(None, [os.environ.get("VULKAN_SDK"), "/usr/local", "/usr"])
    return any(Path(root, "include", "vulkan", "vulkan_core.h").exists() for root in roots)


def _missing(validation: bool) -> list[str]:
    env = os.environ
    compilers = [env.get("SHADERLOOM_COMPILER", ""), "glslc", "glslang", "glslangValidator"]
    drivers_chosen = bool(env.get("VK_DRIVER_FILES") or env.get("VK_ICD_FILENAMES"))
    has_lavapipe = any(any(folder.glob("lvp_icd*.json")) for folder in _manifest_folders("icd.d"))
    present = {
        "compiler": any(map(shutil.which, compilers)),
        "loader": _has_loader(),
        "lavapipe": has_lavapipe or drivers_chosen,
        # A layer of the system's would not be found on a path that the user chose.
        "validation layer": not validation or "VK_LAYER_PATH" in env or has_validation_layer(env),
        "headers": not validation or _has_headers(),
    }
    return [part for part, found in present.items() if not found]


def _install(missing: list[str]) -> None:
    manager = next(filter(shutil.which, PACKAGES), None)
    if manager is None:
        raise SetupError(
            f"missing: {', '.join(missing)}. Found no conda and none of {', '.join(PACKAGES)} "
            f"to install with. {ADVICE}"
        )
    packages = [package for part in missing for package in PACKAGES[manager][part]]
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if sudo and not shutil.which("sudo"):
        raise SetupError(f"ask root to install {', '.join(packages)} with {manager}. {ADVICE}")

    say(f"installing {', '.join(packages)} with {' '.join([*sudo, manager])}")
    if manager == "apt-get":
        sudo += ["env", "DEBIAN_FRONTEND=noninteractive"]
        call([*sudo, "apt-get", "update", "-qq"], ADVICE)
        if "glslc" in packages and not _apt_offers("glslc"):
            say("this release has no glslc; glslang will do, more slowly")
            packages.remove("glslc")
    call([*sudo, manager, *INSTALL_OPTIONS[manager], *packages], ADVICE)


def _apt_offers(package: str) -> bool:
    return subprocess.run(["apt-cache", "show", package], capture_output=True).returncode == 0
