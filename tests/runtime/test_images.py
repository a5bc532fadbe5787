"""Images of the extent and the format that the user gives."""

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.core.formats import FORMATS
from shaderloom.testing.validation import open_device

SHARPEN = """
    layout(local_size_x = 4, local_size_y = 4) in;
    layout(binding = 0, rgba8) uniform readonly image2D source;
    layout(binding = 1, rgba8) uniform image2D result;
    void main() {
      ivec2 at = ivec2(gl_GlobalInvocationID.xy), size = imageSize(source);
      if (any(greaterThanEqual(at, size))) return;
      vec4 left = imageLoad(source, ivec2(max(at.x - 1, 0), at.y));
      imageStore(result, at, 2 * imageLoad(source, at) - left);
    }
"""
SAMPLE = """
    layout(binding = 0) uniform %ssampler3D source;
    layout(binding = 1) writeonly buffer Y { vec4 texel; vec4 size; };
    void main() {
      texel = vec4(texelFetch(source, ivec3(4, 2, 1), 0));
      size = vec4(textureSize(source, 0), 0);
    }
"""
DOUBLE = """
    layout(binding = 0, r32f) uniform image3D volume;
    void main() {
      ivec3 at = ivec3(gl_GlobalInvocationID);
      imageStore(volume, at, 2 * imageLoad(volume, at) + at.x);
    }
"""
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)


def sharpened(pixels):
    left = np.concatenate([pixels[:, :1], pixels[:, :-1]], axis=1)
    return np.clip(2 * pixels.astype(int) - left, 0, 255)


def test_an_rgba8_image_is_filtered_by_its_coordinates(any_device, shader):
    source = any_device.image(PIXELS, format="rgba8")
    result = any_device.image(extent=source.extent, format=source.format)
    assert (result.extent, result.shape, result.dtype) == ((7, 5, 1), (5, 7, 4), "uint8")
    any_device.dispatch(shader(SHARPEN), (2, 2), source=source, result=result)
    assert np.array_equal(result.numpy(), sharpened(PIXELS))


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_round_trips_and_is_sampled_as_glsl_says(device, shader, name):
    known = FORMATS[name]
    shape = (2, 3, 5, known.channels)
    data = np.random.default_rng(0).integers(-100 * (known.kind != "uint"), 100, shape)
    try:
        image = device.image(data, name)
    except sl.UnsupportedError as refusal:
        assert known.features
        pytest.skip(str(refusal))
    assert image.numpy().dtype == known.numpy
    assert np.array_equal(image.numpy(), data)
    assert np.array_equal(device.image(data[1], name).numpy(), data[1])

    prefix = {"float32": "", "int32": "i", "uint32": "u"}[known.sampled]
    device.dispatch(shader(SAMPLE % prefix), 1, source=image, Y=(y := device.empty((2, 4))))
    scale = {"rgb10_a2": 1023}.get(name, 1)
    if known.vulkan.endswith("NORM"):
        scale = known.element.bounds[1]
    wanted = data[1, 2, 4] / scale
    if name == "r11f_g11f_b10f":
        # Its red is the top of a float16, without the sign.
        wanted = (data[1, 2, 4].astype(np.uint16) << 4).view(np.float16)
    assert y.numpy()[0, : known.channels] == pytest.approx(wanted, rel=1e-3)
    assert y.tolist()[1] == [5, 3, 2, 0]


def test_half_floats_need_no_16_bit_features(narrow_device):
    image = narrow_device.image(PIXELS / 4, "rgba16f")
    assert image.format == "rgba16f"
    assert np.array_equal(image.numpy(), PIXELS / 4)


def test_one_channel_needs_no_dimension(device, shader):
    data = np.arange(30, dtype=np.float32).reshape(2, 3, 5)
    volume = device.image(extent=(5, 3, 2), format="r32f")
    volume.write(data)
    device.dispatch(shader(DOUBLE), volume.extent, volume=volume)
    assert np.array_equal(volume.numpy(), 2 * data + np.arange(5))
    assert device.image(data, "r32f").extent == (5, 3, 2)
    assert device.image(data[0], "r32f").extent == (5, 3, 1)
    assert device.image(data[..., :1], "r32f").extent == (3, 2, 1)
    assert device.image(data[..., :1], "r32f", storage="texture").extent == (1, 3, 2)
    assert device.image(extent=(5, 3, 1), format="r32f", storage="texture").shape == (1, 3, 5)


