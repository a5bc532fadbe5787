"""On Mesa's real compilers, which the first run fetches."""

import json

import pytest

from kernel_projects import write_project
from shaderloom.simulation import GPUS
from shaderloom.simulation.bundles import STABLE

pytestmark = pytest.mark.exhaustive

YAML = """\
small: {template: live.glsl, defaults: {count: 2}}
large: {template: live.glsl, defaults: {count: 96}}
"""
# Every sum is live throughout a loop whose length the compiler does not know.
GLSL = """\
#version 450
layout(local_size_x = 64) in;
layout(push_constant) uniform Arguments { uint steps; };
layout(binding = 0) buffer X { vec4 x[]; };
void main() {
    uint at = gl_GlobalInvocationID.x * {{ count }};
{% for n in range(count) %}
    vec4 sum{{ n }} = x[at + {{ n }}];
{% endfor %}
    for (uint step = 0; step < steps; step++) {
        vec4 factor = x[at + step];
{% for n in range(count) %}
        sum{{ n }} += factor * sum{{ (n + 1) % count }};
{% endfor %}
    }
{% for n in range(count) %}
    x[at + {{ n }}] = sum{{ n }};
{% endfor %}
}
"""


def test_every_driver_tells_a_kernel_that_spills_from_one_that_does_not(tmp_path, inspect):
    write_project(tmp_path, {"variants/live.yaml": YAML, "shader_templates/live.glsl": GLSL})
    # Backports move, so .ci/run tries those GPUs by itself.
    native = [n for n, gpu in GPUS.items() if gpu.driver.suite == STABLE and not gpu.emulated]
    gpus = [word for name in native for word in ("--gpu", name)]
    status, lines, errors = inspect(tmp_path, *gpus, "--fail-on-spill", "--json")
    assert status == 1
    places = [line.split(": ")[1] for line in errors.splitlines() if line.startswith("error")]
    assert places == [f"large [default constants] on {name}" for name in native]
    for device in json.loads("".join(lines))["devices"]:
        small, large = device["results"]
        assert (small["spills"], large["spills"] > 0) == (0, True)
        assert 0 < small["instructions"] < large["instructions"]

    assert inspect(tmp_path, *gpus[:2], "--variant", "small", "--fail-on-spill")[0] == 0
