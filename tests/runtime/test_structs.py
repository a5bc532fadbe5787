"""Structured arrays, bound to the structs that shaders declare."""

import re
from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl

PARTICLE = np.dtype(
    {
        "names": ["pos", "mass", "vel", "id"],
        "formats": [("f4", 3), "f4", ("f4", 3), "u4"],
        "offsets": [0, 12, 16, 28],
    }
)
STEP = """
    struct Particle { vec3 pos; float mass; vec3 vel; uint id; };
    layout(std140, binding = 0) buffer Particles { Particle particles[]; };
    layout(push_constant) uniform Push { float dt; };
    void main() {
      uint i = gl_GlobalInvocationID.x;
      particles[i].pos += dt * particles[i].vel;
      particles[i].id = particles.length();
    }
"""
SPARSE = """
    struct Particle { vec3 pos; vec3 vel; float pinned; vec2 uv; };
    layout(binding = 0) buffer Particles { Particle p[]; };
    void main() { p[1].uv = vec2(p[1].pos.z, p[1].vel.x); }
"""
NESTED = """
    #extension GL_EXT_scalar_block_layout : require
    struct Inner { vec3 v; int k[2]; };
    struct Outer { float a; mat3 m; Inner inner[2]; vec3 vs[2]; mat2x3 r; Inner one; };
    layout(%s, binding = 0) readonly buffer X { Outer x[]; };
    layout(binding = 1) writeonly buffer Y { float y[]; };
    void main() {
      y[0] = x[1].m[2][1];
      y[1] = x[1].inner[1].k[1];
      y[2] = x[1].vs[1].z;
      y[3] = x[1].r[1][2];
      y[4] = x[1].one.v.y;
    }
"""
HEADER = """
    struct Item { vec2 at; uint tag; };
    layout(binding = 0) buffer List { uint count; Item items[]; } list;
    void main() { list.count = list.items.length(); list.items[list.count - 1].tag += 7; }
"""
QUANTIZED = """
    #extension GL_EXT_shader_explicit_arithmetic_types : require
    #extension GL_EXT_shader_16bit_storage : require
    #extension GL_EXT_shader_8bit_storage : require
    struct Block { float16_t d; uint8_t qs[16]; };
    struct Packed { float16_t d; uint16_t pairs[8]; };
    layout(binding = 0) readonly buffer A { Block a[]; };
    layout(binding = 0) readonly buffer A16 { Packed a16[]; };
    layout(binding = 1) writeonly buffer Y { float y[]; };
    void main() {
      uint i = gl_GlobalInvocationID.x;
      y[i] = float(a[i].d) * float(uint(a[i].qs[15]) + uint(a16[i].pairs[0]));
    }
"""
SETTINGS = """
    struct Light { vec3 at; float power; };
    layout(binding = 0) uniform Scene { float gain; Light lights[2]; } scene;
    layout(binding = 1) writeonly buffer Y { float y[]; };
    layout(push_constant) uniform Push { Light own; };
    void main() { y[0] = scene.gain * scene.lights[1].power + own.at.z; }
"""


def particles(count, dtype=PARTICLE):
    array, rng = np.zeros(count, dtype), np.random.default_rng(0)
    for name in array.dtype.names:
        array[name] = rng.integers(0, 100, array[name].shape)
    return array


def suggested(call):
    """The dtype that a refusal says would fit."""
    with pytest.raises(sl.ArgumentError) as refusal:
        call()
    return eval(str(refusal.value).partition("This would fit: ")[2])


def test_particles_move(device, shader):
    before = particles(5)
    tensor = device.tensor(before)
    assert (tensor.shape, tensor.nbytes) == ((5,), 160)
    assert tensor.dtype == PARTICLE
    device.dispatch(shader(STEP), 5, particles=tensor, dt=0.5)
    after = tensor.numpy()
    assert after.dtype == PARTICLE
    assert np.array_equal(after["pos"], before["pos"] + 0.5 * before["vel"])
    assert after["id"].tolist() == [5] * 5
    assert np.array_equal(after["mass"], before["mass"])


def test_structured_tensors_are_made_written_and_read(any_device):
    data = particles((4, 6))
    tensor = any_device.empty((6, 2), PARTICLE)
    tensor.write(data[::2].T)
    assert np.array_equal(tensor.numpy(), data[::2].T)
    assert any_device.empty(tensor.shape, tensor.dtype).dtype == PARTICLE
    assert "pos" in repr(tensor)
    for each in (data[0, 0], data[:0], data.view(np.recarray)):
        assert np.array_equal(any_device.tensor(each).numpy(), each)
    pairs = any_device.tensor([(1, 2.5), (3, 4.5)], dtype=[("k", "i8"), ("v", "f8")])
    pairs.write(np.array([(0.5, 2**40), (1.5, 7)], [("v", "f4"), ("k", "i8")]))
    assert pairs.tolist() == [(2**40, 0.5), (7, 1.5)]


