"""Descriptor counts, extensions and optional float controls, from the build to the device."""

import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl
from kernel_projects import write_project
from shaderloom import standard
from shaderloom.build import build_project
from shaderloom.build.reflection import reflect
from shaderloom.core.capabilities import Needs
from shaderloom.core.errors import KernelLookupError
from shaderloom.core.float_controls import without_modes
from shaderloom.core.profiles import read_profiles
from shaderloom.runtime import list_devices
from shaderloom.runtime.weakening import as_used
from shaderloom.testing.validation import open_device

PRESERVE = "shaderSignedZeroInfNanPreserveFloat32"
MATRIX2 = "VK_NV_cooperative_matrix2"
PROJECT = {
    "variants/total.yaml": """\
        total:
          template: total.glsl
          axes:
            form:
              wide: {inputs: 5, priority: 2}
              strict: {inputs: 1, priority: 1, requires: shaderSignedZeroInfNanPreserveFloat32}
              narrow: {inputs: 1}
              exotic: {inputs: 1, requires: VK_KHR_push_descriptor}
              absent: {inputs: 1, requires: VK_NONE_such_extension}
        """,
    "shader_templates/total.glsl": """\
        {% import "lib/sl.glsl" as sl %}
        {{ sl.header() }}
        layout(local_size_x = 1) in;
        {% for i in range(inputs) %}
        {{ sl.input("x%d" % i, "float32") }}
        {% endfor %}
        {{ sl.output("out", "float32") }}
        void main() {
            out_store(0, 1.0{% for i in range(inputs) %} + x{{ i }}_load(0){% endfor %});
        }
        """,
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return write_project(tmp_path_factory.mktemp("needs"), PROJECT)


@pytest.fixture(scope="module")
def registry(project):
    return build_project(project).registry


def run(device, kernel):
    out = device.empty(1)
    device.dispatch(kernel, 1, x0=device.tensor([2.0]), out=out)
    return out.item()


def test_lookup_counts_storage_buffers(registry, device, narrow_device):
    assert registry.lookup("total", device=device).needs.storage_buffers == 6
    assert registry.lookup("total", device=narrow_device).axes["form"] == "narrow"
    lacking = r"maxPerStageDescriptorStorageBuffers of 6 \(it has 4\)"
    with pytest.raises(KernelLookupError, match=lacking):
        registry.lookup("total", device=narrow_device, form="wide")


def test_a_library_of_version_1_gets_its_counts_too():
    stored = sl.Registry.load(Path(__file__).parents[1] / "registry/stored/version1")
    for kernel in stored:
        kinds = [binding.kind for binding in kernel.interface.bindings]
        assert kernel.needs.storage_buffers == kinds.count("storage_buffer") > 0


def test_the_headers_float_control_is_dropped_unless_it_is_required(registry, narrow_device):
    narrow, strict = (registry.lookup("total", form=form) for form in ("narrow", "strict"))
    assert (narrow.needs.features, narrow.needs.optional_features) == ((), (PRESERVE,))
    assert strict.needs.extensions == ("VK_KHR_shader_float_controls",)
    assert run(narrow_device, narrow) == 3
    with pytest.raises(sl.UnsupportedError, match=f"lacks {PRESERVE}.$"):
        run(narrow_device, strict)


def test_other_float_controls_stay_in_a_module():
    code = (
        sl.Registry.standard().lookup("unary", op="neg", dtype="float16", storage="buffer").spirv()
    )
    left = reflect(stripped := without_modes(code, [PRESERVE])).features
    assert set(reflect(code).features) - set(left) == {PRESERVE}
    assert "shaderRoundingModeRTEFloat16" in left
    assert b"SPV_KHR_float_controls" in stripped


def test_a_target_gets_modules_that_it_can_load(project, tmp_path):
    built = build_project(project, tmp_path, target="android-2022", emit="c", validate=True)
    (kernel,) = built.registry
    assert kernel.axes["form"] == "narrow"
    assert b"SPV_KHR_float_controls" not in kernel.spirv()
    assert PRESERVE not in (tmp_path / "kernels.c").read_text()
    assert "maxPerStageDescriptorStorageBuffers" in built.skipped["total_wide"]
    assert "lacks VK_KHR_push_descriptor" in built.skipped["total_exotic"]


def test_c_is_told_the_extensions(project, tmp_path):
    build_project(project, tmp_path, only="total_exotic", emit="c")
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "kernels.h"\nint main(void) {\n'
        "    const char *const *names = kernels_extensions(kernels_at(0));\n"
        "    while (*names) puts(*names++);\n"
        "    puts(kernels_at(0)->features[0]);\n"
        "    return kernels_extensions(NULL) != NULL;\n}\n"
    )
    subprocess.run(["cc", "-Wall", "-Werror", "main.c", "kernels.c"], cwd=tmp_path, check=True)
    printed = subprocess.check_output([tmp_path / "a.out"], text=True).split()
    assert printed == ["VK_KHR_push_descriptor", "VK_KHR_shader_float_controls", PRESERVE]


def test_an_extension_is_enabled_for_a_library_that_is_loaded(registry, monkeypatch):
    exotic = registry.lookup("total", form="exotic")
    if "VK_KHR_push_descriptor" not in list_devices()[0].extensions:
        pytest.skip("this driver lacks the extension")
    with open_device() as device:
        assert run(device, exotic) == 3
        with pytest.raises(KernelLookupError, match="lacks VK_NONE_such_extension"):
            registry.lookup("total", device=device, form="absent")
    monkeypatch.setattr("shaderloom.runtime.engine.needed_extensions", set)
    with (
        open_device() as device,
        pytest.raises(sl.UnsupportedError, match="load the library before the device"),
    ):
        run(device, exotic)


def test_a_vendors_extension_that_nothing_uses_stays_off():
    (arc,) = read_profiles("arc-a770")
    offered = replace(
        arc,
        features=arc.features | {"cooperativeMatrixPerElementOperations"},
        extensions=arc.extensions | {MATRIX2, "VK_KHR_swapchain"},
    )
    idle, used = as_used(offered, ()), as_used(offered, [MATRIX2])
    assert {MATRIX2, "VK_KHR_swapchain"}.isdisjoint(idle.extensions)
    assert idle.features == arc.features
    assert MATRIX2 in used.extensions
    assert used.features == offered.features


def test_an_extension_that_vulkan_took_in_is_not_missed():
    (least,) = read_profiles("vulkan-1.1")
    needs = Needs(extensions=("VK_KHR_shader_non_semantic_info",))
    assert least.lacks(needs) == ["VK_KHR_shader_non_semantic_info"]
    assert replace(least, vulkan=(1, 3)).lacks(needs) == []
    # A profile of the last release lists none.
    assert replace(least, extensions=None).lacks(needs) == []


@pytest.mark.parametrize("folds", [False, True])
def test_only_a_driver_that_needs_it_gets_folded_modules(monkeypatch, folds):
    with open_device(checked=False) as device:
        capabilities, codes = device.capabilities, []
        vars(capabilities)["traits"] = capabilities.traits._replace(needs_folding=folds)
        create = device._context.create

        def spy(kind, **members):
            if kind == "ShaderModule":
                codes.append(bytes(device._context.api.ffi.buffer(members["pCode"])))
            return create(kind, **members)

        monkeypatch.setattr(device._context, "create", spy)
        with device.watch_kernels() as seen:
            x = device.tensor(np.arange(6, dtype=np.float32).reshape(2, 3))
            assert (-x.T).tolist() == [[0, -3], [-1, -4], [-2, -5]]
        assert (codes[0] == seen[0].spirv()) is not folds


def test_a_variant_that_the_target_dropped_is_named(tmp_path):
    only = "unary_neg_*_buffer*"
    built = build_project(standard.ROOT, tmp_path, only=only, target="android-2022")
    with open_device(registry=built.registry) as device:
        x = device.tensor([1.0], dtype="float16")
        if x.physical_dtype != "float16":
            pytest.skip("this device holds float16 as the target does")
        with pytest.raises(sl.Error, match="open it `like` that target"):
            _ = -x
    with open_device(registry=built.registry, like="android-2022") as device:
        for dtype in ("float16", "int64"):
            result = -device.tensor([1], dtype=dtype)
            assert (result.item(), result.dtype) == (-1, dtype)
