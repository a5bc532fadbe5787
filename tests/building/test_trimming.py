import pytest

from kernel_projects import library_files, write_project
from shaderloom import standard
from shaderloom.build import build_project, rendering
from shaderloom.build.trimming import trimmed
from shaderloom.core.errors import BuildError

LIBRARY = """\
float leaf(float x) { return x; }
int leaf(int x) { return x; }
float branch(float x) {
    if (x > 0) { return leaf(x); }  // not spare
    return 0;
}
float by_macro(float x) { return x; }
#define MACRO by_macro
float spare(float x) {
    return branch(x);
}
"""


def test_only_what_cannot_be_reached_goes_and_lines_stay():
    own = "void main() { branch(1); }"
    kept = LIBRARY.partition("float spare")[0]
    assert trimmed([(LIBRARY, True), (own, False)]) == f"{kept}\n\n\n{own}"


@pytest.mark.parametrize("own", ["#define CALL(a) spa##a(1)", "float y = spa\\\nre(1);"])
def test_everything_stays_where_a_name_can_be_hidden(own):
    assert trimmed([(LIBRARY, True), (own, False)]) == LIBRARY + own


def test_an_uncalled_function_of_the_projects_own_is_still_compiled(project):
    write_project(project, {"shader_templates/own/inner.glsl": LIBRARY.replace("branch(x)", "no")})
    with pytest.raises(BuildError, match=r"inner\.glsl:10: 'no'"):
        build_project(project)


@pytest.mark.parametrize(
    "only", ["unary_*e*l*_float32_buffer*", pytest.param("*", marks=pytest.mark.exhaustive)]
)
def test_standard_modules_come_out_the_same(tmp_path, monkeypatch, only):
    ours = library_files(build_project(standard.ROOT, tmp_path / "trimmed", only=only))
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path / "other"))
    monkeypatch.setattr(rendering, "trimmed", lambda pieces: "".join(text for text, _ in pieces))
    assert library_files(build_project(standard.ROOT, tmp_path / "whole", only=only)) == ours
