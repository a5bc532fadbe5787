from dataclasses import replace

import pytest

from kernel_projects import capabilities, edit
from shaderloom.build import build_project
from shaderloom.cli import main
from shaderloom.core.errors import ArgumentError, BuildError, KernelLookupError
from shaderloom.core.profiles import format_profiles
from shaderloom.registry import Registry

SMALL = capabilities(
    maxComputeWorkGroupCount=(9, 9, 9),
    maxImageDimension2D=9,
    maxImageDimension3D=9,
    maxStorageBufferRange=9,
)
WIDE = replace(SMALL, features=frozenset({"shaderInt64"}))


@pytest.fixture(autouse=True)
def second_value_needs_int64(project):
    edit(project / "variants/fill.yaml", "[1, 2]", "{1: , 2: {requires: shaderInt64}}")


def test_a_profile_keeps_what_one_of_its_devices_can_run(project, tmp_path, capsys):
    profile = tmp_path / "phone.json"
    profile.write_text(format_profiles([SMALL]))
    assert main(["build", str(project), "--target", str(profile)]) == 0
    assert "Skipped 2 variants: the target Small GPU lacks shaderInt64." in capsys.readouterr().out
    registry = Registry.load(project / "build")
    assert list(project.glob("build/spirv/*")) == [registry.lookup("fill").path]
    with pytest.raises(KernelLookupError, match=r"was not built: .* lacks shaderInt64"):
        registry.lookup("fill", value=2)

    profile.write_text(format_profiles([SMALL, WIDE]))
    assert build_project(project, target=profile).variants == 4


def test_a_target_that_can_run_nothing_is_an_error(project, tmp_path):
    with pytest.raises(BuildError, match=r"can run no variant.*shaderInt64"):
        build_project(project, target=SMALL, only="*value2*")
    (tmp_path / "none.json").write_text(format_profiles([]))
    with pytest.raises(ArgumentError, match="lists no device"):
        build_project(project, target=tmp_path / "none.json")


def test_sizes_are_reported_by_family_even_with_nothing_to_do(project, capsys):
    sizes = build_project(project).sizes
    nbytes = sum(path.stat().st_size for path in project.glob("build/spirv/*"))
    assert sizes == {"fill": (4, 2, nbytes)}
    assert main(["build", str(project)]) == 0
    assert capsys.readouterr().out.split()[4:8] == ["fill", "4", "2", f"{nbytes / 1024:.1f}"]
