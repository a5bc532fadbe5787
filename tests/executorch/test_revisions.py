"""Sources from ExecuTorch's earlier revisions."""

import pytest

import shaderloom as sl
from executorch_sources import EMPTY_GLSL, Tree
from kernel_projects import write_project

STORE_YAML = """\
    store:
      parameter_names_with_default_values:
        DTYPE: float
      generate_variant_forall:
        DTYPE:
          - VALUE: {integer}
          - VALUE: uint8
      shader_variants:
        - NAME: store
    """
STORE_GLSL = """\
    #version 450
    void main() {
      ${texel_type(DTYPE)} texel;
    }
    """
CHOOSE_GLSL = """\
    #version 450
    #define PRECISION highp
    ${layout_declare_tensor(B, "r", "t_mask", "bool", "texture3d")}
    void main() {}
    """


@pytest.mark.parametrize(
    ("integer", "others", "texel"),
    [("int", {}, "ivec4"), ("int", {"choose.glsl": CHOOSE_GLSL}, "uvec4"), ("int32", {}, "uvec4")],
)
def test_unsigned_texels_have_the_type_of_their_revision(tmp_path, integer, others, texel):
    files = {"store.yaml": STORE_YAML.format(integer=integer), "store.glsl": STORE_GLSL}
    tree = Tree(tmp_path, files | others)
    tree.build()
    assert f"{texel} texel;" in (tree.out / "store_uint8.glsl").read_text()


def test_a_checkout_of_an_early_release_is_named(tmp_path):
    tree = Tree(tmp_path, {"runtime/graph/ops/glsl/idle.glsl": EMPTY_GLSL})
    write_project(tree.sources, {"runtime/api/gen_vulkan_spv.py": ""})
    with pytest.raises(sl.BuildError, match=r"releases before 0\.4 are not supported"):
        tree.build(inputs=[tree.sources / "runtime/graph/ops/glsl"])
    assert not tree.out.exists()


@pytest.mark.parametrize(("integer", "named"), [("int", True), ("int32", False)])
def test_old_sources_that_fail_may_be_of_an_early_release(tmp_path, integer, named):
    broken = STORE_GLSL.replace("texel;", "texel = missing;")
    tree = Tree(tmp_path, {"store.yaml": STORE_YAML.format(integer=integer), "store.glsl": broken})
    with pytest.raises(sl.BuildError, match="missing") as caught:
        tree.build()
    assert ("releases before 0.4 are not supported" in str(caught.value)) == named
