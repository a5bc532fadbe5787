"""Builds as real processes: killed, interrupted, short of room, or watching."""

import os
import shutil
import signal
import time

import pytest

from kernel_projects import edit, library_files, run_python, wrapped_compiler, write_project
from shaderloom.build import build_project
from shaderloom.registry import Registry

BUILD = "import sys; from shaderloom.cli import main; sys.exit(main(['build', *sys.argv[1:]]))"
KILL_AT_STEP = """
import os, sys
def count(event, arguments, steps=[]):
    if event in ("os.rename", "os.remove") and "/out/" in os.fspath(arguments[0]):
        steps.append(event)
        if len(steps) == int(os.environ["STEP"]):
            os.kill(os.getpid(), 9)
sys.addaudithook(count)
"""
TEN = list(range(10))
LAUGHS = "_0: &a0 [x, x]\n" + "".join(f"_{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(50))
MANY = f"k: {{template: k.glsl, axes: {{a: {TEN}, b: {TEN}, c: {TEN}}}}}"


def limited(**limits):
    calls = (f"resource.setrlimit(resource.RLIMIT_{k}, ({v}, {v}))" for k, v in limits.items())
    return "; ".join(["import resource", *calls, BUILD])


@pytest.mark.exhaustive
def test_a_build_killed_at_any_step_leaves_the_old_library_or_the_new(project, tmp_path):
    old = library_files(build_project(project, emit="c"))
    edit(project / "variants/fill.yaml", "[1, 2]", "[1, 3]")
    new = library_files(build_project(project, tmp_path / "new", emit="c"))
    out, seen = tmp_path / "out", set()
    for step in range(1, 20):
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(project / "build", out)
        process = run_python(
            "-c", KILL_AT_STEP + BUILD, project, "-o", out, "--emit=c", STEP=str(step)
        )
        process.communicate()
        if process.returncode == 0:
            break
        assert process.returncode == -signal.SIGKILL
        registry = Registry.load(out)
        assert all(kernel.spirv() for kernel in registry)
        assert (out / "kernels.c").read_bytes() in (old["kernels.c"], new["kernels.c"])
        seen.add(registry.values("fill", "value"))
        assert library_files(build_project(project, out, emit="c")) == new
    assert seen == {(1, 2), (1, 3)}


@pytest.mark.parametrize("room", [200, 1500])
def test_a_build_with_no_room_to_write_changes_nothing(project, tmp_path, room):
    old = library_files(build_project(project, emit="c"))
    edit(project / "variants/fill.yaml", "[1, 2]", "[3, 4]")
    if room > 1000:
        # The cache has everything, so it is publishing that fails.
        build_project(project, tmp_path / "warm")
    process = run_python("-B", "-c", limited(FSIZE=room), project, "--emit=c")
    assert process.communicate()[0].startswith("error: ")
    assert library_files(project / "build") == old


def test_ctrl_c_ends_the_build_and_its_compiler(project, tmp_path):
    mark = tmp_path / "pid"
    slow = wrapped_compiler(tmp_path, f'echo $$ > pid; sleep 1; mv pid "{mark}"; exec sleep 300')
    scratch = write_project(tmp_path / "scratch", {"other": ""})
    script = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {BUILD}"
    process = run_python("-c", script, project, "-j1", "--compiler", slow, TMPDIR=str(scratch))
    while not mark.exists() and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=60)[0] == "Interrupted.\n"
    assert process.returncode == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int(mark.read_text()), 0)
    assert list(library_files(scratch)) == ["other"]
    assert not (project / "build").exists()


def test_watching_builds_on_each_save_and_survives_errors(project):
    process = run_python("-c", f"import signal; signal.alarm(120); {BUILD}", project, "--watch")

    def next_report():
        lines = []
        for line in process.stdout:
            if line.startswith("Watching"):
                break
            lines.append(line)
        return "".join(lines)

    with process:
        try:
            assert "Built 4 variants" in next_report()
            edit(project / "shader_templates/own/inner.glsl", "1.0", "oops")
            assert "inner.glsl:1: 'oops'" in next_report()
            (project / "variants").rename(project / "away")
            assert "is not a kernel project" in next_report()
            edit(project / "shader_templates/own/inner.glsl", "oops", "2.0")
            edit(project / "away/fill.yaml", "[1, 2]", "[5]")
            (project / "away").rename(project / "variants")
            assert "Built 2 variants" in next_report()
            assert Registry.load(project / "build").values("fill", "value") == (5,)
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("variants", "template", "says"),
    [
        (
            "k: {template: k.glsl, axes: {" + ", ".join(f"a{i}: {TEN}" for i in TEN) + "}}",
            "",
            "100,000",
        ),
        (LAUGHS, "", "aliases expanded"),
        ("#" * (5 << 20), "", "4 MiB"),
        (MANY, '#include "0.glsl"', "deeper than the limit of 32"),
        (MANY, "{% for i in range(99999) %}{{ 'x' * 99999 }}{% endfor %}", "16 MiB"),
        (
            MANY,
            "{% for i in range(9999) %}{% for j in range(9999) %}{% endfor %}{% endfor %}",
            "turns",
        ),
    ],
    ids=["variants", "aliases", "file", "includes", "text", "loops"],
)
def test_a_limit_is_refused_within_a_cap_on_memory_and_time(tmp_path, variants, template, says):
    chain = {f"shader_templates/{i}.glsl": f'#include "{i + 1}.glsl"' for i in range(40)}
    files = {"variants/k.yaml": variants.encode(), "shader_templates/k.glsl": template, **chain}
    process = run_python("-c", limited(AS=512 << 20, CPU=20), write_project(tmp_path / "p", files))
    output = process.communicate()[0]
    assert (process.returncode, output[:7]) == (1, "error: ")
    assert says in output
