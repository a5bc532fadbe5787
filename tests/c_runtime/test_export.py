"""What `Program.export` writes and refuses, its profiles, and the pipeline cache."""

import dataclasses
import os
import runpy
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl
from c_peer import assert_same_bits, normal, refused
from fusion_checks import first_by_default
from shaderloom.core.profiles import profile_names, read_profiles
from shaderloom.core.sizes import combine
from shaderloom.testing.validation import open_device

exhaustive = pytest.mark.exhaustive
SPIRV_MAGIC = struct.pack("<I", 0x07230203)


def parts_of(path):
    """Its weights, modules and descriptions."""
    data = path.read_bytes()
    (count,) = struct.unpack_from("<I", data, 12)
    sizes = struct.unpack_from(f"<{2 * count}Q", data, 24)[::2]
    ends = np.cumsum([24 + 16 * count, *sizes])
    assert ends[-1] == len(data)
    return [data[end - size : end] for size, end in zip(sizes, ends[1:], strict=True)]


def modules_of(path):
    return [each for each in parts_of(path) if each.startswith(SPIRV_MAGIC)]


def scaling(device):
    graph = sl.Graph(device)
    x = graph.input("x", (graph.symbol("n", max=4), 3))
    return graph.compile(x * graph.constant(normal(3)))


def layer(device, dtype="float16", **options):
    graph = sl.Graph(device)
    index = graph.input("index", graph.symbol("n", 1, 20), "int64")
    table = graph.constant(normal(96, 32), dtype)
    x = sl.ops.rms_norm(sl.ops.embedding(index, table), (32,), graph.constant(normal(32), dtype))
    y = sl.ops.linear(x, table).softmax(-1)
    return graph.compile((y, y.argmax(-1)), **options)


# ---- Profiles ----


def test_the_devices_own_profile_is_chosen_wherever_it_stands(device, export_pair):
    program = scaling(device)
    for target in (["vulkan-1.1", "apple-m1", device], [device.capabilities, "vulkan-1.1"]):
        pair = export_pair(program, target)
        assert pair.c.profile == device.name
        pair.agree(normal(2, 3))


def test_the_richest_profile_that_fits_is_chosen(device, narrow_c_device, export_pair):
    if "shaderInt64" not in device.capabilities.features:
        pytest.skip("The device is no richer than Vulkan's minimum.")
    graph, rich = sl.Graph(device), dataclasses.replace(device.capabilities, name="rich")
    program = graph.compile(graph.input("x", 1, "int64") + 1)
    for target in ([rich, "vulkan-1.1"], ["vulkan-1.1", rich]):
        pair = export_pair(program, target)
        assert (pair.c.profile, pair.agree(np.array([2**40]))) == ("rich", [2**40 + 1])
        with narrow_c_device.load(pair.path) as narrow:
            assert narrow.profile == read_profiles("vulkan-1.1")[0].name
            assert narrow(np.array([4])) == [5]


def test_a_tensor_that_is_held_otherwise_than_in_the_profile(device, c_device, export_pair):
    if "shaderInt64" not in device.capabilities.features:
        pytest.skip("The device is no richer than Vulkan's minimum.")
    graph = sl.Graph(device)
    pair = export_pair(graph.compile(graph.input("x", 1, "int64") + 1), "vulkan-1.1")
    with c_device.tensor([4]) as x, refused("UNSUPPORTED", "holds 'x' as int32"):
        pair.c(x)


def test_a_device_that_fits_no_profile_is_told_what_it_lacks(device, narrow_c_device, tmp_path):
    graph = sl.Graph(device)
    program = graph.compile(graph.input("x", 1, "int64") + 1)
    program.export(tmp_path / "program", ["radeon-7900", "arc-a770"])
    first, second = (read_profiles(name)[0].name[:9] for name in ("radeon-7900", "arc-a770"))
    with refused("UNSUPPORTED", "fits no profile") as raised:
        narrow_c_device.load(tmp_path / "program")
    _, *reasons = str(raised.value).split(" For ")
    assert [(each[:9], "lacks" in each) for each in reasons] == [(first, True), (second, True)]