def test_an_image_larger_than_a_transfer_round_trips(device):
    data = np.random.default_rng(0).integers(0, 256, (1531, 1499, 4), np.uint8)
    assert np.array_equal(device.image(data[::-1]).numpy(), data[::-1])


def test_a_recording_copies_images(device, shader):
    source, result, kept = (device.image(extent=(7, 5)) for _ in range(3))
    mapped, out = device.host_memory(source.nbytes), device.empty(source.shape, "uint8")
    with device.recording() as recording:
        recording.copy(mapped, source.memory)
        recording.launch(
            *device.bind(shader(SHARPEN), (2, 2), {"source": source, "result": result})
        )
        recording.copy(result.memory, kept.memory)
        recording.copy(kept.memory, out.memory)
        recording.finish()
        for pixels in (PIXELS, PIXELS[::-1]):
            mapped.array[:] = pixels.reshape(-1)
            recording.run_and_wait()
            assert np.array_equal(out.numpy(), sharpened(pixels))


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"data": PIXELS / 255}, "takes integers from 0 to 255.*sees 255 as 1.0"),
        ({"data": PIXELS.astype(int) + 200}, "does not fit in uint8"),
        ({"data": PIXELS[..., :3]}, r"has the shape \(height, width, 4\), not \(5, 7, 3\)"),
        ({"data": PIXELS[0]}, "has the shape"),
        ({"data": PIXELS[:0]}, "at least one texel"),
        ({"data": PIXELS, "extent": (5, 7)}, r"has the extent \(7, 5, 1\), not \(5, 7, 1\)"),
        ({"data": PIXELS, "format": "rgba8_unorm"}, "not a supported image format"),
        ({"data": PIXELS, "storage": "buffer"}, "texture2d or texture, not 'buffer'"),
        ({"extent": (4, 4, 2), "storage": "texture2d"}, "A 2D image"),
        ({"extent": (4, -1)}, "at least one texel"),
        ({"extent": 4}, "a width, a height"),
        ({}, "needs its data"),
    ],
)
def test_a_wrong_image_is_refused(device, arguments, says):
    with pytest.raises(sl.ArgumentError, match=says):
        device.image(**arguments)


def test_an_image_beyond_the_device_is_refused_and_not_moved():
    limits = {"maxImageDimension2D": 8, "maxImageDimension3D": 4}
    with open_device(limits=limits, disable=["shaderStorageImageExtendedFormats"]) as device:
        assert device.image(extent=(8, 8)).extent == (8, 8, 1)
        for extent, limit in [((9, 1), "2D, 8"), ((1, 1, 5), "3D, 4")]:
            with pytest.raises(sl.UnsupportedError, match=f"maxImageDimension{limit}"):
                device.image(extent=extent)
        with pytest.raises(sl.UnsupportedError, match="no images of rg16f: it lacks"):
            device.image(extent=(2, 2), format="rg16f")


def test_the_format_and_the_dimensions_are_checked(device, shader):
    result, integers = device.image(extent=(7, 5)), device.image(PIXELS, "rgba8ui")
    for source, says in [
        (integers, "declared with rgba8, and the tensor is uint8, held as rgba8ui"),
        (integers.memory, "declared with rgba8, not rgba8ui"),
        (device.tensor(PIXELS, "texture2d"), r"Make one with device\.image\(data, 'rgba8'\)"),
        (device.image(PIXELS[None]), "takes a texture2d, not a texture"),
    ]:
        with pytest.raises(sl.ArgumentError, match=says):
            device.dispatch(shader(SHARPEN), 1, source=source, result=result)
    with pytest.raises(sl.ArgumentError, match="declared with uint32"):
        device.dispatch(
            shader(SAMPLE % "u"), 1, source=device.image(PIXELS[None]), Y=device.empty(8)
        )


def test_operators_refuse_images(device):
    for name in ("rgba8", "rgba32f"):
        with pytest.raises(sl.UnsupportedError, match="would not keep the extent"):
            device.image(PIXELS, name) + 1
