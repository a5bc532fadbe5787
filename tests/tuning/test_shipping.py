"""Winners that go into a library. The clock is scripted: later candidates are faster.

winners-version-1.json must open in every later release.
"""

import json
import shutil
import subprocess
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

import shaderloom as sl
from kernel_projects import capabilities, edit, write_project
from manuals import blocks, read_page
from shaderloom import tuning
from shaderloom.build import build_project
from shaderloom.cli import main
from shaderloom.core.profiles import format_profiles
from shaderloom.tuning import stopwatch

STORED = (Path(__file__).parent / "winners-version-1.json").read_text()
PHONE = 'Phone "é" */ ??/ \\'
READER = r"""
#include <stdio.h>
#include "kernels.h"
int main(int count, char **words) {
    const shaderloom_kernel *k;
    (void)count;
    k = kernels_lookup_for_device(*words[1] ? words[1] : NULL, words[2], (const char **)words + 3);
    printf("%s %s", k ? k->name : "none", kernels_lookup("double", NULL)->name);
    return 0;
}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    text, timings = read_page("tuning.md"), count()
    monkeypatch.setattr(stopwatch, "seconds_of", lambda *_: 0.5 ** next(timings))
    files = {
        "variants/double.yaml": blocks(text, "yaml")[0].replace("100000", "1000"),
        "shader_templates/double.glsl": blocks(text, "glsl")[0],
        "reference.py": "def double(x):\n    return 2 * x\n",
    }
    return write_project(tmp_path / "project", files)


def store(project, text=STORED):
    digest = build_project(project).registry.lookup("double").digest
    (project / "variants/winners.json").write_text(text.replace("a" * 64, digest))


def profile(folder, device, *names):
    path = folder / "profile.json"
    path.write_text(format_profiles(replace(device.capabilities, name=name) for name in names))
    return path


def unroll(project, device, **selectors):
    registry = build_project(project).registry
    return registry.lookup("double", device=device, **selectors).constants["unroll"]


def test_a_machine_that_never_tuned_takes_the_shipped_winners(project, tmp_path):
    assert main(["tune", str(project), "--ship"]) == 0
    assert main(["tune", str(project), "--forget"]) == 0
    library = sl.load(shutil.copytree(build_project(project), tmp_path / "elsewhere"))
    with sl.Device() as device:
        graph = sl.Graph(device)
        graph.compile(library.double(graph.input("x", (2,), "float32"))).save(tmp_path / "saved")
        with device.watch_kernels() as ran:
            assert library.double(device.tensor([1.0, 2.0])).tolist() == [2.0, 4.0]
            sl.Program.load(tmp_path / "saved", device)(device.tensor([1.0, 2.0]))
        assert [k.name for k in ran if k.family == "double"] == ["double_unroll4"] * 2

        combined = library.registry | sl.Registry.standard()
        assert combined.lookup("double", device=device).name == "double_unroll4"
        assert combined.lookup("double").name == "double_unroll1"
        assert main(["tune", str(project), "--forget", "--ship"]) == 0
        assert unroll(project, device) == 1


def test_the_command_times_unchecked_whatever_the_environment(project, monkeypatch):
    checked = []
    monkeypatch.setenv("SHADERLOOM_CHECKED", "1")
    monkeypatch.setattr(stopwatch, "seconds_of", lambda dev, _: checked.append(dev.checked) or 1.0)
    assert main(["tune", str(project)]) == 0
    tuning.tune(project)
    assert checked == [False] * 6


def test_a_device_matches_by_name_whatever_its_driver(project):
    store(project)
    assert unroll(project, replace(capabilities(), driver="2.0")) == 4
    assert unroll(project, capabilities(), unroll=1) == 1
    assert unroll(project, replace(capabilities(), name="Small GPU 2")) == 1


def test_local_tuning_wins(project, device, monkeypatch):
    tuning.tune(project, device=device, ship=True)
    monkeypatch.setattr(stopwatch, "seconds_of", lambda *_: 1.0)
    tuning.tune(project, device=device)
    assert unroll(project, device) == 1
    tuning.forget(project, device=device)
    assert unroll(project, device) == 4


def test_devices_accumulate_and_a_profile_names_one(project, device, tmp_path):
    store(project)
    assert main(["tune", str(project), "--target", str(profile(tmp_path, device, PHONE))]) == 0
    for _ in range(2):
        tuning.tune(project, device=device, ship=profile(tmp_path, device, "Other", device.name))
    rankings = json.loads((project / "variants/winners.json").read_text())["rankings"]
    assert [each["device"] for each in rankings] == sorted([PHONE, "Small GPU", device.name])
    assert unroll(project, replace(capabilities(), name=PHONE)) == 4

    with pytest.raises(sl.ArgumentError, match="lists One, Two"):
        tuning.tune(project, device=device, ship=profile(tmp_path, device, "One", "Two"))
    with pytest.raises(sl.ArgumentError, match="Name its folder"):
        tuning.tune(device=device, ship=True)


def test_stale_winners_are_left_out_with_a_notice(project, capsys):
    store(project)
    template = project / "shader_templates/double.glsl"
    edit(template, "2 * x[i]", "x[i] + x[i]")
    for _ in range(2):
        assert main(["build", str(project)]) == 0
        assert "Left out the winners of double for Small GPU" in capsys.readouterr().err
    assert unroll(project, capabilities()) == 1
    edit(template, "x[i] + x[i]", "2 * x[i]")
    assert (build_project(project).notices, unroll(project, capabilities())) == ([], 4)


@pytest.mark.parametrize("name", ["double_unroll5", "double_unroll4 ", "double_unroll4\xa0"])
@pytest.mark.parametrize("only", [None, "double"])
def test_a_winner_that_is_no_variant_gets_a_notice(project, name, only):
    store(project, STORED.replace('"double_unroll4"', json.dumps(name)))
    (notice,) = build_project(project, only=only).notices
    assert f"Left {name!r} out of the winners for Small GPU" in notice
    assert "Did you mean 'double_unroll4'?" in notice
    assert unroll(project, capabilities()) == 2


def test_a_winner_of_another_module_gets_a_notice(project):
    shader = "#version 450\nvoid main() {}"
    write_project(project, {"variants/k.yaml": "k: {glsl: k.comp}", "k.comp": shader})
    store(project, STORED.replace("double_unroll4", "k"))
    (notice,) = build_project(project).notices
    assert "'k' out of the winners for Small GPU: it is not a variant of the module" in notice


def test_a_debug_build_keeps_the_winners_that_hold(project):
    store(project)
    result = build_project(project, debug=True)
    assert result.registry.lookup("double", device=capabilities()).name == "double_unroll4"
    assert not result.notices
    edit(project / "shader_templates/double.glsl", "2 * x[i]", "x[i] + x[i]")
    assert "not what was tuned" in build_project(project, debug=True).notices[0]


def test_a_partial_build_keeps_the_winners_among_its_variants(project):
    store(project)
    result = build_project(project, only="*unroll[12]", emit="c")
    assert result.registry.lookup("double", device=capabilities()).name == "double_unroll2"
    assert not result.notices


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_may_be_saved_by_any_editor(project, encoding):
    store(project)
    path = project / "variants/winners.json"
    path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert unroll(project, capabilities()) == 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('  "version"', '<<<<<<< HEAD\n  "version"', "is not JSON.*line 3"),
        ('"version": 1', '"version": 2', "has version 2"),
        ('["double_unroll1"]', '"double_unroll1"', "ranking 1 needs"),
        ('"device"', '"name"', "ranking 1 needs"),
        ('"rankings"', '"others"', "no list of rankings"),
    ],
)
def test_a_damaged_file_stops_the_build_and_is_not_replaced(project, device, old, new, message):
    store(project, STORED.replace(old, new))
    with pytest.raises(sl.Error, match=f"winners.json.*{message}"):
        build_project(project)
    with pytest.raises(sl.Error, match=message):
        tuning.tune(project, device=device, ship=True)
    assert new in (project / "variants/winners.json").read_text()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_prefers_the_winners_of_its_device(project):
    document = json.loads(STORED)
    other = {"device": PHONE, "best_first": ["double_unroll2", "double_unroll1"], "rejected": []}
    document["rankings"].append(document["rankings"][0] | other)
    store(project, json.dumps(document))
    out = build_project(project, emit="c").out
    (out / "main.c").write_text(READER)
    strict = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
    subprocess.run(["cc", *strict, "main.c", "kernels.c"], cwd=out, check=True)
    for words, expected in [
        (["Small GPU", "double"], "double_unroll4"),
        ([PHONE, "double"], "double_unroll2"),
        (["Small GPU", "double", "unroll=2"], "double_unroll2"),
        (["Small GPU", "double", "unroll=1"], "double_unroll1"),
        (["Small GPU", "double_unroll2"], "double_unroll2"),
        (["Small", "double"], "double_unroll1"),
        (["", "double"], "double_unroll1"),
        (["Small GPU", "double", "unroll=3"], "none"),
    ]:
        found = subprocess.check_output([out / "a.out", *words], text=True)
        assert found == f"{expected} double_unroll1", words
