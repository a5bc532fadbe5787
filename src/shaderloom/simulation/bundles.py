"""The sets of Debian packages that simulated GPUs are made of. Each is fetched when needed."""

from dataclasses import dataclass

STABLE = "trixie"
BACKPORTS = f"{STABLE}-backports"
STABLE_GLIBC = (2, 41)

_LLVM = "libllvm19"
_RUNTIME = ("libc6", "libgcc-s1", "libstdc++6")


@dataclass(frozen=True)
class Bundle:
    name: str
    architecture: str
    packages: tuple[str, ...]
    without: tuple[str, ...] = ()
    """Dependencies to leave out, with whatever only they depend on."""
    suite: str = STABLE
    members: tuple[str, ...] = ("usr/lib",)
    """The files and folders to keep."""

    @property
    def folder_name(self) -> str:
        return f"{self.name}-{self.suite}-{self.architecture}"


def mesa(suite: str, architecture: str) -> Bundle:
    """The drivers, their shims, the Vulkan loader, and the C library that the others use too."""
    packages = ("mesa-vulkan-drivers", "mesa-drm-shim", "libvulkan1")
    return Bundle("mesa", architecture, packages, (_LLVM,), suite)


def llvm(architecture: str) -> Bundle:
    return Bundle("llvm", architecture, (_LLVM,), _RUNTIME)


def compiler(architecture: str) -> Bundle:
    return Bundle("tcc", architecture, ("tcc",), _RUNTIME, members=("usr/bin/tcc",))


def python(architecture: str) -> Bundle:
    packages = ("python3-minimal", "python3-numpy", "python3-cffi-backend")
    without = (*_RUNTIME, "dpkg", "tzdata")
    return Bundle("python", architecture, packages, without, members=("usr/bin", "usr/lib"))


def qemu(architecture: str, machine: str) -> Bundle:
    members = (f"usr/bin/qemu-{machine}",)
    return Bundle(f"qemu-{machine}", architecture, ("qemu-user",), members=members)
