"""`build --debug`: lines that name the files that people edit, on the code of an ordinary build."""

import numpy as np
import pytest

from kernel_projects import FILL, edit, library_files, write_project
from shaderloom import standard
from shaderloom.build import build_project
from shaderloom.build.debugging import debug_module
from shaderloom.cli import main
from shaderloom.core.errors import Error
from spirv_lines import bodies, sources_of, traced_lines

VARIANT = "fill_value2_unroll4"
MACROS = {
    "variants/k.yaml": "k: {template: k.glsl}",
    "shader_templates/own/steps.glsl": """\
        {% macro step(n) %}
        {# A comment, which leaves no line. #}
          y[{{ n }}] = twice({{ n }}.0);
        {% endmacro %}
        """,
    "shader_templates/own/twice.glsl": "// Doubles.\nfloat twice(float x) { return x * 2.0; }",
    "shader_templates/k.glsl": """\
        #version 450
        {% import "own/steps.glsl" as steps %}
        #include "lib/math.glsl"
        #include "own/twice.glsl"
        layout(binding = 0) buffer Y { float y[]; };
        void main() {
        {% for n in range(3) %}
        {{ steps.step(n) }}
        {% endfor %}
        #line 500 // As a generator leaves it.
          y[3] = sl_sigmoid(y[0]);
        }
        """,
}


def test_lines_name_the_template_the_macro_and_the_includes(tmp_path, compiler, device):
    project = write_project(tmp_path / "p", MACROS)
    ordinary = build_project(project, tmp_path / "out", compiler=compiler).registry.lookup("k")
    built = build_project(project, compiler=compiler, debug=True, validate=True)
    kernel = built.registry.lookup("k")
    code = kernel.path.read_bytes()

    lines = traced_lines(code)
    assert lines["shader_templates/own/steps.glsl", 3] == "y[{{ n }}] = twice({{ n }}.0);"
    assert lines["shader_templates/own/twice.glsl", 2].startswith("float twice")
    assert lines["shader_templates/k.glsl", 11] == "y[3] = sl_sigmoid(y[0]);"
    assert any(n.startswith("shaderloom/shader_templates/lib/") for n, _ in lines)
    name, text = next(iter(sources_of(code).items()))
    assert (name, "y[2] = twice(2.0);" in text) == ("rendered.comp", True)

    assert bodies(code) == bodies(ordinary.path.read_bytes())
    assert (kernel.interface, kernel.needs) == (ordinary.interface, ordinary.needs)
    y = device.tensor(np.zeros(4, np.float32))
    device.dispatch(kernel, 1, y=y)
    np.testing.assert_allclose(y.numpy(), [0, 2, 4, 0.5], rtol=1e-6)


def test_the_bytes_do_not_depend_on_the_folder_or_the_batch(project, tmp_path, monkeypatch):
    assert main(["build", str(project), "--debug", "-j", "1"]) == 0
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path / "other cache"))
    other = write_project(tmp_path / "other", FILL)
    alone = debug_module(other, VARIANT)
    assert not (other / "build").exists()
    built = build_project(other, debug=True, jobs=2)
    assert built.compiled == 1
    assert built.registry.lookup(VARIANT).path.read_bytes() == alone
    assert library_files(built) == library_files(project / "build")
    assert not sources_of(build_project(other).registry.lookup(VARIANT).path.read_bytes())


def test_an_edit_that_changes_no_glsl_moves_the_lines(project):
    debug_module(project, VARIANT)
    edit(project / "shader_templates/fill.glsl", "void main", "{# One more line. #}\nvoid main")
    lines = traced_lines(debug_module(project, VARIANT))
    assert lines["shader_templates/fill.glsl", 10].startswith("STORE(unroll")


def test_a_long_file_is_kept_whole(project):
    path = project / "shader_templates/own/inner.glsl"
    path.write_text(text := f"// {'é€' * 40}\n" * 2000 + path.read_text(), encoding="utf-8")
    build_project(project, debug=True, validate=True)
    assert sources_of(debug_module(project, VARIANT))["shader_templates/own/inner.glsl"] == text


def test_a_standard_variant_has_the_code_of_its_ordinary_module(tmp_path):
    name = "unary_exp_float32_buffer_logical_float32"
    ordinary = build_project(standard.ROOT, tmp_path / "out", only=name).registry.lookup(name)
    code = debug_module(standard.ROOT, name)
    assert bodies(code) == bodies(ordinary.path.read_bytes())
    assert all(file.startswith("shaderloom/shader_templates/") for file, _ in traced_lines(code))


def test_a_variant_that_cannot_be_built_is_an_error(project):
    with pytest.raises(Error, match=f"Did you mean '{VARIANT}'"):
        debug_module(project, "fill_value2_unrol4")
    edit(project / "shader_templates/fill.glsl", "outer(", "outre(")
    with pytest.raises(Error, match=r"fill\.glsl:9: 'outre'"):
        debug_module(project, VARIANT)
