"""Compilers, lavapipe, and Vulkan's loader, validation layer and headers, from conda-forge."""

import json
import os
import shutil
from pathlib import Path

from bootstrap.steps import VENV, SetupError, add_path, call, once, say

TOOLCHAIN = VENV / "toolchain"
TOOLCHAIN_PACKAGES = ["glslang", "shaderc", "spirv-tools", "libvulkan-loader", "mesa-lavapipe"]
# A prefix of its own, so that adding it never touches files that a running command has open.
VALIDATION = VENV / "validation"
VALIDATION_PACKAGES = ["vulkan-validation-layers"]
# Likewise, and because beside the loader they would hold it back to their own version.
HEADERS = VENV / "headers"
HEADER_PACKAGES = ["libvulkan-headers"]

# All that goes on the library path. The whole of the prefix's lib would also replace libdrm,
# libxcb and the like under a GPU's driver. The C++ runtime is here because NumPy would otherwise
# load the system's first, which may be too old for lavapipe and the layer.
EXPOSED = TOOLCHAIN / "exposed"
EXPOSED_LIBRARIES = ["libvulkan.so.1", "libstdc++.so.6", "libgcc_s.so.1"]
LAYER_MANIFEST = VALIDATION / "layers" / "VkLayer_khronos_validation.json"


def available() -> bool:
    return (EXPOSED / EXPOSED_LIBRARIES[0]).exists() or _installer() is not None


def ensure(*, validation: bool) -> None:
    inputs = (str(VENV), TOOLCHAIN_PACKAGES, EXPOSED_LIBRARIES)
    once("toolchain", inputs, EXPOSED, _install_toolchain)
    if validation:
        once("validation", (str(VENV), VALIDATION_PACKAGES), LAYER_MANIFEST, _install_validation)
        product = TOOLCHAIN / "include" / "vulkan"
        once("headers", (str(VENV), HEADER_PACKAGES), product, _install_headers)


def activate(env: dict[str, str]) -> None:
    add_path(env, "PATH", TOOLCHAIN / "bin", first=True)
    add_path(env, "LD_LIBRARY_PATH", EXPOSED, first=True)
    # Added to the system's drivers. The loader ignores this when VK_DRIVER_FILES is set.
    for driver in TOOLCHAIN.glob("share/vulkan/icd.d/*.json"):
        add_path(env, "VK_ADD_DRIVER_FILES", driver, first=False)
    if LAYER_MANIFEST.exists():
        add_path(env, "VK_LAYER_PATH", LAYER_MANIFEST.parent, first=False)


def _installer() -> str | None:
    # The variables find an installer that the shell knows only as a function.
    variables = [os.environ.get(name, "") for name in ("MAMBA_EXE", "CONDA_EXE")]
    names = ["micromamba", "mamba", "conda", *variables]
    return next(filter(None, map(shutil.which, names)), None)


def create(prefix: Path, packages: list[str]) -> None:
    installer = _installer()
    if installer is None:
        raise SetupError(
            "found no micromamba, mamba or conda. Install one, or set SHADERLOOM_SETUP=system."
        )
    say(f"installing {', '.join(packages)} from conda-forge with {Path(installer).name}")
    shutil.rmtree(prefix, ignore_errors=True)
    channel = ["--override-channels", "--channel", "conda-forge"]
    call(
        [installer, "create", "--quiet", "--yes", "--prefix", str(prefix), *channel, *packages],
        "SHADERLOOM_SETUP=system uses the system's package manager instead.",
    )


def _install_toolchain() -> None:
    create(TOOLCHAIN, TOOLCHAIN_PACKAGES)
    EXPOSED.mkdir()
    for name in EXPOSED_LIBRARIES:
        (EXPOSED / name).symlink_to(Path("..", "lib", name))


def _install_headers() -> None:
    create(HEADERS, HEADER_PACKAGES)
    # Beside the compilers, as in the Vulkan SDK, where the C runtime's tests look for them.
    for name in ("vk_video", "vulkan"):
        link = TOOLCHAIN / "include" / name
        link.parent.mkdir(exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(HEADERS / "include" / name)


def _install_validation() -> None:
    create(VALIDATION, VALIDATION_PACKAGES)
    # The package's manifest names its library without a folder, and a search for that name finds
    # the system's older layer, silently.
    packaged = VALIDATION / "share" / "vulkan" / "explicit_layer.d" / LAYER_MANIFEST.name
    manifest = json.loads(packaged.read_text(encoding="utf-8"))
    manifest["layer"]["library_path"] = str(VALIDATION / "lib" / manifest["layer"]["library_path"])
    LAYER_MANIFEST.parent.mkdir()
    LAYER_MANIFEST.write_text(json.dumps(manifest), encoding="utf-8")
