"""The examples of the README and of the pages that no package's own tests run."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import shaderloom as sl
from executorch_sources import Tree
from kernel_projects import python_environment, write_project
from manuals import assert_examples_run, blocks, promised_output, read_page
from shaderloom.build import build_project
from shaderloom.cli import main
from shaderloom.variants import load_project

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# The shaders that some pages leave to the reader.
AXPY = """\
{% import "lib/sl.glsl" as sl %}
{{ sl.header(dtype) }}
layout(local_size_x = 64) in;
layout(constant_id = {{ next_constant_id() }}) const uint unroll = 1;
layout(push_constant) uniform Arguments { float alpha; uint n; };
{{ sl.input("x", dtype, storage) }}
{{ sl.input("y", dtype, storage) }}
{{ sl.output("out", dtype, storage) }}
void main() {
    for (uint step = 0; step < unroll; step++) {
        uint at = gl_GlobalInvocationID.x * unroll + step;
        if (4 * at < n) out_store4(at, alpha * x_load4(at) + y_load4(at));
    }
}
"""
ROW_SUMS = """\
#version 450
layout(push_constant) uniform Arguments { uint columns; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Out { float out_[]; };
void main() {
    float sum = 0.0;
    for (uint i = 0; i < columns; i++) sum += x[gl_WorkGroupID.x * columns + i];
    out_[gl_WorkGroupID.x] = sum;
}
"""
CLAMP_YAML = """\
clamp:
  parameter_names_with_default_values: {DTYPE: float, STORAGE: buffer}
  generate_variant_forall: {DTYPE: [VALUE: float], STORAGE: [VALUE: buffer]}
  shader_variants: [NAME: clamp]
"""
CLAMP = """\
#version 450 core
#define PRECISION ${PRECISION}
layout(std430) buffer;
${layout_declare_tensor(B, "w", "t_out", DTYPE, STORAGE)}
${layout_declare_tensor(B, "r", "t_in", DTYPE, STORAGE)}
layout(push_constant) uniform Block { int numel; float minimum; float maximum; };
layout(local_size_x_id = 0, local_size_y_id = 1, local_size_z_id = 2) in;
void main() {
    int at = int(gl_GlobalInvocationID.x);
    if (at < numel) t_out[at] = clamp(t_in[at], minimum, maximum);
}
"""


def write_files(page, folder):
    """Write each block that follows a line with just a file's name."""
    text = page.read_text(encoding="utf-8")
    write_project(folder, dict(re.findall(r"^`([\w/.]+)`\n\n```\w+\n(.*?)^```", text, re.M | re.S)))
    return text


def python(folder, *arguments):
    command, env = [sys.executable, "-m", *arguments], python_environment()
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=300)


def assert_main_prints_its_comments(folder):
    done = python(folder, "main")
    expected = promised_output((folder / "main.py").read_text(encoding="utf-8"))
    assert done.stdout.splitlines() == expected, done.stderr


def test_the_readme(tmp_path):
    write_files(ROOT / "README.md", tmp_path)
    assert build_project(tmp_path).variants == 6
    assert_main_prints_its_comments(tmp_path)


def test_the_tutorial(tmp_path):
    text = write_files(ROOT / "docs/tutorial.md", tmp_path)
    for command in re.findall(r"^shaderloom .*", text, re.M):
        done = python(tmp_path, *shlex.split(command))
        assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\b(10 passed|6 passed, 4 skipped)", done.stdout)
    assert_main_prints_its_comments(tmp_path)

    template = tmp_path / "shader_templates/soft.glsl"
    right, wrong = re.search(r"Replace `(.*)` with `(.*)` to see", text).groups()
    template.write_text(template.read_text().replace(right, wrong))
    assert python(tmp_path, "shaderloom", "test", ".", "-x").returncode == 1


def test_the_launch_block(tmp_path, monkeypatch, capsys):
    write_files(ROOT / "docs/launch.md", tmp_path)
    monkeypatch.chdir(tmp_path)
    assert_examples_run("launch.md", capsys)


def test_a_checked_device(tmp_path, monkeypatch, capsys):
    text = write_files(ROOT / "docs/debugging.md", tmp_path)
    monkeypatch.chdir(tmp_path)
    exec(blocks(text, "python")[0], {})
    (promised,) = blocks(text, "text")
    assert capsys.readouterr().out == promised.replace("/src/kernels", str(tmp_path))


