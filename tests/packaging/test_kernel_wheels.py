"""`shaderloom new --package`, through pip. No test reaches an index."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder

import shaderloom as sl
from kernel_projects import edit, python_environment, write_project
from manuals import assert_examples_run, blocks, read_page
from shaderloom.build import build_project
from shaderloom.build.wheels import PrebuiltLibrary
from shaderloom.cli import main

ROOT = Path(__file__).parents[2]
# The standard library of a checkout needs a compiler, so the device does without it.
USER = """
import shaderloom as sl
kernels = sl.load("my-kernels")
with sl.Device(registry=kernels.registry) as device:
    x = device.tensor([1.0, 2.0])
    print(kernels.axpy(x, x, alpha=2.0).tolist())
"""


@pytest.fixture(scope="module")
def pip(tmp_path_factory):
    """Runs pip with this checkout's entry point, even where the checkout is not installed."""
    points = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]
    files = {
        "hook-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: hook\nVersion: 1\n",
        "hook-1.dist-info/entry_points.txt": f"[hatch]\nshaderloom={points['hatch']['shaderloom']}",
    }
    site = write_project(tmp_path_factory.mktemp("site"), files)

    def run(command, *words, **variables):
        env = python_environment(**variables)
        env["PYTHONPATH"] += f"{os.pathsep}{site}"
        offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir"]
        return subprocess.run(
            [sys.executable, "-m", "pip", command, *offline, *words],
            env=env,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    return run


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(shlex.split(blocks(read_page("publishing.md"), "sh")[0].splitlines()[0])[1:]) == 0
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    return tmp_path / "my-kernels"


def test_a_wheel_from_the_sdist_runs_with_no_compiler(project, pip, tmp_path, monkeypatch, capsys):
    kernel = build_project(project).registry.kernels()[0]
    ranking = {"module": kernel.digest, "best_first": [kernel.name], "rejected": []}
    rankings = [{"device": "Phone", "tuned_on": "Phone", **ranking}]
    document = {"format": "shaderloom-winners", "version": 1, "rankings": rankings}
    (project / "variants/winners.json").write_text(json.dumps(document))
    (sdist,) = SdistBuilder(str(project)).build(directory=str(tmp_path))
    shutil.rmtree(project)

    done = pip("wheel", "--wheel-dir", tmp_path, sdist)
    assert done.returncode == 0, done.stdout
    (wheel,) = tmp_path.glob("my_kernels-0.1.0-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = {
            name.split("/")[1] for name in archive.namelist() if name.startswith("my_kernels/")
        }
    assert names == {"__init__.py", "prebuilt", "reference.py", "shader_templates", "variants"}
    assert pip("install", "--target", tmp_path / "site", wheel).returncode == 0

    env = python_environment(PATH="", SHADERLOOM_COMPILER="", SHADERLOOM_CACHE=str(tmp_path / "c"))
    env["PYTHONPATH"] += f"{os.pathsep}{tmp_path / 'site'}"
    assert subprocess.check_output([sys.executable, "-c", USER], env=env) == b"[3.0, 6.0]\n"

    monkeypatch.syspath_prepend(tmp_path / "site")
    assert_examples_run("publishing.md", capsys)
    for name in ("my_kernels", "My.Kernels"):
        assert list(sl.load(name).registry.manifests[0].winners) == ["Phone"]
    for package in ("my-kernels", str(tmp_path / "site/my_kernels")):
        assert main(["list", package]) == 0
        assert kernel.name in capsys.readouterr().out
        assert main(["show", kernel.name, package, "--glsl"]) == 0
        assert capsys.readouterr().out.startswith("#version")
    (tmp_path / "site/my_kernels-0.1.0.dist-info").rename(tmp_path / "site/other-1.dist-info")
    assert dir(sl.load("other")) == ["axpy"]


PLAIN = {
    "variants/k.yaml": "k: {glsl: sh/k.comp, include: variants}\nready: {spirv: sh/k.spv}",
    "sh/k.comp": '#version 450\n#include "../inc/a.h"\n#include <b.h>\nvoid main() {}',
    "sh/unread.comp": "",
    "inc/a.h": "",
    "variants/b.h": "",
}


def test_a_wheel_has_the_shaders_that_the_build_read(project, pip, tmp_path):
    ready = build_project(project).registry.kernels()[0].spirv()
    (write_project(project, PLAIN) / "sh/k.spv").write_bytes(ready)
    done = pip("install", "--verbose", "--target", tmp_path / "site", project)
    assert done.returncode == 0, done.stdout
    assert "The wheel lacks" not in done.stdout
    installed = tmp_path / "site/my_kernels"
    assert not (installed / "sh/unread.comp").exists()
    assert {"k", "ready"} < set(build_project(installed).registry.families)


def test_shaders_outside_the_project_get_a_warning(project, capsys):
    shader = "#version 450\nvoid main() {}"
    write_project(project, {"variants/k.yaml": "k: {glsl: ../k.comp}", "../k.comp": shader})
    hook = PrebuiltLibrary(str(project), {"package": "k"}, None, None, "dist", "wheel")
    files = hook.files()
    hook.finalize("standard", {}, "")
    assert sorted(files.values()) == ["k/prebuilt", "k/shader_templates", "k/variants"]
    assert "The wheel lacks ../k.comp" in capsys.readouterr().err


def test_no_wheel_is_made_without_a_compiler(project, pip, tmp_path):
    done = pip("wheel", "--wheel-dir", tmp_path, project, PATH="", SHADERLOOM_COMPILER="")
    assert done.returncode != 0
    assert "PATH has none of glslc" in done.stdout
    assert not list(tmp_path.glob("*.whl"))


def test_an_editable_install_follows_the_sources(project, pip, tmp_path, monkeypatch):
    done = pip("install", "--target", tmp_path / "site", "--editable", project)
    assert done.returncode == 0, done.stdout
    assert not list(tmp_path.glob("site/**/manifest.json"))
    (link,) = tmp_path.glob("site/*.pth")
    monkeypatch.syspath_prepend(link.read_text().strip())

    before = build_project(project).registry.kernels()[0].digest
    assert sl.load("my-kernels").registry.kernels()[0].digest == before
    edit(project / "variants/axpy.yaml", "axpy:\n", "renamed:\n")
    assert dir(sl.load("my-kernels")) == ["renamed"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "`package` must be"),
        ({"package": "my-kernels"}, "`package` must be"),
        ({"package": "k", "includes": []}, "Did you mean 'include'?"),
        ({"package": "k", "include": "reference.py"}, "must list globs"),
        ({"package": "k", "include": ["../*"]}, "must list globs"),
        ({"package": "k", "include": ["absent.py"]}, "matches nothing"),
    ],
)
def test_bad_options_of_the_hook_are_refused(project, options, message):
    hook = PrebuiltLibrary(str(project), options, None, None, "dist", "wheel")
    with pytest.raises(sl.BuildError, match=message):
        hook.initialize("standard", {"force_include": {}})


@pytest.mark.parametrize(
    ("origin", "expected"),
    [
        (None, "shaderloom>=1.2"),
        ({"url": "file:///no/longer/there.whl"}, "shaderloom>=1.2"),
        ({"url": ROOT.as_uri(), "dir_info": {}}, f"shaderloom @ {ROOT.as_uri()}"),
        (
            {"url": 'https://example.invalid/"a"', "vcs_info": {"vcs": "git", "commit_id": "abc"}},
            'shaderloom @ git+https://example.invalid/"a"@abc',
        ),
    ],
)
def test_the_build_requires_the_shaderloom_that_wrote_it(tmp_path, monkeypatch, origin, expected):
    record = {"METADATA": "Name: shaderloom\nVersion: 1.2\n"}
    write_project(tmp_path, record | ({"direct_url.json": json.dumps(origin)} if origin else {}))
    monkeypatch.setattr(metadata, "distribution", lambda _: metadata.Distribution.at(tmp_path))
    assert main(["new", "--package", str(tmp_path / "k")]) == 0
    document = tomllib.loads((tmp_path / "k/pyproject.toml").read_text())
    assert document["build-system"]["requires"][-1] == expected