@pytest.mark.parametrize("options", first_by_default([{}, {"force_fp16": True}]), ids=str)
def test_profiles_share_the_weights(device, tmp_path, options):
    graph, dtype = sl.Graph(device), "float32" if options else "bfloat16"
    x = graph.input("x", (1, 1024), dtype)
    a, b = (graph.constant(normal(600, 1024, seed=seed), dtype) for seed in range(2))
    program = graph.compile(sl.ops.linear(x, a).relu() * sl.ops.linear(x, b), **options)
    program.export(path := tmp_path / "program", [device, "vulkan-1.1", "adreno-740"])
    assert [len(each) for each in parts_of(path) if len(each) > 200_000] == [2 * a.size] * 2


def test_only_the_modules_in_use_are_stored_and_each_once(device, tmp_path):
    graph, path = sl.Graph(device), tmp_path / "program"
    program = graph.compile(graph.input("x", 8).exp().exp() + 1, fuse=False)
    twin = dataclasses.replace(device.capabilities, name=f"{device.name}'s twin")
    program.export(path, [device, twin])
    with device.watch_kernels() as kernels:
        device.tensor(normal(8)).exp() + 1
    assert len(modules_of(path)) == len({each.digest for each in kernels}) == 2


@exhaustive
@pytest.mark.parametrize(
    ("profile", "storage"), [("vulkan-1.1", "buffer"), ("android-2022", "texture")]
)
def test_a_profile_gives_the_bits_of_a_device_like_it(device, export_pair, profile, storage):
    with open_device(like=profile) as like:
        lacking = read_profiles(profile)[0].features - like.capabilities.features
        # Only what this device has of the profile can run on it.
        target = like if lacking else profile
        pair = export_pair(layer(device, storage=storage), target)
        pair.python = layer(like, storage=storage)
        assert pair.agree(np.arange(20) * 4)[0].any()


@exhaustive
def test_every_packaged_profile_exports(device, export_pair):
    pair = export_pair(layer(device), profile_names())
    # Beside a description of each there are two weights, and the choice among them.
    assert len(parts_of(pair.path)) - len(modules_of(pair.path)) == len(profile_names()) + 3
    scores = normal(96, 32) @ (normal(96, 32)[7] * normal(32))
    assert pair.c(np.array([7]))[1].tolist() == [scores.argmax()]


# ---- The file ----