@pytest.mark.parametrize(
    ("data", "dtype", "says"),
    [
        (np.zeros(2, [("a", "O")]), None, "Python objects"),
        (np.zeros(2, "f4"), [("a", "f4")], "no fields"),
        ([1, 2], [("a", "f4"), ("b", "f4")], "must be a tuple"),
        ([(300,)], [("a", "u1")], "does not fit"),
        (np.zeros(2, [("b", "f4")]), [("a", "f4")], "has the fields b"),
        (np.zeros(2, [("a", "f4")]), [("a", "i4")], "'a' is .* float32 in the data"),
        (np.zeros(2, [("a", "f4")]), "float32", "structured dtype"),
    ],
)
def test_data_that_does_not_fit_is_refused(device, data, dtype, says):
    with pytest.raises(sl.Error, match=says):
        device.tensor(data, dtype=dtype)


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        (
            "pos:3f4 vel:3f4 pinned:f4 uv:2f4",
            "'vel' at offset 16, and the tensor has it at offset 12",
        ),
        ("a:3f4 b:3f4 c:f4 d:2f4", "'vel' at offset 16, and the tensor has its 'b' at offset 12"),
        (
            "vel:4f4 pos:3f4 pinned:f4 uv:2f4",
            "'pos' at offset 0, and the tensor has it at offset 16",
        ),
        ("pos:4f4 vel:3f4 pinned:f4 uv:2f4", "elements of 48 bytes, and the tensor's have 40"),
        ("pos:4f4 vel:3f4 pinned:i4 uv:2f4 _:V8", "'pinned' as float32 at offset 28, .* as int32"),
        ("pos:4f4 vel:3f4 pinned:>f4 uv:2f4 _:V8", "'pinned' as float32 .* as >f4"),
        ("pos:4f4 vel:4f4 uv:2f4 _:V8", r"'vel' as float32\[3\] .* as float32\[4\]"),
        ("pos:4f4 vel:3f4 pinned:f4", "'uv' at offset 32, and the tensor has no field"),
    ],
)
def test_a_mismatch_names_the_field_and_a_dtype_that_fits(device, shader, fields, says):
    wrong = device.empty(2, [tuple(each.split(":")) for each in fields.split()])
    with pytest.raises(sl.ArgumentError, match=f"'p' of .* has {says}"):
        device.dispatch(shader(SPARSE), 1, p=wrong)
    data = particles(2, suggested(lambda: device.dispatch(shader(SPARSE), 1, p=wrong)))
    device.dispatch(shader(SPARSE), 1, p=(tensor := device.tensor(data)))
    assert tensor.numpy()["uv"][1].tolist() == [data["pos"][1, 2], data["vel"][1, 0]]


@pytest.mark.parametrize(
    "fields", ["pos:4f4 vel:3f4 pinned:f4 uv:2f4 pad:2u4", "x:3f4 _:V4 v:3f4 w:f4 uv:2f4 __:V8"]
)
def test_padding_may_be_spelled_and_names_may_differ(device, shader, fields):
    data = np.arange(24, dtype="f4").view([tuple(each.split(":")) for each in fields.split()])
    device.dispatch(shader(SPARSE), 1, p=(tensor := device.tensor(data)))
    assert tensor.numpy()["uv"][1].tolist() == [14, 16]


@pytest.mark.parametrize("layout", ["std140", "std430", "scalar", "std430, row_major"])
def test_matrices_and_nested_arrays_follow_each_layout(device, shader, layout):
    if layout == "scalar" and "scalarBlockLayout" not in device.capabilities.features:
        pytest.skip("The device lacks scalarBlockLayout.")
    settings = "requires: scalarBlockLayout" * (layout == "scalar")
    kernel, y = shader(NESTED % layout, settings), device.empty(5)
    wrong = device.empty(2, [("a", "f4")])
    x = np.zeros(2, suggested(lambda: device.dispatch(kernel, 1, x=wrong, y=y)))
    order = slice(None, None, -1 if "row_major" in layout else 1)
    x["m"][1][(2, 1)[order]], x["r"][1][(1, 2)[order]] = 1, 4
    x["inner"]["k"][(1, 1, 1, 0) if layout == "std140" else (1, 1, 1)] = 2
    x["vs"][1, 1, 2], x["one"]["v"][1, 1] = 3, 5
    device.dispatch(kernel, 1, x=device.tensor(x), y=y)
    assert y.tolist() == [1, 2, 3, 4, 5]


