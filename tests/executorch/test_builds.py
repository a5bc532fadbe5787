"""What a build writes, and that it can be trusted."""

import codecs
import errno
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl
from executorch_sources import EMPTY_GLSL, SCALE, Tree, registered
from kernel_projects import capabilities, edit, library_files, wrapped_compiler, write_project
from shaderloom.cli import main

COMMAND = [sys.executable, "-m", "shaderloom", "executorch"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(sl.__file__).parent.parent)}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Do not change it."""
    tree = Tree(tmp_path_factory.mktemp("built"), SCALE)
    tree.build(jobs=1)
    return tree


@pytest.fixture
def warm(tree, built):
    tree.cache = built.cache
    tree.build()
    return tree


def modules(out):
    return {path.name: path.read_bytes() for path in out.glob("*.spv")}


def test_the_flags_of_executorchs_cmake(tree, capsys):
    flags = ["--glsl-path", str(tree.sources), "--output-path", str(tree.out), "--glslc-path=glslc"]
    flags += [f"--tmp-dir-path={tree.out}/shader_cache/", "--env", "--optimize", "--nthreads", "2"]
    assert main(["executorch", *flags]) == 0
    assert "Built 4 shaders" in capsys.readouterr().out
    assert main(["executorch", *flags]) == 0
    assert "(0 compiled)" in capsys.readouterr().out
    bindings = sl.Registry.load(tree.out).lookup("twice_texture3d").interface.bindings
    assert [binding.name for binding in bindings] == ["t_out", "t_in", "count"]


@pytest.mark.parametrize(
    ("options", "flags"), [({}, []), ({"optimization": "-O"}, ["-O"]), ({"debug": True}, ["-g"])]
)
def test_modules_are_what_glslc_makes_of_the_output_folder(warm, options, flags):
    warm.build(**options)
    glsl = warm.out / "twice_texture3d.glsl"
    command = ["glslc", "-fshader-stage=compute", "--target-env=vulkan1.1", "-Werror", *flags]
    code = subprocess.check_output([*command, glsl, "-o", "-"])
    assert glsl.with_suffix(".spv").read_bytes() == code
    words = ",".join(map(str, np.frombuffer(code, "<u4")))
    cpp = "".join((warm.out / "spv.cpp").read_text().split())
    assert f"twice_texture3d_bin[]={{{words},}};" in cpp


@pytest.mark.parametrize(("storage", "name"), [("buffer", "buffer"), ("texture", "texture3d")])
def test_kernels_run(built, device, storage, name):
    kernel = sl.Registry.load(built.out).lookup("twice", STORAGE=name)
    values = np.arange(40, dtype=np.float32)
    x, out = device.tensor(values, storage=storage), device.empty((40,), storage=storage)
    groups = 40 if storage == "buffer" else x.extent
    device.dispatch(kernel, groups, t_out=out, t_in=x, count=40)
    np.testing.assert_array_equal(out.numpy(), 2 * values + 1)


DECLARING = {
    "declaring.yaml": """\
        declaring:
          parameter_names_with_default_values: {SUBGROUP_SIZE: 64, VK_VERSION: 1.2}
          generate_variant_forall: {N: [{VALUE: 1, SUFFIX: ""}, {VALUE: 2}]}
          shader_variants: [{NAME: declaring}]
        """,
    "declaring.glsl": """\
        #version 450
        /*
         * TILE_SIZE = (2, 4, 1)
         * REGISTER_FOR = ('op', ['adreno', 'mali'])
         */
        #include "a.h"
        #define NAME first
        #include "again.h"
        #define NAME second
        #include "again.h"
        #if 0
        #extension GL_EXT_shader_8bit_storage : enable
        #include "missing.h"
        layout(set = 0, binding = 7) uniform sampler2D never;
        #endif
          layout(set = 0, binding = 0) buffer Wide { int64_t wide; };
        void main() { wide = first + second + __LINE__; }
        """,
    "a.h": """\
        #ifndef A
        #define A
        #include "b.h"
        layout(binding = 1) uniform U { int u; };
        #endif
        """,
    "b.h": """\
        #ifndef B
        #define B
        #extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
        #ifdef NEVER
        #extension GL_EXT_shader_16bit_storage : require
        #endif
        #include "a.h"
        #endif
        """,
    "again.h": "const int NAME = 1;\n#undef NAME\n",
}


def test_registration_follows_the_preprocessor(tmp_path):
    tree = Tree(tmp_path, DECLARING)
    assert "int64 is required where" in tree.build().warnings[0]
    size = (tree.out / "declaring.spv").stat().st_size
    assert registered(tree.out)["declaring"] == (
        f"{size},{{STORAGE_BUFFER,UNIFORM_BUFFER}},{{2,4,1}},false,false,false,false,true,false,64"
    )
    for key in ("ADRENO", "MALI"):
        assert f'("op", api::DispatchKey::{key}, "declaring")' in (tree.out / "spv.cpp").read_text()
    registry = sl.Registry.load(tree.out)
    assert registry.lookup("declaring").needs.vulkan == (1, 2)
    with pytest.raises(sl.KernelLookupError, match="shaderInt64"):
        registry.lookup("declaring_2", device=capabilities())

    header = "explicit ShaderInfo(\n  std::string, a, b, c, tile);"
    write_project(tmp_path, {"vk_api/Shader.h": header})
    assert tree.build().compiled == 0
    assert registered(tree.out)["declaring"].endswith("{2,4,1}")


def test_a_miss_says_what_there_is(built):
    with pytest.raises(sl.KernelLookupError, match="STORAGE can be 'buffer', 'texture3d'"):
        sl.Registry.load(built.out).lookup("twice", STORAGE="texture2d")


@pytest.mark.parametrize(
    ("name", "old", "new", "compiled"),
    [
        ("deep/inner.h", "1.0", "2.0", 3),
        ("scale.yaml", "FACTOR: 3", "FACTOR: 4", 1),
        ("idle.glsl", "{}", "{ barrier(); }", 1),
    ],
)
def test_an_edit_compiles_its_modules_and_equals_a_clean_build(warm, name, old, new, compiled):
    edit(warm.sources / name, old, new)
    assert warm.build().compiled == compiled
    clean = warm.out.with_name("clean")
    warm.build(out=clean, cache=clean.with_name("empty"))
    assert library_files(warm.out) == library_files(clean)


def test_another_compiler_or_force_compiles_everything(warm, tmp_path):
    assert warm.build().compiled == 0
    assert warm.build(force=True).compiled == 4
    assert warm.build(compiler=str(wrapped_compiler(tmp_path, ":"))).compiled == 4


def test_a_template_that_reads_a_file_is_run_every_time(warm, tmp_path):
    (warm.sources / "note.h").write_text(f"// ${{open({str(tmp_path / 'note')!r}).read()}}")
    for note in "ab":
        (tmp_path / "note").write_text(note)
        warm.build()
        assert (warm.out / "note.h").read_text() == f"// {note}\n"


def test_racing_builds_elsewhere_with_other_line_ends_give_the_same_bytes(built, tmp_path):
    files = {
        name.replace(".yaml", ".yml"): codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode()
        for name, text in SCALE.items()
    }
    tree = Tree(tmp_path / "café au lait", files)
    command = [*COMMAND, *tree.flags(), "--nthreads", "8"]
    racers = [subprocess.Popen(command, env={**ENVIRONMENT, "PYTHONHASHSEED": s}) for s in "12"]
    assert [racer.wait() for racer in racers] == [0, 0]
    assert library_files(tree.out) == library_files(built.out)


def test_every_failure_is_reported_once_and_every_time(warm):
    before = library_files(warm.out)
    edit(warm.sources / "scale.glsl", "at.x < count", "at.x < cuont")
    files = {
        "typo.glsl": "\n${NAEM}\n",
        "new.glsl": "#version 450\n#extension GL_EXT_unheard_of : require\nvoid main() {}\n",
        "user.glsl": '#version 450\n#include "bad.h"\n',
        "bad.h": '$x = 1\n#include "iner.h"\n',
    }
    write_project(warm.sources, files)
    for _ in range(2):
        with pytest.raises(sl.BuildError) as caught:
            warm.build()
        report = str(caught.value)
        assert report.count("scale.glsl:16: 'cuont'") == 1
        assert "in twice_buffer, thrice" in report
        assert "typo.glsl:2: 'NAEM' is undefined" in report
        assert "new.glsl:2: the compiler glslc" in report
        assert "lacks GL_EXT_unheard_of" in report
        assert "bad.h:2: '#error' : there is no header iner" in report
    assert library_files(warm.out) == before


@pytest.mark.parametrize("script", ["exit 1", "exit 0"])
def test_a_broken_compiler_leaves_the_output_whole(warm, tmp_path, script):
    before = library_files(warm.out)
    with pytest.raises(sl.BuildError, match="gave no message"):
        warm.build(compiler=str(wrapped_compiler(tmp_path, script)))
    assert library_files(warm.out) == before


def test_a_shader_that_the_optimizer_fails_on_stays_plain(warm, built, tmp_path):
    script = 'case " $* " in *" -O "*) echo "succeeded but failed to optimize"; exit 1;; esac'
    result = warm.build(compiler=str(wrapped_compiler(tmp_path, script)), optimization="-O")
    assert "not optimized" in result.warnings[0]
    assert modules(warm.out) == modules(built.out)


def test_a_full_disk_leaves_the_output_whole(warm, monkeypatch):
    before, write = library_files(warm.out), Path.write_bytes

    def write_until_full(path, content):
        if path.name == "spv.cpp":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", write_until_full)
    edit(warm.sources / "scale.yaml", "NAME: thrice", "NAME: triple")
    with pytest.raises(sl.BuildError, match="No space"):
        warm.build()
    assert library_files(warm.out) == before


def test_ctrl_c_ends_the_build_and_its_compiler(warm, tmp_path):
    before, mark = library_files(warm.out), tmp_path / "started"
    compiler = wrapped_compiler(tmp_path, f'echo $$ > "{mark}"; exec sleep 600')
    command = [*COMMAND, *warm.flags(), "-c", compiler]
    # A test run in the background inherits an ignored SIGINT.
    with subprocess.Popen(
        command, env=ENVIRONMENT, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as build:
        while build.poll() is None and not (mark.exists() and mark.read_text()):
            time.sleep(0.02)
        time.sleep(0.1)
        build.send_signal(signal.SIGINT)
        assert build.wait(timeout=60) == 130
    with pytest.raises(ProcessLookupError):
        os.kill(int(mark.read_text()), 0)
    assert library_files(warm.out) == before


def test_damage_is_repaired(tree, built):
    tree.build()
    (tree.out / "idle.spv").write_bytes(b"damaged")
    assert tree.build().compiled == 0
    for path in (tree.out / "spv.cpp", *tree.cache.rglob("*/modules/*/*")):
        path.write_bytes(b"damaged")
    assert tree.build().compiled == 4
    assert library_files(tree.out) == library_files(built.out)


def test_only_our_own_stale_files_go(warm):
    write_project(warm.out, {"mine.spv": "mine", "mine.glsl": "mine", "thrice.glsl": "edited"})
    edit(warm.sources / "scale.yaml", "NAME: thrice", "NAME: triple")
    (warm.sources / "idle.glsl").unlink()
    warm.build()
    assert {path.name for path in warm.out.glob("[imt][dih]*")} == {
        "mine.spv",
        "mine.glsl",
        "thrice.glsl",
    }


@pytest.mark.parametrize("name", ["manifest.json", "added.glsl"])
def test_someone_elses_file_is_not_overwritten(warm, name):
    write_project(warm.out, {name: '{"name": "mine"}'})
    write_project(warm.sources, {"added.glsl": EMPTY_GLSL})
    before = library_files(warm.out)
    with pytest.raises(sl.BuildError, match=f"{name} was not written by shaderloom"):
        warm.build()
    assert library_files(warm.out) == before


def test_the_output_of_executorchs_own_generator_is_taken_over(tree, built):
    tree.cache = built.cache
    write_project(tree.out, {"idle.spv": "older", "spv.cpp": "static ShaderRegisterInit init;"})
    tree.build()
    assert library_files(tree.out) == library_files(built.out)


def test_an_output_that_is_a_link_stays_one(warm, tmp_path):
    (warm.out / "spv.cpp").rename(tmp_path / "spv.cpp")
    (warm.out / "spv.cpp").symlink_to(tmp_path / "spv.cpp")
    edit(warm.sources / "scale.yaml", "NAME: thrice", "NAME: triple")
    warm.build()
    assert (warm.out / "spv.cpp").is_symlink()
    assert "triple" in registered(tmp_path)


def test_the_output_may_be_inside_an_input_but_not_be_one(warm):
    for _ in range(2):
        assert warm.build(out=warm.sources / "out").shaders == 4
    with pytest.raises(sl.ArgumentError, match="overwrite its templates"):
        warm.build(out=warm.sources)


def test_a_later_input_overrides_with_a_warning(warm, tmp_path):
    later = write_project(tmp_path / "later", {"idle.glsl": f"{EMPTY_GLSL}// later\n"})
    assert "this replaces" in warm.build(inputs=[warm.sources, later]).warnings[0]
    assert (warm.out / "idle.glsl").read_text().endswith("// later\n")