def test_the_macros_and_every_listed_function_compile(tmp_path):
    text = read_page("templates.md")
    family = "k: {template: k.glsl, axes: {dtype: float16, storage: [buffer, texture, texture2d]}}"
    (template,) = blocks(text, "glsl")
    write_project(tmp_path, {"variants/k.yaml": family, "shader_templates/k.glsl": template})
    assert build_project(tmp_path).variants == 3

    table = text.split("with the prefix `sl_` |")[1].split("\n\n")[0]
    library = "".join(p.read_text() for p in ROOT.glob("src/*/shader_templates/lib/math/*.glsl"))
    names = re.findall(r"`(\w+)", table)
    assert len(names) > 40
    assert [n for n in names if not re.search(rf"^\w+ sl_{n}\(", library, re.M)] == []


@pytest.mark.parametrize("page", ["products.md", "fusion.md"])
def test_pages_that_need_no_files(page, capsys):
    assert_examples_run(page, capsys)


def test_the_refusals_are_current():
    script, page = runpy.run_path(str(ROOT / "scripts/refusal_tables.py")), read_page("refusals.md")
    assert script["current_manual"]() == page, "Run: ./run python scripts/refusal_tables.py"
    lists = re.findall(r"^(\w+):", (ROOT / "tests/refusals.yaml").read_text(encoding="utf-8"), re.M)
    assert [name for _, name in script["TABLE"].findall(page)] == lists


def test_variant_files_and_their_lookup(tmp_path, monkeypatch, capsys):
    axpy, unary, schema_line = blocks(read_page("variants.md"), "yaml")
    write_project(tmp_path / "rows", {"variants/unary.yaml": schema_line + unary})
    assert len(load_project(tmp_path / "rows").variants) == 8

    files = {"variants/axpy.yaml": axpy, "shader_templates/axpy.glsl": AXPY}
    monkeypatch.chdir(write_project(tmp_path / "axpy", files))
    built = build_project(".")
    assert (built.modules, built.variants) == (4, 8)
    assert assert_examples_run("registry.md", capsys)["kernel"].constants == {"unroll": 4}

    (message,) = blocks(read_page("registry.md"), "text")
    fewer = build_project(".", "fewer", only=["*_buffer_*", "*_float32_*"]).registry
    with pytest.raises(sl.KernelLookupError) as miss:
        fewer.lookup("axpy", dtype="float16", storage="texture")
    assert str(miss.value) == message.strip()


def test_a_reference_and_cases(tmp_path):
    text = read_page("testing.md")
    (sums, rows), (*references, cases) = blocks(text, "yaml"), blocks(text, "python")
    written = sums.replace("row_sum:", "written:", 1)
    written = written.replace('reference: "reference.py:row_sum"', 'cases: "cases.py:row_sums"')
    files = {
        "variants/all.yaml": sums + written + rows,
        "shader_templates/row_sum.glsl": ROW_SUMS,
        "reference.py": "".join(references),
        "cases.py": cases,
    }
    done = python(write_project(tmp_path, files), "shaderloom", "test", ".")
    assert re.search(r"\b(12 passed|8 passed, 4 skipped)", done.stdout), done.stdout + done.stderr


def test_an_executorch_kernel_runs(tmp_path, monkeypatch, capsys):
    Tree(tmp_path, {"clamp.yaml": CLAMP_YAML, "clamp.glsl": CLAMP}).build()
    monkeypatch.chdir(tmp_path)
    assert_examples_run("executorch.md", capsys)


def test_embedding_in_c(tmp_path, monkeypatch):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    text = read_page("embedding.md")
    monkeypatch.chdir(tmp_path)
    *ours, compiling = map(shlex.split, blocks(text, "sh")[0].splitlines())
    assert [main(command[1:]) for command in ours] == [0, 0]
    subprocess.run(compiling, check=True)

    include, body = blocks(text, "c")[0].split("\n", 1)
    Path("main.c").write_text(f"{include}\nint main(void) {{{body}return !kernel;}}\n")
    subprocess.run(["cc", "-std=c99", "-Iaxpy/build", "main.c", "axpy.o", "-o", "main"], check=True)
    assert subprocess.run(["./main"]).returncode == 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text(encoding="utf-8")
