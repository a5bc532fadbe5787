"""Images whose extent and format are the user's: their specs, and the data that they take."""

import operator
from collections.abc import Sequence

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import ArgumentError
from shaderloom.core.formats import ImageFormat
from shaderloom.core.specs import Shape, TensorSpec, image_spec, texture_extent
from shaderloom.runtime.host import Array


def spec_of_image(
    shape: Shape | None,
    extent: Sequence[int] | None,
    image_format: ImageFormat,
    storage: str | None,
    device: Capabilities,
) -> TensorSpec:
    """Describe an image by the shape of its data, or its extent, or both."""
    sizes = None if extent is None else _sizes(extent)
    channels = () if image_format.channels == 1 else (image_format.channels,)
    if storage is None and sizes:
        storage = "texture2d" if sizes[2] == 1 else "texture"
    if shape is None:
        if sizes is None:
            raise ArgumentError("An image needs its data, or extent=(width, height).")
        is_flat = storage == "texture2d" and sizes[2] == 1
        shape = (*sizes[: 2 if is_flat else 3][::-1], *channels)
    if storage is None:
        # Without a dimension for its one channel, a 3D image has three too.
        is_deep = len(shape) > 3 or (len(shape) == 3 and not channels and shape[2] != 1)
        storage = "texture" if is_deep else "texture2d"
    spec = image_spec(shape, image_format, str(storage), device)
    if sizes and sizes != (own := texture_extent(shape, image_format, spec.storage, device)):
        raise ArgumentError(f"Data of shape {shape} has the extent {own}, not {sizes}.")
    return spec


def check_texels(array: Array, image_format: ImageFormat) -> None:
    """Refuse fractions, which would be cut to the integers that the format stores."""
    if image_format.kind != "float" and array.dtype.kind not in "biu":
        least, most = image_format.element.bounds
        scaled = image_format.is_normalized
        hint = f" A shader sees {most} as 1.0, so multiply by that and round." * scaled
        raise ArgumentError(
            f"An image of {image_format} takes integers from {least} to {most}, "
            f"and the data is {array.dtype}.{hint}"
        )


def _sizes(extent: Sequence[int]) -> tuple[int, int, int]:
    try:
        sizes = tuple(map(operator.index, extent))
    except TypeError:
        sizes = ()
    if len(sizes) not in (2, 3):
        raise ArgumentError(f"An extent is a width, a height and perhaps a depth, not {extent!r}.")
    return sizes[0], sizes[1], (*sizes, 1)[2]
