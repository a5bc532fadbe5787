"""The JSON Schema for editors, against the reader that builds use."""

import json
import re
from pathlib import Path

import pytest
import yaml

import shaderloom
from shaderloom.cli import main
from shaderloom.core import dtypes
from shaderloom.core.errors import SourceError
from shaderloom.variants import schema
from shaderloom.variants.files import JSON_SCHEMA
from shaderloom.variants.project import parse_project

SCHEMA = json.loads(JSON_SCHEMA.read_text())
DEFINITIONS = SCHEMA["definitions"]


@pytest.fixture(scope="module")
def fits():
    validator = pytest.importorskip("jsonschema").Draft7Validator
    validator.check_schema(SCHEMA)
    return lambda text: validator(SCHEMA).is_valid(json.loads(json.dumps(yaml.safe_load(text))))


def test_it_has_every_key_and_value_of_the_reader():
    assert set(DEFINITIONS["family"]["properties"]) == {*schema.FAMILY_KEYS, "<<"}
    _, *links, rows = DEFINITIONS["compoundForm"]["anyOf"]
    assert tuple(link["required"][0] for link in links) == schema._LINKS
    assert set(rows["additionalProperties"]["properties"]) == {*schema._SETTINGS, *schema.FILE_KEYS}
    assert tuple(map(str, DEFINITIONS["vulkan"]["anyOf"][0]["enum"])) == schema._VULKAN_VERSIONS
    assert set(DEFINITIONS["dtype"]["anyOf"][0]["enum"]) == {*dtypes.DTYPES, *dtypes._ALIASES}


def test_every_variant_file_of_the_package_fits(fits):
    paths = list(Path(shaderloom.__file__).parent.rglob("variants/*.yaml"))
    assert paths
    assert [path for path in paths if not fits(path.read_text())] == []


@pytest.mark.parametrize(
    ("entry", "is_valid"),
    [
        ("axes: {dtype: [fp16, Float32], storage: buffer}", True),
        ("axes: {t: [{m: 1, n: 2}]}, constants: {c: [1, 0.5, on]}", True),
        ("axes: {a: [1], b: {follows: a, values: {1: [x]}}, c: {same_as: b}}", True),
        ("axes: {dtype: half}, constants: {l_dtype: {held_by: dtype, only: half}}", True),
        ("axes: {op: {a: , b: {f: x, priority: 2}}}, exclude: {op: a}", True),
        ("vulkan: 1.3, subgroup_size: 32, requires: f, optional: yes, test: {}", True),
        ("axis: {}", False),
        ("axes: {dtype: [flaot16]}", False),
        ("axes: {a: []}", False),
        ("axes: {a: 1, b: {follows: a}}", False),
        ("axes: {op: {a: {priority: high}}}", False),
        ("axes: {device: 1}", False),
        ("constants: [a]", False),
        ("exclude: [{}]", False),
        ("vulkan: 2", False),
        ("subgroup_size: 24", False),
        ("optional: maybe", False),
    ],
)
def test_it_agrees_with_the_reader(fits, tmp_path, entry, is_valid):
    text = f"k: {{template: t, {entry}}}"
    try:
        is_read = bool(parse_project(tmp_path, {"k.yaml": text.encode()}))
    except SourceError:
        is_read = False
    assert (fits(text), is_read) == (is_valid, is_valid)


def test_a_new_project_points_editors_to_it(tmp_path, capsys):
    assert main(["build", "--schema"]) == 0
    assert json.loads(capsys.readouterr().out) == SCHEMA
    assert main(["new", str(tmp_path)]) == 0
    (path,) = tmp_path.glob("variants/*.yaml")
    named = re.match(r"# yaml-language-server: \$schema=(\S+)", path.read_text())[1]
    assert json.loads((path.parent / named).read_text()) == SCHEMA
