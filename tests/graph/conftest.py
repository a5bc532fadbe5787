import pytest

import shaderloom as sl
from kernel_projects import write_project
from shaderloom.build import build_project

KERNELS = {
    "variants/own.yaml": """\
        accumulate:
          template: accumulate.glsl
        """,
    "shader_templates/accumulate.glsl": """\
        #version 450
        layout(local_size_x = 64) in;
        layout(push_constant) uniform Arguments { uint n; };
        layout(binding = 0) readonly buffer X { float x[]; };
        layout(binding = 1) buffer Total { float total[]; };
        layout(binding = 2) uniform Scaling { float alpha; };
        void main() {
            uint i = gl_GlobalInvocationID.x;
            if (i < n) total[i] += alpha * x[i];
        }
        """,
}


@pytest.fixture
def graph(device):
    with sl.Graph(device) as graph:
        yield graph


@pytest.fixture(scope="session")
def accumulate(tmp_path_factory):
    """A user's kernel: total += alpha * x."""
    project = write_project(tmp_path_factory.mktemp("kernels"), KERNELS)
    return sl.Registry.load(build_project(project, out=project / "build").out).lookup("accumulate")