@exhaustive
def test_a_loaded_program_exports_the_same_file(device, tmp_path):
    program = scaling(device)
    program.save(tmp_path / "saved")
    program.export(tmp_path / "first")
    sl.Program.load(tmp_path / "saved", device).export(tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_loading_from_memory_or_from_a_file_that_then_goes(device, c_device, export_pair):
    pair = export_pair(scaling(device))
    with c_device.load(pair.path.read_bytes()) as loaded:
        pair.path.unlink()
        loaded.call("prepare")
        assert_same_bits(loaded(normal(4, 3)), pair.agree(normal(4, 3)))


@exhaustive
def test_other_processes_write_the_same_bytes(device, tmp_path):
    script = (
        "import runpy, sys, shaderloom as sl\n"
        "program = runpy.run_path(sys.argv[1])['layer'](sl.Device(), storage='texture')\n"
        "program.export(sys.argv[2], ['vulkan-1.1', 'radeon-7900'])"
    )
    for seed in "12":
        settings = os.environ | {"PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-c", script, __file__, tmp_path / seed]
        subprocess.run(command, env=settings, check=True)
    assert (tmp_path / "1").read_bytes() == (tmp_path / "2").read_bytes()


def test_the_runtimes_tables_are_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/c_tables.py"))
    stored = script["HEADER"].read_text(encoding="utf-8")
    assert stored == script["current_header"](), "Run scripts/c_tables.py."


# ---- Refusals ----


@sl.operator("c_runtime::by_value")
def by_value(x):
    return x + int(x.shape[0])


def calling_the_host(graph):
    return graph.callback("lookup", np.negative, [graph.input("x", 2)], [((2,), "float32")])


def unbounded(graph):
    return graph.input("x", (graph.symbol("rows"), graph.symbol("columns", max=3))) + 1


def planned_for_each_size(graph):
    return by_value(graph.input("x", graph.symbol("length", 1, 5000)))


def with_a_wide_power(graph):
    graph.size_input("n", n := graph.symbol("n", max=70_000))
    return combine("floor", combine("real**", n, 0.5))


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (calling_the_host, "this calls lookup"),
        (unbounded, "there is none on 'rows'\\."),
        (with_a_wide_power, r"power \(n \*\* 0.5\) has over 65536 values"),
        pytest.param(planned_for_each_size, "each value of length.*by_value", marks=exhaustive),
    ],
)
def test_what_cannot_be_exported_is_named(device, tmp_path, record, message):
    graph, path = sl.Graph(device), tmp_path / "program"
    program = graph.compile(record(graph))
    path.write_text("as it was")
    with pytest.raises(sl.UnsupportedError, match=message):
        program.export(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["as it was"]


def test_a_weight_that_a_profile_cannot_hold_is_refused(device, tmp_path):
    if "shaderInt64" not in device.capabilities.features:
        pytest.skip("The device cannot hold it either.")
    graph = sl.Graph(device)
    program = graph.compile(graph.input("x", 1, "int64") + graph.constant(np.array([2**40])))
    with pytest.raises(sl.UnsupportedError, match=r"exported for .*1\.1.* does not fit in int32"):
        program.export(tmp_path / "program", "vulkan-1.1")


def test_wrong_targets_and_paths(device, tmp_path):
    program, path = scaling(device), tmp_path / "program"
    for target, message in [([], "no profile"), ("vulkan-11", "vulkan-1.1"), (3, "not 3")]:
        with pytest.raises(sl.ArgumentError, match=message):
            program.export(path, target)
    with pytest.raises(sl.ArgumentError, match="folder"):
        program.export(tmp_path)
    program.close()
    with pytest.raises(sl.ArgumentError, match="closed"):
        program.export(path)
    assert not list(tmp_path.iterdir())


def test_python_tells_an_export_from_a_saved_program(device, tmp_path):
    scaling(device).export(tmp_path / "program")
    with pytest.raises(sl.LibraryError, match="is an export, for the C runtime"):
        sl.Program.load(tmp_path / "program", device)


def test_a_selector_is_a_part_of_the_name_in_either_case(c_runtime, device):
    with c_runtime.device(device.name[1:].swapcase()) as opened:
        assert c_runtime.lib.sl_device_name(opened).decode() == device.name
    with refused("DEVICE", "whose name has"):
        c_runtime.device(device.name + "!")


# ---- The pipeline cache ----


@pytest.fixture
def run_with_cache(device, c_runtime, export_pair):
    pair = export_pair(scaling(device))

    def run(path, saves=False):
        with c_runtime.device(pipeline_cache=path) as cached:
            pair.c = cached.load(pair.path)
            pair.agree(normal(2, 3))
            if saves:
                c_runtime.call("device_save_cache", cached)

    return run


def test_the_cache_is_kept_and_a_damaged_one_is_replaced(run_with_cache, tmp_path):
    path = tmp_path / "cache"
    run_with_cache(path)
    first, written = path.read_bytes(), path.stat()
    assert first.startswith(b"SHLMPIPE")
    run_with_cache(path)
    # SwiftShader adds a header to what it was given, which shows as well that it was read.
    assert path.stat().st_ino == written.st_ino or path.stat().st_size > written.st_size
    for damaged in (first[:-1] + bytes([first[-1] ^ 1]), first[:5]):
        path.write_bytes(damaged)
        run_with_cache(path, saves=True)
        assert path.read_bytes() != damaged
        assert path.read_bytes().startswith(b"SHLMPIPE")
    assert not list(tmp_path.glob("*.partial"))


def test_a_cache_that_cannot_be_written_costs_only_time(run_with_cache, tmp_path, c_device):
    (notes := tmp_path / "notes").write_text(text := "Someone else's file, and no cache at all.")
    with refused("FILE", "notes is not a pipeline cache"):
        run_with_cache(notes, saves=True)
    assert notes.read_text() == text
    with refused("FILE", "cannot be written"):
        run_with_cache(tmp_path / "missing/cache", saves=True)
    with refused("ARGUMENT", "cache"):
        c_device.runtime.call("device_save_cache", c_device)
