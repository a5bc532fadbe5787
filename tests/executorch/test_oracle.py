"""Our own sources, against the generator in ExecuTorch's wheel."""

import json
import subprocess
import sys
import zipfile

import pytest

from executorch_sources import SCALE, Tree, registered
from shaderloom.cli import main

pytestmark = pytest.mark.exhaustive

TYPES = {
    "types.yaml": """\
        types:
          parameter_names_with_default_values: {DTYPE: float, STORAGE: buffer, SUBGROUP_SIZE: 0}
          generate_variant_forall:
            combination:
              parameter_names: [STORAGE, SUBGROUP_SIZE]
              combos:
                - parameter_values: [buffer, 32]
                - {parameter_values: [texture2d, 0], suffix: ""}
            DTYPE: [{VALUE: half}, {VALUE: bool}, {VALUE: int16}, {VALUE: int64, SUFFIX: long}]
          shader_variants:
            - NAME: types
            - NAME: ranged
              generate_variant_forall:
                ROWS: [{RANGE: [1, 2], SUFFIX: r}]
        """,
    "types.glsl": """\
        #version 450 core
        ${define_required_extensions(STORAGE, [DTYPE])}
        ${define_explicit_type_extensions("uint16")}
        #define PRECISION ${PRECISION}
        ${define_active_storage_type(STORAGE)}
        /*
         * TILE_SIZE = (2, 2, 1)
         */
        // NOLINT
        $for access in ("r", "w", "rw"):
          ${layout_declare_tensor(B, access, "t_" + access, DTYPE, STORAGE)}

        ${layout_declare_ubo(B, "ivec4", "sizes", "float", "alpha")}
        ${layout_declare_spec_const(C, "int", "mode", "1")}
        void main() {
          $if STORAGE == "buffer":
            t_w[0] = t_r[mode];

            t_rw[1] = ${texel_load_component_type(DTYPE, STORAGE)}(alpha);
          $else:
            ${texel_type(DTYPE)} texel = texelFetch(t_r, ${get_pos[2]("sizes")}, 0);
            imageStore(t_w, ivec2(u16vec2(sizes)), texel);
        }
        """,
}


@pytest.fixture(scope="module")
def generator(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "executorch==1.6.0"]
    subprocess.run([sys.executable, "-m", "pip", *download, "--dest", folder], check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        return wheel.extract("executorch/backends/vulkan/runtime/gen_vulkan_spv.py", folder)


@pytest.fixture
def flat(tmp_path):
    return Tree(tmp_path, {name.removeprefix("deep/"): t for name, t in (SCALE | TYPES).items()})


@pytest.mark.parametrize(
    "flags", ["", "--optimize --replace-u16vecn --auto-use-mediump", "--optimize_size --spv_debug"]
)
def test_the_same_files_and_registrations(generator, flat, flags):
    arguments = [*flat.flags(), "-c", "glslc", *flags.split()]
    subprocess.run([sys.executable, generator, *arguments], check=True)
    theirs = flat.out.rename(flat.out.with_name("theirs"))
    assert main(["executorch", *arguments]) == 0
    assert registered(flat.out) == registered(theirs)
    assert len(registered(theirs)) == 14
    for path in theirs.iterdir():
        assert path.name == "spv.cpp" or (flat.out / path.name).read_bytes() == path.read_bytes()


def test_the_benchmark(generator, flat, tmp_path):
    results = tmp_path / "results.json"
    assert (
        main(["bench", "--executorch", str(flat.sources), generator, "--json", str(results)]) == 0
    )
    data = json.loads(results.read_text())
    assert [run["ours"]["compiled"] for run in data["runs"].values()] == [13, 0, 3]
    assert (data["shaders"], data["different"]) == (14, [])
