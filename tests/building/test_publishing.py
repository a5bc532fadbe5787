import errno
import shutil

import pytest

from kernel_projects import edit, library_files
from shaderloom.build import build_project, publishing
from shaderloom.build.cache import Cache
from shaderloom.core.errors import BuildError
from shaderloom.registry import Registry


def test_old_modules_go_and_other_files_stay(project):
    out = build_project(project).out
    strangers = {"notes.txt": b"a", "spirv/mine.spv": b"b", f"spirv/{'0' * 64}.spv": b"c"}
    for name, content in strangers.items():
        (out / name).write_bytes(content)
    edit(project / "variants/fill.yaml", "[1, 2]", "[1]")
    (module,) = {kernel.path for kernel in build_project(project).registry}
    assert set(library_files(out)) == {"manifest.json", f"spirv/{module.name}", *strangers}


def test_another_programs_manifest_is_not_overwritten(project, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web page"}')
    with pytest.raises(BuildError, match="was not written by shaderloom"):
        build_project(project, tmp_path)
    assert "web page" in (tmp_path / "manifest.json").read_text()


@pytest.mark.parametrize(
    "content",
    [
        b'{"name": "a web page"}',
        b'{"format": 2, "uses": "shaderloom"}',
        b"[]",
        b'{"name": "cut sho',
        b'// With a comment.\n{"name":"a web page",}',
        b"name: a web page\n",
        '{"name": "a web page"}'.encode("utf-16"),
    ],
)
def test_a_manifest_that_has_replaced_ours_is_not_overwritten(project, content):
    result = build_project(project)
    (result.out / "manifest.json").write_bytes(content)
    before = library_files(result.out)
    edit(project / "variants/fill.yaml", "[1, 2]", "[3, 4]")
    with pytest.raises(BuildError, match=r"manifest\.json was not written by shaderloom"):
        build_project(project)
    assert library_files(result.out) == before


def test_a_library_in_the_cache_is_always_mended(project):
    cache, result = Cache(), build_project(project)
    manifest, out = (result.out / "manifest.json").read_bytes(), cache.root / "libraries/mended"
    publishing.publish(out, manifest, cache)
    (out / "manifest.json").write_bytes(manifest.replace(b"format", b"f0rmat", 1))
    publishing.publish(out, manifest, cache)
    assert library_files(out) == library_files(result)


def test_outputs_that_are_links_stay_links(project, tmp_path):
    expected = library_files(build_project(project, tmp_path / "plain", emit="c"))
    names, out = ("manifest.json", "kernels.c"), tmp_path / "linked"
    out.mkdir()
    for name in names:
        (out / name).symlink_to(tmp_path / name)
    build_project(project, out, emit="c")
    for name in names:
        assert ((out / name).is_symlink(), (tmp_path / name).read_bytes()) == (True, expected[name])


def test_a_link_to_another_librarys_manifest_is_refused(project, tmp_path):
    other, out = build_project(project).out, tmp_path / "linked"
    before = library_files(other)
    out.mkdir()
    (out / "manifest.json").symlink_to(other / "manifest.json")
    edit(project / "variants/fill.yaml", "[1, 2]", "[3, 4]")
    with pytest.raises(BuildError, match="would lose its modules"):
        build_project(project, out)
    assert library_files(other) == before


def test_a_damaged_library_is_mended(project):
    result = build_project(project)
    expected = library_files(result)
    for name in expected:
        for left in (b"damaged", b"", expected[name][:5], expected[name][:-9]):
            (result.out / name).write_bytes(left)
            assert library_files(build_project(project)) == expected


def test_a_build_that_stops_at_any_write_leaves_the_old_library(project, tmp_path, monkeypatch):
    old = library_files(build_project(project))
    edit(project / "variants/fill.yaml", "[1, 2]", "[3, 4]")
    write = publishing.write_atomically

    for failing in range(3):
        writes = iter(range(3))

        def fill_the_disk(path, content, writes=writes, failing=failing):
            if next(writes) == failing:
                # The copy is what a build killed at this moment would leave.
                shutil.copytree(project / "build", tmp_path / f"killed{failing}")
                raise OSError(errno.ENOSPC, "No space left on device")
            write(path, content)

        with monkeypatch.context() as patch:
            patch.setattr(publishing, "write_atomically", fill_the_disk)
            with pytest.raises(BuildError, match="No space left"):
                build_project(project)
        assert library_files(project / "build") == old
        killed = Registry.load(tmp_path / f"killed{failing}")
        assert killed.values("fill", "value") == (1, 2)
        assert all(kernel.spirv() for kernel in killed)

    edit(project / "variants/fill.yaml", "[3, 4]", "[1, 2]")
    assert library_files(build_project(project, tmp_path / "killed2")) == old


def test_a_file_in_the_way_is_a_build_error(project, tmp_path, monkeypatch):
    (tmp_path / "file").write_text("")
    with pytest.raises(BuildError, match="cannot be written to"):
        build_project(project, tmp_path / "file")
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path / "file"))
    with pytest.raises(BuildError, match="SHADERLOOM_CACHE"):
        build_project(project)
