"""Whether a tensor suits the buffer, the image or the reference that a shader declares."""

from shaderloom.core.errors import ArgumentError, LibraryError, UnsupportedError
from shaderloom.core.formats import FORMATS
from shaderloom.core.specs import TensorSpec
from shaderloom.registry.bindings import holds, storage_of
from shaderloom.registry.interface import Binding
from shaderloom.runtime.memory import Image, Memory
from shaderloom.runtime.struct_layouts import check_struct


def check_tensor(label: str, binding: Binding, spec: TensorSpec, has_layouts: bool = True) -> None:
    made = f" Make one with device.image(data, '{binding.image_format}')."
    hint = made * (binding.image_format in FORMATS)
    if spec.storage != storage_of(binding):
        raise ArgumentError(f"{label} takes a {storage_of(binding)}, not a {spec.storage}.{hint}")
    is_struct = spec.dtype.kind == "struct"
    if is_struct and binding.layouts:
        check_struct(label, binding, spec)
    elif is_struct and not has_layouts:
        raise LibraryError(
            f"{label} cannot take a structured tensor: its library is from a release that "
            "did not record layouts. Build it again."
        )
    elif is_struct or not holds(binding, spec.physical):
        held = f", held as {spec.physical}" if spec.physical is not spec.dtype else ""
        raise ArgumentError(
            f"{label} is declared with {_declared(binding)}, "
            f"and the tensor is {spec.dtype}{held}.{hint}"
        )
    check_dense(label, spec)


def check_dense(label: str, spec: TensorSpec) -> None:
    if not spec.is_dense:
        raise ArgumentError(
            f"{label} takes a dense tensor, and this is a view with strides "
            f"{spec.strides} and offset {spec.offset}. Copy it first."
        )


def check_image(label: str, binding: Binding, image: Image) -> None:
    if binding.dimensions and not holds(binding, FORMATS[image.format]):
        raise ArgumentError(f"{label} is declared with {_declared(binding)}, not {image.format}.")


def check_size(label: str, binding: Binding, memory: Memory) -> None:
    if memory.nbytes < binding.size:
        raise ArgumentError(f"{label} takes {binding.size} bytes or more, not {memory.nbytes}.")
    if binding.measured and binding.stride == 1 and not memory.nbytes:
        raise UnsupportedError(f"{label} is empty, and Vulkan would give it a length() of 1.")


def _declared(binding: Binding) -> str:
    scalars = binding.scalars or dict.fromkeys(member.scalar for member in binding.members)
    return binding.image_format or " and ".join(scalars)
