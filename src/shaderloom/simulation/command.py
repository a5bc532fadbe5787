"""The command that runs Python on a simulated GPU."""

import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from shaderloom.simulation import apt, bundles, host, store
from shaderloom.simulation.gpus import Gpu, find_gpu

_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}
_LINKERS = {"amd64": "ld-linux-x86-64.so.2", "arm64": "ld-linux-aarch64.so.1"}
_STUBS = Path(__file__).with_name("stubs")
_STUB = "libstub.so"

# Whatever would choose another device, driver or layer, or change what the compiler does.
_DROPPED = (
    *("SHADERLOOM_CHECKED", "SHADERLOOM_DEVICE", "SHADERLOOM_VALIDATE", "LD_PRELOAD", "VK_"),
    *("ACO_", "AGX_", "AMD_", "AMDGPU_", "ANV_", "ASAHI_", "BIFROST_", "DRI_", "DRM_SHIM_", "FD_"),
    *("HK_", "INTEL_", "IR3_", "MESA_", "NIR_", "PAN_", "PANVK_", "RADV_", "TU_", "V3D_"),
)


def python_command(gpu: str, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The arguments and the whole environment of a Python whose only device is this GPU.

    On first use this fetches the driver into the cache, and says so on stderr. An emulated GPU
    gets Debian's Python, where NumPy and cffi are the only compiled packages.
    """
    chosen = find_gpu(gpu)
    host.check()
    driver, architecture = chosen.driver, chosen.architecture
    mesa = _libraries(store.install(bundles.mesa(driver.suite, architecture)), architecture)
    folders = [mesa]
    if driver.links_llvm:
        folders.append(_libraries(store.install(bundles.llvm(architecture)), architecture))
    folders.append(_compiled(driver.kernel if driver.own_stub else "quiet", chosen, mesa))
    # These go by their names alone, since the linker would split a path at its spaces.
    preload = [_STUB] if driver.own_stub else [_STUB, f"lib{driver.kernel}_noop_drm_shim.so"]

    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)
    }
    manifest = _manifest(chosen, mesa)
    environment |= {
        # A folder with no settings, in place of the host's and the user's.
        "DRIRC_CONFIGDIR": str(manifest.parent),
        "MESA_SHADER_CACHE_DISABLE": "true",
        "SHADERLOOM_VULKAN_LOADER": str(mesa / "libvulkan.so.1"),
        "VK_DRIVER_FILES": str(manifest),
        "VK_LOADER_LAYERS_DISABLE": "~all~",
        **chosen.variables,
    }
    if chosen.emulated:
        prefix = store.install(bundles.python(architecture))
        libraries = _libraries(prefix, architecture)
        folders += [libraries, libraries / "blas", libraries / "lapack"]
        python = str(prefix / "usr/bin/python3")
        environment |= _python_variables(prefix)
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
    else:
        # This Python needs a C library as new as the host's, and the driver one as new as Debian's.
        if host.glibc_version() > bundles.STABLE_GLIBC:
            folders.insert(0, host.glibc_folder())
        folders += map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
        preload += _newer_cpp_library(mesa)
        python = sys.executable
    command = [*_linker(chosen, folders), "--preload", ":".join(preload), python, *arguments]
    return command, environment


def _libraries(prefix: Path, architecture: str) -> Path:
    return prefix / f"usr/lib/{_MACHINES[architecture]}-linux-gnu"


def _newer_cpp_library(mesa: Path) -> list[str]:
    """conda's Python looks in its own folder first, whose libstdc++ may be too old for a driver."""
    own, debians = (
        (folder / "libstdc++.so.6").resolve() for folder in (Path(sys.base_prefix, "lib"), mesa)
    )
    is_older = own.exists() and int(own.suffix[1:]) < int(debians.suffix[1:])
    return [debians.name] if is_older else []


def _linker(gpu: Gpu, folders: Sequence[Path]) -> list[str]:
    """Run a program on these libraries, of which the first folder has the C library.

    Flags, unlike LD_LIBRARY_PATH and LD_PRELOAD, do not reach the programs that it starts.
    """
    linker = folders[0] / _LINKERS[gpu.architecture]
    command = [str(linker), "--library-path", ":".join(map(str, folders))]
    if not gpu.emulated:
        return command
    qemu = bundles.qemu(host.architecture(), _MACHINES[gpu.architecture])
    return [str(store.install(qemu) / qemu.members[0]), *command]


def _compiled(stub: str, gpu: Gpu, mesa: Path) -> Path:
    """Return the folder of `libstub.so`. tcc is tiny, and the host may have no compiler."""
    source = _STUBS / f"{stub}.c"
    tcc = store.install(bundles.compiler(gpu.architecture)) / "usr/bin/tcc"
    command = [*_linker(gpu, [mesa]), str(tcc), "-shared", "-nostdlib", str(source), "-o", _STUB]

    def compile_into(folder: Path, work: Path) -> None:
        apt.run(command, folder)

    text = b"".join(path.read_bytes() for path in (source, *sorted(_STUBS.glob("*.h"))))
    digest = hashlib.sha256(text).hexdigest()[:12]
    return store.made(f"{stub}-{digest}-{gpu.architecture}", compile_into)


def _manifest(gpu: Gpu, mesa: Path) -> Path:
    """Debian's manifest names no folder, so that it could find the host's driver."""
    library = Path("..", mesa.relative_to(store.root()), f"libvulkan_{gpu.driver.library}.so")
    # The loader asks the driver for its true version.
    icd = {"library_path": str(library), "api_version": "1.4.0"}

    def write(folder: Path, work: Path) -> None:
        (folder / "icd.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": icd}))

    name = f"icd-{gpu.driver.library}-{gpu.driver.suite}-{gpu.architecture}"
    return store.made(name, write) / "icd.json"


def _python_variables(prefix: Path) -> dict[str, str]:
    """Give Debian's Python its own compiled packages, and then the host's pure ones."""
    folders = [str(prefix / "usr/lib/python3/dist-packages")]
    folders += filter(None, os.environ.get("PYTHONPATH", "").split(":"))
    for package in ("shaderloom", "vulkan", "platformdirs", "filelock"):
        if (spec := importlib.util.find_spec(package)) and spec.origin:
            folders.append(str(Path(spec.origin).parents[1]))
    return {
        "PYTHONHOME": str(prefix / "usr"),
        "PYTHONNOUSERSITE": "1",
        "PYTHONPATH": ":".join(dict.fromkeys(folders)),
        # Debian's packages bring no bytecode, and compiling it under qemu is slow.
        "PYTHONPYCACHEPREFIX": str(store.root() / "bytecode"),
    }
