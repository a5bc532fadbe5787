import types

import numpy as np
import pytest

from kernel_projects import capabilities
from shaderloom.core.capabilities import Needs
from shaderloom.core.dtypes import float16, float32
from shaderloom.core.errors import ArgumentError, KernelLookupError
from shaderloom.registry import Registry
from shaderloom.registry import registry as registry_module
from shaderloom.registry.interface import Interface
from shaderloom.registry.manifest import Record


def record(name, axes, constants=None, priority=0, digest="0", **needs):
    family = name.partition("_")[0]
    built = Needs(**needs), Interface(), digest * 64
    return Record(name, family, axes, constants or {}, {}, priority, *built)


@pytest.fixture
def registry(library):
    return library(
        *(
            record(
                f"axpy_{dtype}_{storage}_unroll{unroll}",
                {"dtype": dtype, "storage": storage},
                {"unroll": unroll},
                features=dtype.features,
            )
            for dtype, storage in ((float32, "buffer"), (float32, "texture"), (float16, "buffer"))
            for unroll in (1, 4)
        ),
        record("mm_plain", {"path": "plain"}),
        record("mm_tiled_64", {"path": "tiled"}, {"tile": 64}, 1, shared_bytes=32768),
        record("mm_tiled_16", {"path": "tiled"}, {"tile": 16}, 1, shared_bytes=2048),
    )


@pytest.mark.parametrize("dtype", ["float16", "Half", float16, np.float16, np.dtype("float16")])
def test_lookup_by_family_takes_any_spelling_of_a_dtype(registry, dtype):
    kernel = registry.lookup("axpy", dtype=dtype, storage="buffer", unroll=np.int64(4))
    assert kernel is registry.lookup("axpy_float16_buffer_unroll4")
    assert kernel.axes["dtype"] is float16


def test_an_omitted_constant_takes_its_first_value(registry):
    assert registry.lookup("axpy", dtype="half").name == "axpy_float16_buffer_unroll1"


def test_a_device_gets_the_best_variant_that_it_can_run(registry):
    weak, strong = capabilities(), capabilities(*float16.features, maxComputeSharedMemorySize=2**16)
    for _ in range(2):
        assert registry.lookup("axpy", device=weak).name == "axpy_float32_buffer_unroll1"
        assert registry.lookup("axpy", device=strong).name == "axpy_float16_buffer_unroll1"
        assert registry.lookup("mm", device=weak).name == "mm_tiled_16"
    device = types.SimpleNamespace(capabilities=strong)
    assert registry.lookup("mm", device=device).name == "mm_tiled_64"


def test_equal_scalars_of_other_types_and_signs_stay_apart(library):
    values = (0, 0.0, -0.0, False, 1, True, 1.0, float("nan"))
    registry = library(*(record(f"k_{i}", {}, {"v": v}) for i, v in enumerate(values)))
    for _ in range(2):
        assert [registry.lookup("k", v=v).name for v in values] == [k.name for k in registry]
        assert [registry.lookup("k", v=np.float32(v)).name for v in (0, -0.0)] == ["k_1", "k_2"]
    assert repr(registry.values("k", "v")) == repr(values)


def test_a_whole_number_finds_its_float_and_a_boolean_its_switch(library):
    registry = library(record("k_a", {"mode": "on"}, {"v": 2.0}), record("k_b", {"mode": "no"}))
    assert registry.lookup("k", v=2).name == "k_a"
    assert registry.lookup("k", mode=False).name == "k_b"


@pytest.mark.parametrize(
    ("name", "selectors", "says"),
    [
        ("axpi", {}, "Did you mean 'axpy'"),
        ("axpy_float16_bufer_unroll4", {}, "Did you mean 'axpy_float16_buffer_unroll4'"),
        ("axpy", {"storge": "buffer"}, "Did you mean 'storage'"),
        ("axpy", {"dtype": "int8"}, "dtype can be 'float32', 'float16'"),
        ("axpy", {"unroll": [4]}, "unroll can be 1, 4"),
        ("axpy", {"unroll": True}, "unroll can be 1, 4"),
        (
            "axpy",
            {"storage": "texture", "dtype": "half"},
            "With dtype='half', storage can be 'buffer'",
        ),
        ("axpy", {"dtype": "float32"}, "Give storage (buffer, texture)"),
        ("axpy", {"dtype": "half", "device": capabilities()}, "storageBuffer16BitAccess"),
        ("mm_tiled_64", {"device": capabilities()}, "(it has 16384). It can run mm_tiled_16"),
    ],
)
def test_a_miss_names_the_fault_and_what_there_is(registry, name, selectors, says):
    with pytest.raises(KernelLookupError) as caught:
        registry.lookup(name, **selectors)
    assert says in str(caught.value)


def test_arguments_of_the_wrong_type_are_refused(registry):
    with pytest.raises(ArgumentError, match="device must be"):
        registry.lookup("axpy", device="gpu")
    with pytest.raises(ArgumentError, match="name of a family"):
        registry.lookup(["axpy"])


def test_a_later_library_overrides_only_what_it_has(registry, library):
    axes = {"dtype": float32, "storage": "buffer"}
    mine = library(
        record("axpy_float32_buffer_unroll1", axes, {"unroll": 1}, digest="1"), record("own", {})
    )
    both = registry | mine
    assert both.lookup("axpy", **axes) is mine.lookup("axpy")
    assert both.lookup("axpy", **axes, unroll=4) is registry.lookup("axpy", **axes, unroll=4)
    assert (mine | registry).lookup("axpy", **axes) is registry.lookup("axpy", **axes)
    assert (both.families, len(both), len(list(both))) == (("axpy", "mm", "own"), 10, 10)
    assert mine.lookup("axpy") in both.kernels("axpy")


def test_a_small_override_does_not_make_an_open_lookup_unambiguous(registry, library):
    mine = library(record("axpy_mine", {"dtype": float32, "storage": "buffer"}))
    with pytest.raises(KernelLookupError, match="Give storage"):
        (registry | mine).lookup("axpy", dtype="float32")


def test_listing(registry):
    assert registry.values("axpy", "storage") == ("buffer", "texture")
    assert [kernel.name for kernel in registry.kernels("mm")][:2] == ["mm_plain", "mm_tiled_64"]
    assert ("mm" in registry, "mm_plain" in registry, "m" in registry) == (True, True, False)
    with pytest.raises(KernelLookupError, match="Did you mean 'storage'"):
        registry.values("axpy", "store")


def test_the_standard_registry_is_located_once(registry, monkeypatch):
    folders = [registry.lookup("mm_plain").path.parents[1]]
    monkeypatch.setattr(registry_module, "_standard", None)
    monkeypatch.setattr("shaderloom.standard.locate", folders.pop)
    assert Registry.standard() is Registry.standard()
    assert Registry.standard().families == registry.families
