"""The C runtime on aarch64, with Debian's lavapipe, under qemu."""

import json
import platform
import shutil

import numpy as np
import pytest

from c_harnesses import AARCH64, harness, replay, rows_program, run
from shaderloom.simulation import bundles, store

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt"),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="the other tests run natively"),
]


@pytest.fixture(scope="module")
def emulated(tmp_path_factory):
    """The words that go before a program, and its variables."""
    harness("replay", AARCH64)  # Without a compiler, skip before fetching anything.
    mesa, llvm = (
        store.install(bundle) / "usr/lib/aarch64-linux-gnu"
        for bundle in (bundles.mesa(bundles.STABLE, "arm64"), bundles.llvm("arm64"))
    )
    qemu = bundles.qemu("amd64", "aarch64")
    command = [store.install(qemu) / qemu.members[0], "-cpu", "cortex-a76"]
    command += [mesa / "ld-linux-aarch64.so.1", "--library-path", f"{mesa}:{llvm}"]
    manifest = tmp_path_factory.mktemp("driver") / "icd.json"
    icd = {"library_path": str(mesa / "libvulkan_lvp.so"), "api_version": "1.4.0"}
    manifest.write_text(json.dumps({"file_format_version": "1.0.0", "ICD": icd}))
    return command, {
        "GALLIVM_PERF": "nopt",
        "MESA_SHADER_CACHE_DISABLE": "true",
        "SHADERLOOM_DEVICE": "llvmpipe",
        "VK_DRIVER_FILES": str(manifest),
        "VK_LOADER_LAYERS_DISABLE": "~all~",
    }


def test_a_decoder_exported_here_runs_there(emulated, device, tmp_path):
    command, variables = emulated
    command = [*command, harness("replay", AARCH64)]
    printed, pairs = replay(command, device, "vulkan-1.1", tmp_path, **variables)
    assert printed.startswith("llvmpipe")
    for actual, expected in pairs:
        # Another profile adds in another order, which may move a bfloat16 by a step.
        tolerance = {"float32": 1e-4, "bfloat16": 2**-7, "int64": 0}[expected.dtype.name]
        np.testing.assert_allclose(np.float64(actual), np.float64(expected), tolerance)


def test_kernels_textures_states_and_faults(emulated, device, tmp_path):
    command, variables = emulated
    rows_program(device).export(tmp_path / "rows.slp", "vulkan-1.1")
    files = tmp_path / "rows.slp", tmp_path / "pipelines"
    assert run(*command, harness("exercise", AARCH64), *files, "real", "none", **variables) == ""
