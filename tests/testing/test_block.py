"""Checking a family's `test` block."""

import pytest

from shaderloom.core.errors import SourceError
from shaderloom.testing.block import read_block
from shaderloom.variants import load_project

FAMILIES = """\
first:
  template: first.glsl
  test:
    reference: reference.py:first
    ulp: 1
second:
  template: second.glsl
  test:
    {}
    {}
"""
REFERENCE = "reference: reference.py:second"


@pytest.fixture
def read(write_project):
    def read(*lines):
        root = write_project({"variants/a.yaml": FAMILIES.format(*lines)})
        variant = load_project(root).variants[-1]
        return read_block(variant.test, root, variant.path, variant.line)

    return read


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (REFERENCE, "ulps: 2", ":10: 'ulps' is not a key of `test`. Did you mean 'ulp'"),
        (REFERENCE, "ulp: -1", ":10: `ulp` must be a number, 0 or more"),
        (REFERENCE, "atol: tiny", ":10: `atol` must be a number"),
        (REFERENCE, "shapes: [[2, -1]]", ":10: `shapes` must be a list of shapes"),
        (REFERENCE, "sizes: [3, 4]", ":10: `sizes` must be a mapping such as"),
        (REFERENCE, "sizes: {m: []}", ":10: `sizes` must be a mapping such as"),
        (REFERENCE, "per_invocation: 0", ":10: `per_invocation` must be a positive integer"),
        (REFERENCE, "arguments: {alpha: []}", ":10: `arguments` must be a mapping"),
        (REFERENCE, "special: sometimes", ":10: `special` must be true or false"),
        (REFERENCE, "cases: a.py:b", ":8: `test` needs either `reference` or `cases`"),
        ("ulp: 1", "", ":8: `test` needs either `reference` or `cases`"),
        ("reference: reference.py", "", ":9: `reference` must be 'file.py:function'"),
        ("cases: a.py:b", "shapes: [1]", ":10: `shapes` goes with `reference`"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, first, second, message):
    with pytest.raises(SourceError, match=f"a.yaml{message}"):
        read(first, second)


def test_values_are_read_as_people_write_them(read):
    assert read(REFERENCE, "rtol: 1e-3").rtol == 0.001
    assert read(REFERENCE, "special: off").special is False
    assert read(REFERENCE, "shapes: [7, [2, 3], {x: 4}]").shapes == ((7,), (2, 3), {"x": (4,)})
    assert read(REFERENCE, "sizes: {m: [1, 2], k: 3}").sizes == ({"m": 1, "k": 3}, {"m": 2, "k": 3})
    assert read(REFERENCE, "sizes: {...: [2, 3]}").sizes == ({"...": (2, 3)},)
    assert read(REFERENCE, "sizes: {...: [[], [2]]}").sizes == ({"...": ()}, {"...": (2,)})
    assert read(REFERENCE, "arguments: {a: [inf, 2]}").arguments == {"a": [float("inf"), 2]}


def test_a_function_may_come_from_an_installed_module(read):
    assert read("reference: math:sqrt", "").function(9) == 3
    with pytest.raises(SourceError, match=r"a\.yaml:9: There is no module 'maths\.more'"):
        read("reference: maths.more:sqrt", "").function()
