"""`subgroup_sizes[0]` is the size at which a kernel that uses subgroups runs."""

import json
import subprocess

import pytest

from kernel_projects import write_project
from shaderloom.build import build_project
from shaderloom.simulation import python_command

PROJECT = {
    "variants/lanes.yaml": "lanes: {template: lanes.glsl}",
    "shader_templates/lanes.glsl": """\
        #version 450
        #extension GL_KHR_shader_subgroup_arithmetic : require
        layout(local_size_x = 128, local_size_x_id = 0) in;
        layout(constant_id = 0) const uint width = 128;
        layout(binding = 0) writeonly buffer Out { uvec2 out_[]; };
        void main() { out_[gl_LocalInvocationID.x] = uvec2(gl_SubgroupSize, subgroupAdd(1u)); }
        """,
}
ON_INTEL = """
import json, sys
import shaderloom as sl

for disable in ([], ["subgroupSizeControl"]):
    with sl.Device(statistics=True, disable=disable) as device:
        pipeline = device.prepare(sl.Registry.load(sys.argv[1]).lookup("lanes"), 1).pipeline
        api, name = device._context.api, "vkGetPipelineExecutablePropertiesKHR"
        (executable,) = api.enumerate(
            name,
            "VkPipelineExecutablePropertiesKHR",
            device._context.handle,
            api.struct("VkPipelineInfoKHR", pipeline=pipeline.handle),
            function=device._context.adapter.instance.function(name),
        )
        print(json.dumps([device.capabilities.subgroup_sizes[0], executable.subgroupSize]))
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    return build_project(write_project(tmp_path_factory.mktemp("lanes"), PROJECT))


def test_every_subgroup_is_full_and_of_that_size(built, device):
    # On lavapipe that is more than maxComputeWorkgroupSubgroups.
    width = min(device.capabilities.limits["maxComputeWorkGroupInvocations"], 512)
    out = device.empty((width, 2), "uint32")
    device.dispatch(built.registry.lookup("lanes"), 1, out=out, width=width)
    assert (out.numpy() == device.capabilities.subgroup_sizes[0]).all()


@pytest.mark.exhaustive
def test_intel_compiles_at_that_size(built):
    command, environment = python_command("arc-a770", ["-c", ON_INTEL, str(built.out)])
    lines = subprocess.check_output(command, env=environment, text=True).splitlines()
    assert list(map(json.loads, lines)) == [[16, 16]] * 2
