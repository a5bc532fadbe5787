import math

import pytest

from kernel_projects import write_project
from shaderloom.core.dtypes import DType
from shaderloom.variants import load_project


@pytest.fixture
def expand(tmp_path):
    def expand(text):
        project = load_project(write_project(tmp_path, {"variants/k.yaml": text}))
        return {variant.name: variant for variant in project.variants}

    return expand


def test_axes_and_constants_multiply_in_declared_order(expand):
    variants = expand("""\
        axpy:
          template: axpy.glsl
          constants: {unroll: [1, 4]}
          axes: {dtype: [fp32, Half], storage: buffer}
        """)
    assert list(variants) == [
        "axpy_float32_buffer_unroll1",
        "axpy_float32_buffer_unroll4",
        "axpy_float16_buffer_unroll1",
        "axpy_float16_buffer_unroll4",
    ]
    variant = variants["axpy_float16_buffer_unroll4"]
    assert variant.variables == {"dtype": "float16", "storage": "buffer"}
    assert type(variant.axes["dtype"]) is DType
    assert variant.constants == {"unroll": 4}
    assert (variant.path.name, variant.line, variant.test) == ("k.yaml", 1, None)


def test_named_rows_bring_parameters_settings_and_later_axes(expand):
    variants = expand("""\
        unary:
          template: a.glsl
          requires: shaderInt16
          defaults: {body: x, cost: 1}
          test: {reference: f, ulps: 1}
          axes:
            op:
              copy:
              exp:
                body: exp(x)
                dtype: float32
                steps: [1]
                template: b.glsl
                vulkan: 1.3
                requires: [shaderInt64]
                test: {ulps: 4}
            dtype: [float32, int32]
          constants: {steps: 2}
        """)
    assert list(variants) == [
        "unary_copy_float32_steps2",
        "unary_copy_int32_steps2",
        "unary_exp_float32_steps1",
    ]
    copy, _, exp = variants.values()
    assert (copy.parameters, copy.settings.template) == ({"body": "x", "cost": 1}, "a.glsl")
    assert (exp.parameters, exp.settings.template) == ({"body": "exp(x)", "cost": 1}, "b.glsl")
    assert (exp.settings.vulkan, exp.settings.requires) == ((1, 3), ("shaderInt16", "shaderInt64"))
    assert (exp.test, exp.line) == ({"reference": "f", "ulps": 4}, 9)


def test_coupled_rows_move_together_and_fall_back_on_defaults(expand):
    variants = expand("""\
        mm:
          template: t
          defaults: {n: 8}
          axes:
            size: {small: {}, large: {tile: [{m: 256, n: 128}]}}
            tile: [{m: 64, n: 32}, {m: 16}]
        """)
    assert list(variants) == ["mm_small_m64_n32", "mm_small_m16_n8", "mm_large_m256_n128"]
    assert variants["mm_small_m16_n8"].variables == {"size": "small", "m": 16, "n": 8}


def test_values_follow_from_other_axes(expand):
    variants = expand("""\
        k:
          template: t
          axes:
            dtype: [float32, half, int32]
            out_dtype: {same_as: dtype}
            width: {follows: dtype, values: {fp32: 4, float16: [4, 8], int: 1}}
          constants:
            logical_dtype: {held_by: dtype, only: [float16, bf16]}
        """)
    assert list(variants) == [
        "k_float32_width4_logical_float16",
        "k_float32_width4_logical_bfloat16",
        "k_float16_width4_logical_float16",
        "k_float16_width8_logical_float16",
    ]
    assert all(v.axes["out_dtype"] is v.axes["dtype"] for v in variants.values())


def test_exclusions_anchors_and_merges(expand):
    variants = expand("""\
        .common: &common
          template: t
          priority: 1
          axes: {dtype: [float32, float16, int32], storage: [buffer, texture]}
        k:
          priority: 2
          <<: *common
          exclude:
            - {dtype: [half, int32], storage: texture}
            - dtype: float32
        """)
    assert list(variants) == ["k_float16_buffer", "k_int32_buffer"]
    assert variants["k_int32_buffer"].settings.priority == 2


def test_every_kind_of_value_gives_its_own_readable_name(expand):
    variants = expand(
        "k: {template: t, axes: {v: [0, 0.0, -0.0, false, true, -2, 1e-5, a+b, a*b]}}"
    )
    names = list(variants)
    assert names[:7] == ["k_v0", "k_v0p0", "k_v_m0p0", "k_no_v", "k_v", "k_v_m2", "k_v1em05"]
    assert len(names) == 9
    assert all(name.isidentifier() for name in names)


def test_scalars_are_read_as_people_mean_them(expand):
    variants = expand("""\
        k:
          template: t
          optional: yes
          vulkan: 1.2
          defaults: {eps: 1e-5, mask: 0xFF, day: 2024-01-02, ratio: 1:30, top: .inf, text: "1e-5"}
          axes: {mode: [on, no]}
        """)
    on, no = variants.values()
    assert on.parameters == {
        "eps": 1e-5,
        "mask": 255,
        "day": "2024-01-02",
        "ratio": "1:30",
        "top": math.inf,
        "text": "1e-5",
    }
    assert (on.settings.optional, on.settings.vulkan) == (True, (1, 2))
    assert (on.axes["mode"], no.axes["mode"]) == ("on", "no")
    assert (bool(on.axes["mode"]), bool(no.axes["mode"])) == (True, False)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_are_read_however_they_were_saved(tmp_path, encoding):
    text = "# café\r\nk:\r\n  template: t\r\n---\r\nj:\r\n  template: t\r\n"
    write_project(
        tmp_path, {"variants/deep/k.YML": text.encode(encoding), "variants/.#k.yaml": "["}
    )
    assert [variant.name for variant in load_project(tmp_path).variants] == ["k", "j"]
