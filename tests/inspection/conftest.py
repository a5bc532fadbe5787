import json
import sys
from pathlib import Path

import pytest

from kernel_projects import capabilities, write_project
from shaderloom.cli import main
from shaderloom.core.profiles import format_profiles
from shaderloom.inspection import driver

YAML = """\
rows:
  template: rows.glsl
  launch:
    inputs: {x: [count, columns], bias: {shape: [columns], optional: true}}
    outputs: {out: [count, columns]}
    arguments: {doubles: false}
    values: {held: "min(columns, 64)", has_bias: bias.given}
    groups: count
plain: {template: rows.glsl}
wide: {template: rows.glsl, requires: [shaderInt64]}
"""
GLSL = """\
#version 450
layout(local_size_x = 64) in;
layout(constant_id = 0) const uint held = 2;
layout(constant_id = 1) const bool has_bias = false;
layout(constant_id = 2) const bool doubles = false;
layout(push_constant) uniform Arguments { uint columns; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) readonly buffer Bias { float bias[]; };
layout(binding = 2) writeonly buffer Out { float out_[]; };
shared float row[held];
void main() {
    uint at = gl_LocalInvocationID.x, first = gl_WorkGroupID.x * columns;
    if (at < held) row[at] = x[first + at] + (has_bias ? bias[at] : 0.0);
    barrier();
    if (at < held) out_[first + at] = row[held - 1 - at] * (doubles ? 2.0 : 1.0);
}
"""


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    files = {"variants/all.yaml": YAML, "shader_templates/rows.glsl": GLSL}
    return write_project(tmp_path_factory.mktemp("inspected"), files)


@pytest.fixture
def fake_gpu(tmp_path, monkeypatch):
    """Put fake_worker.py in the place of a simulated GPU, and return its file."""

    def command(gpu):
        worker = Path(__file__).with_name("fake_worker.py")
        return [sys.executable, "-S", str(worker), str(tmp_path / f"{gpu}.json")], {}

    def add(name, *features, default=None, opens=True, shared=16384, **answers):
        device = capabilities(
            *features,
            maxComputeSharedMemorySize=shared,
            maxComputeWorkGroupCount=(65535,) * 3,
            maxImageDimension2D=4096,
            maxImageDimension3D=256,
            maxStorageBufferRange=1 << 27,
        )
        gpu = {
            "profile": format_profiles([device]) if opens else None,
            "default": {"Registers used": 9, "STP Count": 0} if default is None else default,
            "answers": answers,
        }
        (path := tmp_path / f"{name}.json").write_text(json.dumps(gpu))
        return path

    monkeypatch.setattr(driver, "worker_command", command)
    return add


@pytest.fixture
def inspect(capsys):
    """Run the command. Return its status, its lines with single spaces, and its errors."""

    def run(*arguments):
        status = main(["inspect", *map(str, arguments)])
        out, err = capsys.readouterr()
        return status, [" ".join(line.split()) for line in out.splitlines()], err

    return run
