import random

import pytest

from kernel_projects import write_project
from shaderloom.core.errors import SourceError
from shaderloom.variants import load_project
from shaderloom.variants.project import parse_project

HEAD = "k:\n  template: t\n"
TEN = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]"
LAUGHS = "_0: &a0 [x]\n" + "".join(f"_{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(20))
NESTED_ALIASES = "_0: &a0 [x]\n" + "".join(f"_{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(2000))


@pytest.mark.parametrize(
    ("text", "line", "says"),
    [
        (HEAD + "  axis: {}", 3, "Did you mean 'axes'"),
        (HEAD + "  template: u", 3, "repeated: it is also on line 2"),
        (HEAD + "  axes:\n    dtype: []", 4, "'dtype' has no values"),
        (HEAD + "  axes:\n    dtype:", 4, "'dtype' has no values"),
        (HEAD + "  axes:\n    dtype:\n    - float32\n    - flaot16", 6, "Did you mean 'float16'"),
        (HEAD + "  axes:\n    dtype: float32, float16", 4, "A list needs brackets"),
        (HEAD + "  axes:\n    dtype: [half, fp16]", 4, "two variants of one name"),
        (HEAD + "  axes: {a: x}\nk_x:\n  template: t", 1, "same name as the family"),
        (HEAD + "  axes: {a: [x_y, x], b: [z, y_z]}", 1, "k_x_y_z of k has the same name"),
        (HEAD + "  axes: {a: 1}\n  constants: {a: 2}", 4, "declared twice"),
        (HEAD + "  axes: {a: 010}", 3, "octal in YAML 1.1"),
        (HEAD + "  axes: {device: 1}", 3, "lookup() takes it"),
        (HEAD + "  axes:\n    a: 1\n    b: {follow: a}", 5, "Did you mean 'follows'"),
        (HEAD + "  axes:\n    b: {same_as: a}\n    a: 1", 4, "not declared before it"),
        (HEAD + "  axes:\n    a: [1, 2]\n    b: {follows: a, values: {1: x}}", 5, "for a=2"),
        (HEAD + "  axes:\n    a: 1\n    b: {r: {a: 2}}", 5, "only what is declared after"),
        (HEAD + "  axes:\n    t:\n    - {m: 1, n: 2}\n    - {m: 1}", 6, "lacks 'n'"),
        (HEAD + "  axes: {mode: [fast]}\n  exclude: [{mod: fast}]", 4, "Did you mean 'mode'"),
        (HEAD + "  axes: {mode: [fast]}\n  exclude: [{mode: fsat}]", 4, "Did you mean 'fast'"),
        (HEAD + "  axes: {mode: [fast]}\n  exclude: {mode: fast}", 1, "with no variants"),
        (HEAD + "  vulkan: 2", 3, "1.0, 1.1"),
        (HEAD + "  subgroup_size: 24", 3, "power of two"),
        (HEAD + "\taxes: {}", 3, "has a tab"),
        ("k:\n  template:\xa0t\n  axes: {}", 3, "no-break space"),
        (HEAD + "  defaults:\n    body: x > 0 ? x : 0", 4, "in quotes"),
        (HEAD + "  description: !!python/name:os.getcwd x", 3, "tags"),
        (HEAD + "  description: \x01", 3, "control character"),
        ("k:\n  axes: {a: 1}", 1, "needs a `template`"),
        ("template: t", 1, "belongs inside a family"),
        ("a/../k:\n  template: t", 1, "cannot name a family"),
        ("-O:\n  template: t", 1, "cannot name a family"),
        ("k: &k [*k]", 1, "no anchor 'k'"),
        (HEAD + "  axes:\n" + "".join(f"    a{i}: {TEN}\n" for i in range(30)), 1, "100,000"),
        (LAUGHS, 7, "aliases expanded"),
        (LAUGHS.partition("_6")[0] + "--- {_: *a5}\n" * 9, 1, "aliases expanded"),
        (NESTED_ALIASES, 63, "nested deeper"),
        ("k: " + "[" * 500, 1, "nested deeper"),
        ("#" * (5 << 20), None, "4 MiB"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_a_mistake_is_named_with_its_file_and_line(tmp_path, text, line, says):
    write_project(tmp_path, {"variants/k.yaml": text.encode()})
    with pytest.raises(SourceError) as caught:
        load_project(tmp_path)
    assert says in str(caught.value)
    assert (caught.value.path.name, caught.value.line) == ("k.yaml", line)


def test_a_family_in_two_files_names_both(tmp_path):
    write_project(tmp_path, {"variants/a.yaml": HEAD, "variants/b.yaml": HEAD})
    with pytest.raises(SourceError, match=r"b\.yaml:1: .* already declared at .*a\.yaml:1"):
        load_project(tmp_path)


def test_a_folder_without_variants_is_not_a_project(tmp_path):
    with pytest.raises(SourceError, match="not a kernel project"):
        load_project(tmp_path / "absent")


def test_mangled_files_load_or_give_a_source_error(tmp_path):
    words = """
        _a : &a { template : t , priority : 1 } \n
        k : { << : *a , vulkan : 1.2 , defaults : { n : 2 , x_dtype : [ half ] } ,
        test : { a : 1 } , axes : { op : { abs : { f : x , dtype : [ half ] , requires : [ r ] } ,
        neg : { } } , dtype : [ float32 , half ] , t : [ { m : 1 , n : 2 } , { m : 2 } ] ,
        s : { same_as : dtype } , w : { follows : m , values : { 1 : [ a ] , 2 : b } } } ,
        constants : { l : { held_by : dtype , only : [ half ] } } ,
        exclude : [ { op : abs , m : 1 } ] }
        """.replace("\n        ", " ").split(" ")
    words = [word for word in words if word]

    def load(words):
        text = " ".join(words).replace("\n ", "\n")
        return parse_project(tmp_path, {"k.yaml": text.encode()})

    assert len(load(words).variants) == 5
    spare = [*words, "null", "[]", "{}", "[[1]]", "[{}]", "{a: [b]}", "-1.5", ".nan", "no", "''"]
    generator, refused = random.Random(0), 0
    for _ in range(2000):
        mangled = list(words)
        for _ in range(generator.randint(1, 2)):
            at = generator.choice([i for i, word in enumerate(words) if word not in ":,{}[]"])
            mangled[at] = generator.choice(spare)
        try:
            load(mangled)
        except SourceError:
            refused += 1
    assert 0 < refused < 2000
