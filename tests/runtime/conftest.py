import functools
import gc
import textwrap
from collections import Counter
from pathlib import Path

import pytest

from kernel_projects import write_project
from shaderloom.build import build_project
from shaderloom.registry import Registry
from shaderloom.runtime.api import Api, load_api
from shaderloom.testing.validation import open_device

# These kernels are fixtures, with no tests of their own.
collect_ignore = ["project"]


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    out = tmp_path_factory.mktemp("runtime") / "library"
    build_project(Path(__file__).with_name("project"), out)
    return out


@pytest.fixture(scope="session")
def kernels(library):
    return Registry.load(library)


@pytest.fixture(scope="session")
def scale(kernels):
    return kernels.lookup("scale", splits=True)


@pytest.fixture(scope="session")
def shader(tmp_path_factory):
    """Build a kernel from the GLSL after `#version`, and further keys of its family."""

    @functools.cache
    def build(glsl, settings=""):
        files = {
            "variants/k.yaml": f"k: {{template: k.glsl, {settings}}}",
            "shader_templates/k.glsl": "#version 450\n" + textwrap.dedent(glsl),
        }
        project = write_project(tmp_path_factory.mktemp("shader"), files)
        return build_project(project).registry.lookup("k")

    return build


@pytest.fixture
def own_device():
    """A device that no other test has used."""
    with open_device() as device:
        yield device


@pytest.fixture
def times(scale):
    """Dispatch `out = alpha * x` on tensors or memories."""

    def dispatch(device, x, out, alpha=2.0):
        count = x.nbytes // 4
        device.dispatch(scale, -(-count // 4), x=x, out=out, count=count, alpha=alpha)
        return out

    return dispatch


class Driver:
    """Stands between the runtime and Vulkan, to count objects and to make calls fail."""

    def __init__(self, monkeypatch):
        self.live, self.calls, self.fail = Counter(), [], lambda name: None
        self._lib, real_call = load_api().lib, Api.call

        def call(api, name, *arguments, function=None):
            self.calls.append(name)
            if (result := self.fail(name)) is not None:
                function = lambda *_: result  # noqa: E731
            return real_call(api, name, *arguments, function=function)

        monkeypatch.setattr(Api, "call", call)
        monkeypatch.setattr(load_api(), "lib", self)

    def __getattr__(self, name):
        kind = name.replace("ComputePipelines", "Pipeline")
        for prefix in ("vkCreate", "vkAllocateMemory", "vkDestroy", "vkFreeMemory"):
            if name.startswith(prefix):
                change = 1 if prefix in ("vkCreate", "vkAllocateMemory") else -1
                self.live[kind.removeprefix(prefix)] += change
        return getattr(self._lib, name)


@pytest.fixture
def driver(monkeypatch):
    gc.collect()
    return Driver(monkeypatch)
