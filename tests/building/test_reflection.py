import random
import shutil
import subprocess
from dataclasses import replace

import pytest

from kernel_projects import write_project
from shaderloom.build import build_project
from shaderloom.build.reflection import reflect
from shaderloom.core.errors import BuildError, Error
from shaderloom.registry.interface import Binding, Member, SpecializationConstant

EVERYTHING = """\
    #version 450
    #extension GL_EXT_shader_explicit_arithmetic_types : require
    #extension GL_EXT_shader_16bit_storage : require
    #extension GL_EXT_spirv_intrinsics : require
    #extension GL_KHR_shader_subgroup_arithmetic : require
    #extension GL_EXT_shader_subgroup_extended_types_float16 : require
    spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4467], 4462, 16);
    layout(local_size_x_id = 0, local_size_y = 2) in;
    layout(constant_id = 1) const int tile = 4;
    layout(constant_id = 2) const float zero = -0.0;
    layout(constant_id = 3) const bool padded = true;
    struct Box { ivec2 size; float scale; };
    layout(binding = 0) readonly buffer X { float16_t x[]; };
    layout(binding = 0) writeonly buffer X4 { uvec4 x4[]; };
    layout(binding = 1) writeonly buffer Out { uint count; float data[]; } out_;
    layout(set = 1, binding = 0) uniform Params { Box box; float weights[2]; mat2x3 m; };
    layout(binding = 2, rgba16f) writeonly uniform image3D image;
    layout(binding = 3) uniform isampler2D table;
    layout(push_constant) uniform Push { float alpha; ivec3 in_; int64_t big; bool flag; } push;
    shared vec3 rows[gl_WorkGroupSize.x][tile / 2 + (padded ? 1 : 0)];
    shared float16_t total;
    void main() {
      x4[0] = uvec4(out_.data.length());
      rows[0][0] = vec3(zero + push.alpha + box.scale + texelFetch(table, ivec2(0), 0).x);
      total = subgroupAdd(x[0]);
      imageStore(image, ivec3(push.big), vec4(rows[0][0], total));
    }
    """


def build_one(folder, glsl, family="", compiler=None):
    files = {
        "variants/k.yaml": f"k: {{template: k.glsl, {family}}}",
        "shader_templates/k.glsl": glsl,
    }
    return build_project(write_project(folder / "p", files), compiler=compiler).registry


@pytest.mark.parametrize("vulkan", ["1.1", "1.3"])
def test_the_whole_interface_is_reflected(tmp_path, compiler, vulkan):
    family = (
        f"vulkan: {vulkan}, constants: {{local_size_x: 8, tile: [4, 16], padded: [true, false]}}"
    )
    registry = build_one(tmp_path, EVERYTHING, family, compiler)
    kernel = registry.lookup("k")
    x, out, image, table, params = kernel.interface.bindings
    assert x == Binding("x", 0, 0, "storage_buffer", True, True, ("x4",), ("float16", "uint32"), 16)
    assert out.layouts == (
        (Member("count", "uint32", 0), Member("data", "float32", 4, (0,), (4,))),
    )
    assert replace(out, layouts=()) == Binding(
        "out", 0, 1, "storage_buffer", False, True, (), ("uint32", "float32"), 4, 4, measured=True
    )
    assert (image.kind, image.reads, image.writes) == ("storage_image", False, True)
    assert (image.dimensions, image.image_format) == (3, "rgba16f")
    assert table == Binding("table", 0, 3, "sampler", True, False, (), ("int32",), dimensions=2)
    assert (params.name, params.set, params.kind, params.size) == (
        "Params",
        1,
        "uniform_buffer",
        76,
    )
    assert params.members == (
        Member("box.size", "int32", 0, (2,), (4,)),
        Member("box.scale", "float32", 8),
        Member("weights", "float32", 16, (2,), (16,)),
        Member("m", "float32", 48, (2, 3), (16, 4)),
    )
    box = Member("size", "int32", 0, (2,), (4,)), Member("scale", "float32", 8)
    assert params.layouts == ((Member("box", "", 0, fields=box), *params.members[2:]),)
    assert kernel.interface.push_constants == (
        Member("alpha", "float32", 0),
        Member("in", "int32", 16, (3,), (4,)),
        Member("big", "int64", 32),
        Member("flag", "uint32", 40),
    )
    assert repr(kernel.interface.constants[1:]) == repr(
        (
            SpecializationConstant("tile", 1, "int32", 4),
            SpecializationConstant("zero", 2, "float32", -0.0),
            SpecializationConstant("padded", 3, "bool", True),
        )
    )
    assert kernel.interface.workgroup_size == (1, 2, 1)
    assert kernel.interface.workgroup_size_ids == (0, None, None)
    assert (kernel.needs.workgroup_size, kernel.needs.push_bytes) == ((8, 2, 1), 44)
    assert [k.needs.shared_bytes for k in registry] == [8 * n * 16 + 2 for n in (3, 2, 9, 8)]
    assert set(kernel.needs.features) - {"shaderFloat16"} == {
        "VK_SUBGROUP_FEATURE_ARITHMETIC_BIT",
        "VK_SUBGROUP_FEATURE_BASIC_BIT",
        "shaderInt64",
        "shaderRoundingModeRTEFloat16",
        "shaderSubgroupExtendedTypes",
        "storageBuffer16BitAccess",
        *["maintenance4"] * (vulkan == "1.3"),
    }


