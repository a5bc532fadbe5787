"""wgpu's host cost for a dispatch with a fresh bind group.

It runs in a process of its own, because a panic in wgpu's native library aborts the process.
"""

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import cycle, islice

import numpy as np

from shaderloom.bench.case import Array, Input, PeerMissingError, Runner, Sample
from shaderloom.bench.method import HOST_CALLS
from shaderloom.bench.session import Session

_WORKGROUP = 64
_SHADER = f"""
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read> y: array<f32>;
@group(0) @binding(2) var<storage, read_write> sum: array<f32>;

@compute @workgroup_size({_WORKGROUP})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
    sum[id.x] = x[id.x] + y[id.x];
}}
"""


class WgpuAdd:
    """Adds each pair of inputs in turn. The length of an input is a multiple of 64."""

    def __init__(self, pairs: Sequence[tuple[Input, Input]]) -> None:
        self._pairs = pairs

    @contextmanager
    def open(self, session: Session) -> Iterator[Runner]:
        if find_spec("wgpu") is None:
            raise PeerMissingError("wgpu is not installed")
        arrays = [(session.array(x), session.array(y)) for x, y in self._pairs]
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
            sums = worker.submit(_start, session.device.name, arrays).result()
            sample = Sample(sums.shape, "float32", sums)
            yield Runner(lambda: worker.submit(_time_once).result(), sample)


class _Adder:
    def __init__(self, device_name: str, arrays: list[tuple[Array, Array]]) -> None:
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras

        set_instance_extras(backends=["Vulkan"])
        adapters = wgpu.gpu.enumerate_adapters_sync()
        same = [adapter for adapter in adapters if adapter.info["device"] == device_name]
        if not same:
            raise PeerMissingError(f"wgpu does not offer {device_name}")
        self._device = device = same[0].request_device_sync()
        stage = {"module": device.create_shader_module(code=_SHADER), "entry_point": "main"}
        self._pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        self._layout = self._pipeline.get_bind_group_layout(0)
        self._groups = arrays[0][0].size // _WORKGROUP
        usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
        self._operands = [
            [device.create_buffer_with_data(data=each, usage=usage) for each in (x, y, x * 0)]
            for x, y in arrays
        ]

    def time_once(self) -> float:
        """One pass, one pipeline and one submission serve all calls: wgpu's cheapest way."""
        device = self._device
        start = time.perf_counter()
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(self._pipeline)
        for buffers in islice(cycle(self._operands), HOST_CALLS):
            entries = [
                {"binding": index, "resource": {"buffer": each, "offset": 0, "size": each.size}}
                for index, each in enumerate(buffers)
            ]
            group = device.create_bind_group(layout=self._layout, entries=entries)
            compute.set_bind_group(0, group)
            compute.dispatch_workgroups(self._groups)
        compute.end()
        device.queue.submit([encoder.finish()])
        seconds = time.perf_counter() - start
        self.last_sums()  # Waits.
        return seconds / HOST_CALLS

    def last_sums(self) -> Array:
        data = self._device.queue.read_buffer(self._operands[-1][2])
        return np.frombuffer(data, np.float32).copy()


_adder: _Adder
"""Set in the worker process only."""


def _start(device_name: str, arrays: list[tuple[Array, Array]]) -> Array:
    global _adder
    _adder = _Adder(device_name, arrays)
    _adder.time_once()
    return _adder.last_sums()


def _time_once() -> float:
    return _adder.time_once()
