import os
import shutil

import pytest

from kernel_projects import FILL, edit, library_files, run_python, wrapped_compiler, write_project
from shaderloom.build import build_project, prune_cache


@pytest.mark.parametrize(
    ("file", "old", "new", "compiled"),
    [
        ("shader_templates/own/inner.glsl", "1.0", "2.0", 2),
        ("variants/fill.yaml", "[1, 2]", "[1, 3]", 1),
        ("variants/fill.yaml", "[1, 4]", "[1, 8]", 0),
        ("variants/fill.yaml", "  axes:", "  vulkan: 1.2\n  axes:", 2),
    ],
    ids=["nested include", "axis", "constant", "flag"],
)
def test_a_build_after_an_edit_equals_a_clean_one(
    project, cache, tmp_path, file, old, new, compiled
):
    before = library_files(build_project(project))
    status = (project / file).stat()
    edit(project / file, old, new)
    os.utime(project / file, ns=(status.st_atime_ns, status.st_mtime_ns))
    result = build_project(project)
    assert result.compiled == compiled
    shutil.rmtree(cache)
    assert library_files(result) == library_files(build_project(project, tmp_path / "clean"))
    assert library_files(result) != before


def test_a_changed_compiler_compiles_again(project, tmp_path):
    first = build_project(project, compiler=wrapped_compiler(tmp_path, ":"))
    before = library_files(first)
    second = build_project(project, compiler=wrapped_compiler(tmp_path, 'set -- -g "$@"'))
    assert (first.compiled, second.compiled) == (2, 2)
    assert library_files(second) != before


def test_editing_one_template_compiles_only_its_modules(project):
    other = {
        "variants/other.yaml": "other: {template: other.glsl}",
        "shader_templates/other.glsl": "#version 450\nvoid main() { int a = 1; }",
    }
    assert build_project(write_project(project, other)).compiled == 3
    edit(project / "shader_templates/other.glsl", "1", "2")
    assert build_project(project).compiled == 1


def test_macros_rows_and_files_that_appear_are_dependencies(tmp_path):
    files = {
        "variants/k.yaml": "k: {template: k.glsl}\nt: {template: k.glsl, axes: {op: {a: {n: 1}}}}",
        "shader_templates/k.glsl": """\
            {% import "outer.glsl" as outer %}
            #version 450
            {% include "extra.glsl" ignore missing %}
            void main() { int a = {{ outer.n() }} + {{ rows("t", "op").a.n }}; }
            """,
        "shader_templates/outer.glsl": (
            '{% import "inner.glsl" as inner %}{% macro n() %}{{ inner.n }}{% endmacro %}'
        ),
        "shader_templates/inner.glsl": "{% set n = 10 %}",
    }
    root = write_project(tmp_path / "p", files)
    digests = set()
    for change in (
        {},
        {"shader_templates/inner.glsl": "{% set n = 20 %}"},
        {"variants/k.yaml": files["variants/k.yaml"].replace("n: 1", "n: 2")},
        {"shader_templates/extra.glsl": "shared int extra;"},
    ):
        (digest,) = {k.digest for k in build_project(write_project(root, change)).registry}
        assert digest not in digests
        digests.add(digest)


def test_a_build_with_nothing_to_do_neither_parses_nor_renders(project):
    script = (
        "import sys; from shaderloom.build import build_project; build_project(sys.argv[1]);"
        "print(sorted({'jinja2', 'yaml'} & set(sys.modules)))"
    )
    assert run_python("-c", script, project).communicate()[0] == "['jinja2', 'yaml']\n"
    assert run_python("-c", script, project).communicate()[0] == "[]\n"


def test_jobs_folders_and_hash_seeds_give_the_same_bytes(tmp_path):
    files = {
        **FILL,
        "variants/fill.yaml": FILL["variants/fill.yaml"].replace("[1, 2]", str([*range(30)])),
    }
    libraries = []
    for jobs in ("1", "8"):
        root = write_project(tmp_path / jobs, files)
        environment = {"PYTHONHASHSEED": jobs, "SHADERLOOM_CACHE": str(root / "cache")}
        process = run_python("-m", "shaderloom", "build", root, "-j", jobs, **environment)
        assert "60 variants from 30 modules" in process.communicate()[0]
        libraries.append(library_files(root / "build"))
    assert libraries[0] == libraries[1]


def test_racing_builds_leave_one_whole_library(project, tmp_path):
    other = write_project(tmp_path / "other", FILL)
    edit(other / "variants/fill.yaml", "[1, 2]", "[3, 4]")
    roots = (project, other, project)
    racers = [run_python("-m", "shaderloom", "build", r, "-o", tmp_path / "out") for r in roots]
    assert all("Built 4 variants" in racer.communicate()[0] for racer in racers)
    assert library_files(tmp_path / "out") in [library_files(build_project(r)) for r in roots]


def test_a_moved_cache_serves_another_checkout(project, cache, tmp_path, monkeypatch):
    build_project(project)
    monkeypatch.setenv("SHADERLOOM_CACHE", str(cache.rename(tmp_path / "moved")))
    assert build_project(write_project(tmp_path / "checkout", FILL)).compiled == 0


def test_how_files_were_saved_does_not_change_the_library(project, tmp_path):
    saved = {
        name.replace(".yaml", ".yml"): text.replace("\n", "\r\n").encode("utf-8-sig")
        for name, text in FILL.items()
    }
    windows = write_project(tmp_path / "Mes Données", saved)
    assert library_files(build_project(windows)) == library_files(build_project(project))


def test_damaged_cache_entries_are_rebuilt(project, cache, tmp_path):
    expected = library_files(build_project(project))
    for path in cache.glob("*/*/??/*"):
        path.write_bytes(path.read_bytes()[:-2] + b"!!")
    result = build_project(project, tmp_path / "again")
    assert (result.compiled, library_files(result)) == (2, expected)


def test_pruning_removes_only_what_is_unused(project, cache, tmp_path):
    build_project(project)
    for path in cache.rglob("*"):
        os.utime(path, (0, 0))
    build_project(project, only="fill_value1_*")
    assert prune_cache(days=7) > 0
    assert build_project(project, tmp_path / "again").compiled == 1
