"""Expansion and naming, and bad input of every kind. Nothing here is compiled."""

import random

import pytest

import shaderloom as sl
from executorch_sources import SCALE, SCALE_GLSL, SCALE_YAML, Tree
from shaderloom.build.executorch import Options
from shaderloom.build.executorch.folders import Folders
from shaderloom.build.executorch.notices import Notices
from shaderloom.build.executorch.outputs import Renderer, find_targets
from shaderloom.build.headers import Headers
from shaderloom.build.problems import Problems

RICH = """\
scale:
  parameter_names_with_default_values: {DTYPE: float, STORAGE: buffer, FACTOR: 1e-5, FAST: on}
  generate_variant_forall:
    combination1:
      parameter_names: [STORAGE, FACTOR]
      combos:
        - parameter_values: [texture3d, 010]
        - {parameter_values: [buffer, 1.5], suffix: flat}
    DTYPE: &types
      - VALUE: half
      - {VALUE: float, SUFFIX: ""}
  shader_variants:
    - NAME: any
    - {NAME: whole, DTYPE: int32}
    - NAME: tiled
      generate_variant_forall:
        ROWS: [{RANGE: [2, 3], SUFFIX: r}]
    - {NAME: one_spv.1, generate_variant_forall: null}
"""


def rendered(tree, **options):
    problems, notices = Problems(), Notices()
    targets = find_targets(Folders([tree.sources], []), notices)
    renderer = Renderer(targets, Options([], tree.out, **options), problems, notices)
    results = {target.name: renderer.render(target) for target in targets if target.is_shader}
    problems.raise_any()
    return results


def test_names_and_values(tmp_path):
    outputs = rendered(Tree(tmp_path, {**SCALE, "scale.yaml": RICH}))
    assert " ".join(outputs) == (
        "any_texture3d_8_half any_texture3d_8 any_flat_half any_flat whole_texture3d_8 whole_flat "
        "tiled_r_2 tiled_r_3 one_spv_1 idle"
    )
    values = outputs["one_spv_1"].target.output.parameters
    assert (values["FACTOR"], values["FAST"], values["VARIANT_NAME"]) == ("1e-5", True, "one_spv.1")
    assert outputs["whole_flat"].target.output.parameters["DTYPE"] == "int32"


def test_flags_that_change_the_text(tmp_path):
    glsl = "${PRECISION} ${EXTRA} ${FACTOR} u16vec3 uint16_t\n"
    tree = Tree(tmp_path, {"scale.glsl": glsl, "scale.yaml": RICH})
    env = {"EXTRA": "a=b", "FACTOR": "9"}
    outputs = rendered(tree, env=env, auto_use_mediump=True, replace_u16vecn=True)
    assert outputs["any_flat_half"].text == "mediump a=b 1.5 ivec3 int\n"
    assert outputs["any_flat"].text.startswith("highp")


AXIS = "      - VALUE: buffer\n      - VALUE: texture3d\n"
COMBINATION = "    combination: {parameter_names: [FACTOR], combos: [{parameter_values: %s}]}\n"


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        (
            "generate_variant_forall",
            "generate_variants_forall",
            6,
            "mean 'generate_variant_forall'",
        ),
        ("FACTOR: 3", "FACTRO: 3", 13, "mean 'FACTOR'"),
        ("- VALUE: buffer", "- VALEU: buffer", 8, "mean 'VALUE'"),
        ("scale:", "scael:", 1, "mean 'scale'"),
        ("FACTOR: 2", "DTYPE: half", 5, "repeated"),
        ("NAME: thrice", "NAME: twice_buffer", 12, "scale.yaml:11"),
        ("NAME: thrice", "NAME: idle", None, "scale.yaml:12"),
        (AXIS, "      []\n", 8, "STORAGE is empty"),
        (AXIS, "      - RANGE: [2, 1]\n", 8, "STORAGE is empty"),
        (AXIS, "      - RANGE: [0, 99999999999]\n", 8, "over 100,000"),
        (AXIS, AXIS + COMBINATION % "[1, 2]", 10, "2 values for 1 names"),
        (AXIS, AXIS + COMBINATION % "[1]", 14, "also set by the combo on line 10"),
        ("FACTOR: 2", "FACTOR: !!python/name:os.getcwd ''", 5, "tags"),
        ("NAME: thrice", "NAME: ../thrice", 12, "cannot name"),
        ("NAME: thrice", "NAME: /thrice", 12, "cannot name"),
        ("NAME: thrice", "NAME: -O", 12, "cannot name"),
        ("NAME: thrice", "NAME: 'a[1]; int b'", 12, "cannot name"),
        ("NAME: thrice", 'NAME: "a\\n"', 12, "cannot name"),
        ("VALUE: buffer", "{VALUE: buffer, SUFFIX: /../x}", 11, "cannot name"),
    ],
)
def test_mistakes_name_the_file_and_line(tmp_path, old, new, line, words):
    tree = Tree(tmp_path, {**SCALE, "scale.yaml": SCALE_YAML.replace(old, new)})
    with pytest.raises(sl.SourceError, match=words) as caught:
        rendered(tree)
    assert caught.value.line == line
    assert caught.value.path.parent == tree.sources


def test_a_version_cannot_become_a_flag(tmp_path):
    yaml = SCALE_YAML.replace("FACTOR: 2", "FACTOR: 2\n    VK_VERSION: 1.1 -o x")
    with pytest.raises(sl.BuildError, match=r"scale\.yaml:12: VK_VERSION must be"):
        rendered(Tree(tmp_path, {**SCALE, "scale.yaml": yaml}))


def test_files_of_one_stem(tmp_path):
    tree = Tree(tmp_path, {**SCALE, "scale.h": "", "scale.glsl~": "${", "lint.yml": "a: b"})
    assert "twice_buffer" in rendered(tree)
    (tree.sources / "deep/scale.glsl").write_text("")
    with pytest.raises(sl.SourceError, match=r"deep/scale\.glsl has the same stem"):
        rendered(tree)


PIECES = [
    *"${}:[],\\\"'#&*!|>-\t\n\r\0 é\x0c\u2028",
    *("${", "$if 1:", "\n  ", "$else:", "LINT", "<<: ", "0x_", "null", "1:2", "\\x", "(" * 300),
    *("9" * 5000, "#if", "#endif", '#include "a"', "/*", "RANGE", "combination"),
]


def mutated(text, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text) + 1)
        lines = text.splitlines(keepends=True) or [""]
        piece = rng.choice([rng.choice(PIECES), rng.choice(PIECES), rng.choice(lines), ""])
        text = text[:at] + piece + text[at + rng.choice([0, 0, 1, 8]) :]
    return text


@pytest.mark.parametrize(
    ("name", "text"), [("scale.glsl", SCALE_GLSL), ("scale.yaml", RICH)], ids="ab"
)
def test_damaged_input_renders_or_gives_an_error(tmp_path, name, text):
    tree, rng, failures = Tree(tmp_path, SCALE), random.Random(0), 0
    for _ in range(200):
        (tree.sources / name).write_text(mutated(text, rng), encoding="utf-8")
        try:
            for output in rendered(tree).values():
                Headers({"outer.glslh": output.text}).resolve(output.text)
        except sl.Error:
            failures += 1
    assert 20 < failures < 200
