"""Launch blocks whose operands are images of the user's extent and format."""

import numpy as np
import pytest

import shaderloom as sl
from kernel_projects import run_python, write_project

FAMILIES = """\
    mirror:
      template: mirror.glsl
      launch:
        inputs: {source: [h, w, 4]}
        outputs: {result: [h, w, 4]}
        threads: [w, h]
      test: {reference: "reference.py:mirror"}
    ramp:
      template: ramp.glsl
      launch:
        inputs: {row: [w], tint: {shape: [a, b, 4], dtype: rgba32f, optional: true}}
        outputs: {heights: [2, w]}
        values: {tinted: tint.given}
        groups: [w, 2]
"""
FILES = {
    "variants/images.yaml": FAMILIES,
    "reference.py": "def mirror(source):\n    return source[:, ::-1]\n",
    "shader_templates/mirror.glsl": """\
        #version 450
        layout(local_size_x = 4, local_size_y = 4) in;
        layout(binding = 0, rgba8) uniform readonly image2D source;
        layout(binding = 1, rgba8) uniform writeonly image2D result;
        void main() {
          ivec2 at = ivec2(gl_GlobalInvocationID.xy), size = imageSize(source);
          if (any(greaterThanEqual(at, size))) return;
          imageStore(result, at, imageLoad(source, ivec2(size.x - 1 - at.x, at.y)));
        }
    """,
    "shader_templates/ramp.glsl": """\
        #version 450
        layout(binding = 0) uniform sampler2D tint;
        layout(binding = 1, r32f) uniform writeonly image2D heights;
        layout(binding = 2) readonly buffer Row { float row[]; };
        layout(push_constant) uniform Push { bool tinted; };
        void main() {
          ivec2 at = ivec2(gl_GlobalInvocationID.xy);
          float base = tinted ? texelFetch(tint, ivec2(1, 0), 0).x : 0;
          imageStore(heights, at, vec4(base + row[at.x] + 10 * at.y));
        }
    """,
}
PIXELS = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("images"), FILES)


@pytest.fixture(scope="module")
def images(folder):
    return sl.load(folder)


def test_a_family_takes_and_makes_images(any_device, images):
    result = images.mirror(any_device.image(PIXELS))
    assert (result.format, result.extent, result.dtype) == ("rgba8", (7, 5, 1), "uint8")
    assert np.array_equal(result.numpy(), PIXELS[:, ::-1])
    twice = sl.operator(lambda x: images.mirror(images.mirror(x)))
    assert np.array_equal(twice(result).numpy(), PIXELS[:, ::-1])


def test_a_rule_names_the_format_of_a_sampler(device, images):
    tint = device.image(np.arange(8).reshape(1, 2, 4), "rgba32f")
    row = device.tensor([0.0, 1.0])
    assert images.ramp(row, tint).tolist() == [[4, 5], [14, 15]]
    assert images.ramp(row).tolist() == [[0, 1], [10, 11]]


def test_what_would_lose_the_extent_is_refused(device, images):
    with pytest.raises(sl.ArgumentError, match="source: a 2D rgba8 image"):
        images.mirror(device.tensor(PIXELS, "texture2d"))
    with pytest.raises(sl.UnsupportedError, match="neg takes no image"):
        sl.operator(lambda x: -images.mirror(x))(device.image(PIXELS))
    with pytest.raises(sl.UnsupportedError, match="a graph holds only tensors"):
        images.ramp(sl.Graph(device).input("row", 2))


@pytest.mark.parametrize(
    ("rule", "says"),
    [
        ("null", r"needs a shape such as \[height, width, 4\]"),
        ("[..., w, 4]", "needs a shape such as"),
        ("{shape: [h, w, 4], dtype: rgba16f}", "is rgba16f here, and rgba8 in the shader"),
        ("{shape: [h, w, 4], dtype: float32}", "is float32 here, and rgba8 in the shader"),
    ],
)
def test_a_rule_that_does_not_suit_an_image_fails_the_build(tmp_path, rule, says):
    families = FAMILIES.replace("source: [h, w, 4]", f"source: {rule}")
    with pytest.raises(sl.Error, match=rf"images\.yaml:4: .*{says}"):
        sl.load(write_project(tmp_path, FILES | {"variants/images.yaml": families}))


def test_an_rgba8_kernel_is_tested_against_its_reference(folder):
    process = run_python("-m", "shaderloom", "test", folder, "-k", "mirror")
    assert "1 passed" in process.communicate()[0]