def test_needs_add_dtype_axes_and_settings_but_not_dtype_constants(tmp_path):
    glsl = "#version 450\nlayout(constant_id = 0) const uint logical_dtype = 0;\nvoid main() {}"
    family = (
        "axes: {dtype: int64}, constants: {logical_dtype: half}, requires: shaderInt16, "
        "subgroup_size: 32, vulkan: '1.2'"
    )
    (kernel,) = build_one(tmp_path, glsl, family)
    assert kernel.needs.features == ("shaderInt16", "shaderInt64")
    assert (kernel.needs.subgroup_size, kernel.needs.vulkan) == (32, (1, 2))
    assert kernel.constants["logical_dtype"].code == 1


def test_cooperative_matrices_are_reflected_or_skipped(tmp_path, compiler):
    glsl = """\
        #version 450
        #extension GL_KHR_cooperative_matrix : require
        #extension GL_KHR_memory_scope_semantics : require
        #extension GL_EXT_bfloat16 : require
        layout(binding = 0) buffer X { bfloat16_t x[]; };
        void main() {
          coopmat<bfloat16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> a;
          coopMatLoad(a, x, 0, 16, gl_CooperativeMatrixLayoutRowMajor);
        }
        """
    registry = build_one(tmp_path, glsl, "optional: true, vulkan: 1.3", compiler)
    if registry.skipped:
        assert "lacks GL_" in registry.skipped["k"]
    else:
        kernel = registry.lookup("k")
        assert kernel.interface.bindings[0].scalars == ("bfloat16",)
        assert set(kernel.needs.features) >= {
            "cooperativeMatrix",
            "shaderBFloat16CooperativeMatrix",
            "shaderBFloat16Type",
            "vulkanMemoryModel",
        }


@pytest.mark.parametrize(
    ("declaration", "says"),
    [
        ("layout(binding = 0) buffer X { float v[]; } x[2];", "'x' cannot be bound"),
        ("shared float s[n - 1];", "shared array the length 0"),
        ("shared float s[8 / (n - 1)];", "divide by zero"),
    ],
)
def test_what_could_not_run_is_refused(tmp_path, declaration, says):
    glsl = (
        f"#version 450\nlayout(constant_id = 0) const int n = 2;\n{declaration}\nvoid main() {{}}"
    )
    with pytest.raises(BuildError, match=says):
        build_one(tmp_path, glsl, "constants: {n: 1}")


@pytest.mark.skipif(not shutil.which("spirv-opt"), reason="spirv-opt is not installed")
def test_stripped_names_are_numbered(tmp_path):
    (kernel,) = build_one(tmp_path, EVERYTHING)
    subprocess.run(["spirv-opt", "--strip-debug", kernel.path, "-o", tmp_path / "s"], check=True)
    interface = reflect((tmp_path / "s").read_bytes()).interface
    names = [binding.name for binding in interface.bindings]
    assert names == ["binding0", "binding1", "binding2", "binding3", "set1_binding0"]
    assert (interface.push_constants[1].name, interface.constants[1].name) == ("push1", "constant1")


def test_mangled_modules_reflect_or_give_an_error(tmp_path):
    (kernel,) = build_one(tmp_path, EVERYTHING)
    code, generator, refused = kernel.spirv(), random.Random(0), 0
    for _ in range(2000):
        mangled = bytearray(code)
        for _ in range(generator.randint(1, 4)):
            at = generator.randrange(0, len(code), 2)
            mangled[at] = generator.randrange(generator.choice((4, 100, 256)))
        try:
            reflect(bytes(mangled)).needs({}, (1, 1))
        except Error:
            refused += 1
    assert 0 < refused < 2000
