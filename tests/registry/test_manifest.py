import hashlib
import json
import random
from dataclasses import replace

import pytest

from kernel_projects import capabilities
from shaderloom.core.capabilities import Needs
from shaderloom.core.dtypes import bfloat16
from shaderloom.core.errors import Error, LibraryError
from shaderloom.registry import Registry
from shaderloom.registry.interface import Binding, Interface, Member, SpecializationConstant
from shaderloom.registry.manifest import Record, write_manifest

JUNK = [None, -9, 99, 0.5, float("inf"), "x", [], {}, [[]], [1], {"$dtype": "x"}]
MEMBER = Member("size", "int32", 16, (3,), (4,))
RECORD = Record(
    name="k_bfloat16",
    family="k",
    axes={"dtype": bfloat16, "label": "bfloat16"},
    constants={"limit": float("-inf")},
    parameters={"table": {1: [bfloat16, None], "$dtype": "é"}},
    needs=Needs(
        (1, 3), ("shaderInt64",), 32, (8, 8, 1), 512, 28, uniform_buffers=1, descriptor_sets=1
    ),
    interface=Interface(
        bindings=(Binding("p", 0, 1, "uniform_buffer", True, False, ("q",), members=(MEMBER,)),),
        push_constants=(MEMBER,),
        constants=(SpecializationConstant("limit", 0, "float32", float("inf")),),
        workgroup_size_ids=(1, None, None),
    ),
    digest=hashlib.sha256(b"code").hexdigest(),
)


def load(folder, data, *, reseal=False):
    if reseal:
        body = json.dumps(data["library"], separators=(",", ":")).encode()
        data["checksum"] = hashlib.sha256(body).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(data, indent=2))
    return Registry.load(folder)


@pytest.fixture
def data():
    return json.loads(write_manifest([RECORD]), parse_constant=pytest.fail)


def test_a_record_survives_the_manifest_and_a_formatter(tmp_path, data):
    (kernel,) = load(tmp_path, data)
    for field in ("name", "axes", "constants", "parameters", "needs", "interface", "digest"):
        assert getattr(kernel, field) == getattr(RECORD, field)
    assert (kernel.axes["dtype"] is bfloat16, type(kernel.axes["label"])) == (True, str)


def test_a_module_is_checked_when_it_is_read(library):
    (kernel,) = library(RECORD)
    kernel.path.parent.mkdir()
    kernel.path.write_bytes(b"code")
    assert kernel.spirv() == b"code"
    kernel.path.write_bytes(b"cods")
    with pytest.raises(LibraryError, match="is damaged"):
        kernel.spirv()


def test_what_is_not_this_releases_manifest_is_refused(tmp_path, data):
    with pytest.raises(LibraryError, match="shaderloom build"):
        Registry.load(tmp_path)
    with pytest.raises(LibraryError, match="not the manifest of"):
        load(tmp_path, [1])
    with pytest.raises(LibraryError, match="format version 3"):
        load(tmp_path, {**data, "version": 3})
    data["library"]["modules"][0] = "../../elsewhere"
    with pytest.raises(LibraryError, match="checksum"):
        load(tmp_path, data)
    with pytest.raises(LibraryError, match="not a digest"):
        load(tmp_path, data, reseal=True)


def test_a_manifest_cut_anywhere_is_damaged(tmp_path):
    content = write_manifest([RECORD])
    for length in range(0, len(content) - 1, 7):
        (tmp_path / "manifest.json").write_bytes(content[:length])
        with pytest.raises(LibraryError, match="is damaged"):
            Registry.load(tmp_path)


def test_mangled_manifests_load_or_give_an_error(tmp_path):
    generator, refused = random.Random(0), 0
    device = replace(capabilities("shaderInt64"), vulkan=(1, 3))
    for _ in range(1000):
        data = json.loads(write_manifest([RECORD]))
        parent, key = data, "library"
        while isinstance(node := parent[key], list | dict) and node and generator.random() < 0.85:
            parent, key = (
                node,
                generator.choice(list(node if type(node) is dict else range(len(node)))),
            )
        parent[key] = generator.choice(JUNK)
        try:
            registry = load(tmp_path, data, reseal=True)
            for kernel in registry:
                device.lacks(kernel.needs)
                hash(kernel.interface)
            registry.lookup("k", dtype="bf16")
            registry.lookup("k", device=device)
        except Error:
            refused += 1
    assert 0 < refused < 1000
