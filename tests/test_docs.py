"""The examples of the README and of the pages that no package's own tests run."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from manuals import assert_examples_run
from shaderloom.build import build_project

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def write_files(page, folder):
    """Write each block that follows a line with just a file's name."""
    text = page.read_text(encoding="utf-8")
    for name, content in re.findall(r"^`([\w/.]+)`\n\n```\w+\n(.*?)^```", text, re.M | re.S):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content, encoding="utf-8")
    return text


def python(folder, *arguments):
    source = f"import sys; sys.path.insert(0, {str(ROOT / 'src')!r}); "
    run = "import runpy; sys.argv.pop(0); "
    run += "runpy.run_module(sys.argv[0], run_name='__main__', alter_sys=True)"
    command = [sys.executable, "-c", source + run, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)


def assert_main_prints_its_comments(folder):
    done = python(folder, "main")
    expected = re.findall(r"\)  # (.*)", (folder / "main.py").read_text(encoding="utf-8"))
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


def test_the_macros_and_every_listed_function_compile(tmp_path):
    text = (ROOT / "docs/templates.md").read_text(encoding="utf-8")
    template = re.search(r"```glsl\n(.*?)```", text, re.S)[1]
    (tmp_path / "variants").mkdir()
    (tmp_path / "shader_templates").mkdir()
    (tmp_path / "variants/k.yaml").write_text(
        "k: {template: k.glsl, axes: {dtype: float16, storage: [buffer, texture, texture2d]}}"
    )
    (tmp_path / "shader_templates/k.glsl").write_text(template)
    assert build_project(tmp_path).variants == 3

    table = text.split("with the prefix `sl_` |")[1].split("\n\n")[0]
    library = "".join(p.read_text() for p in ROOT.glob("src/*/shader_templates/lib/math/*.glsl"))
    names = re.findall(r"`(\w+)", table)
    assert len(names) > 40
    assert [n for n in names if not re.search(rf"^\w+ sl_{n}\(", library, re.M)] == []


def test_products(capsys):
    assert_examples_run("products.md", capsys)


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