def test_a_nested_mismatch_is_named_by_its_path(device, shader):
    item = np.dtype([("at", "f4", 2), ("tag", "u4")])
    wide = np.dtype([("at", "f4", 2), ("pad", "u4"), ("tag", "u4")])
    for each, says in [
        (item, "'items' in elements of 16"),
        (wide, "'items.tag' at offset 16, .* 20"),
    ]:
        block = device.empty((), [("count", "u4"), ("pad", "u4"), ("items", each, 3)])
        with pytest.raises(sl.ArgumentError, match=says):
            device.dispatch(shader(HEADER), 1, list=block)


@pytest.mark.parametrize("count", [3, 200_000])
def test_a_header_comes_in_one_element_with_its_array(device, shader, count):
    items = device.empty(count, [("at", "f4", 2), ("tag", "u4"), ("pad", "u4")])
    with pytest.raises(sl.ArgumentError, match="one block of count, items"):
        device.dispatch(shader(HEADER), 1, list=items)
    block = np.zeros((), suggested(lambda: device.dispatch(shader(HEADER), 1, list=items)))
    block["items"]["tag"] = np.arange(count)
    device.dispatch(shader(HEADER), 1, list=(tensor := device.tensor(block)))
    after = tensor.numpy()
    assert (after["count"], after["items"]["tag"][-1]) == (count, count + 6)


def test_quantized_blocks_fit_any_declaration_of_their_binding(device, shader):
    kernel, y = shader(QUANTIZED), device.empty(3)
    if lacking := device.capabilities.lacks(kernel.needs):
        pytest.skip(f"The device lacks {lacking}.")
    blocks = particles(3, [("d", "f2"), ("qs", "u1", 16)])
    packed = blocks.view([("d", "f2"), ("pairs", "u2", 8)])
    wanted = blocks["d"].astype("f4") * (blocks["qs"][:, 15] + packed["pairs"][:, 0])
    for each in (blocks, packed):
        device.dispatch(kernel, 3, a=device.tensor(each), y=y)
        assert np.array_equal(y.numpy(), wanted)
    with pytest.raises(sl.ArgumentError, match=re.escape("'pairs' as uint16[8]")):
        device.dispatch(kernel, 3, a=device.empty(3, [("d", "f2"), ("pairs", "u2", 9)]), y=y)


def test_uniform_blocks_and_push_constants_take_structured_values(device, shader):
    kernel, y = shader(SETTINGS), device.empty(1)
    light = np.dtype([("at", "f4", 3), ("power", "f4")])
    own, scene = (
        np.array(((0, 0, 1), 0), light),
        np.zeros((), [("gain", "f4"), ("lights", light, 2)]),
    )
    scene["gain"], scene["lights"]["power"] = 3, (0, 5)
    # On the host, values go by name. On the device, their layout counts.
    device.dispatch(kernel, 1, scene=scene[None], own=own[()], y=y)
    assert y.item() == 16
    graph = sl.Graph(device)
    graph.dispatch(kernel, 1, scene=scene, own=own, y=(result := graph.empty(1)))
    assert graph.compile(result)().item() == 16
    fitting = suggested(
        lambda: device.dispatch(kernel, 1, scene=device.tensor(scene), own=own, y=y)
    )
    scene["gain"] = 4
    device.dispatch(kernel, 1, scene=device.tensor(scene, dtype=fitting), own=own, y=y)
    assert y.item() == 21


def test_what_cannot_take_structs_says_so(device, scale):
    tensor = device.tensor(particles(4))
    graph = sl.Graph(device)
    program = graph.compile(graph.input("x", 4))
    for call in (
        lambda: tensor + 1,
        lambda: tensor[1:],
        lambda: sl.ops.zeros(4, dtype=PARTICLE, device=device),
        lambda: graph.input("p", 4, PARTICLE),
        lambda: graph.constant(particles(4)),
        lambda: program(tensor),
    ):
        with pytest.raises(sl.Error, match=r"structured dtype is for Device\.dispatch"):
            call()
    with pytest.raises(sl.ArgumentError, match="is buffer, not 'texture'"):
        device.tensor(particles(4), "texture")
    with pytest.raises(sl.ArgumentError, match="declared with float32"):
        device.dispatch(scale, 1, x=tensor, out=device.empty(4), count=4, alpha=1.0)


def test_a_library_without_layouts_is_not_trusted(device):
    library = sl.Registry.load(Path(__file__).parents[1] / "registry" / "stored" / "version1")
    kernel = library.lookup("cap", dtype="float32", ceiling=2.5)
    with pytest.raises(sl.LibraryError, match="Build it again"):
        device.dispatch(kernel, 1, x=device.tensor(particles(4)), out=device.empty(4), shift=0.0)
