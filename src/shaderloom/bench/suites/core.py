"""The spine: two kernels at full speed, and what a dispatch, a call and a lookup cost the host."""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import numpy as np

import shaderloom as sl
from shaderloom.bench.capture import CapturingDevice, capture
from shaderloom.bench.case import Case, Input, Peer, Runner, Tolerance
from shaderloom.bench.method import HOST_CALLS
from shaderloom.bench.session import Session
from shaderloom.bench.sides import Host, sample_tensor
from shaderloom.bench.suites._matrices import Matrices, op
from shaderloom.bench.wgpu_peer import WgpuAdd
from shaderloom.build import build_project
from shaderloom.registry.kernel import Kernel
from shaderloom.standard import ROOT

_PAIRS = [(Input((64,), seed=2 * index), Input((64,), seed=2 * index + 1)) for index in range(16)]
_BUFFER = ("buffer",)


def cases(small: bool) -> Iterator[Case]:
    single, half = Matrices("float32", small), Matrices("float16", small)
    for each in (single, half):
        yield from each.cases("add", op("add"), each.x, each.y, target=0.95, storages=_BUFFER)
    yield from half.cases("pow", op("pow", 2.5), half.positive, target=1.0, storages=_BUFFER)
    yield Case("dispatch", _Dispatch(), {"wgpu": Peer(WgpuAdd(_PAIRS), 2.0)}, clock="host")
    peers = {"sl.ops": Peer(_Call(_standard_axpy), 1.0)}
    yield Case("call", _Call(_users_axpy), peers, tolerance=Tolerance(1e-6, 1e-6), clock="host")
    yield Case("lookup", Host(_lookup), clock="host", target_seconds=5e-6)


class _Dispatch:
    """`Device.dispatch` of the standard add, with other tensors each time."""

    @contextmanager
    def open(self, session: Session) -> Iterator[Runner]:
        device = session.device
        found = [_add_as_dispatch(session, *pair) for pair in _PAIRS]
        calls = [partial(device.dispatch, kernel, **arguments) for kernel, arguments, _ in found]
        _time_calls(device, calls)
        yield Runner(partial(_time_calls, device, calls), sample_tensor(found[-1][2]))


class _Call:
    """An eager call of an operator, with its allocation."""

    def __init__(self, prepare: Callable[[Path], Callable[..., Any]]) -> None:
        self._prepare = prepare

    @contextmanager
    def open(self, session: Session) -> Iterator[Runner]:
        x, y = map(session.tensor, _PAIRS[0])
        with tempfile.TemporaryDirectory() as folder:
            axpy = self._prepare(Path(folder))
            calls = [lambda: axpy(x, y)]
            yield Runner(partial(_time_calls, session.device, calls), sample_tensor(axpy(x, y)))


def _users_axpy(folder: Path) -> Callable[..., Any]:
    """The kernel that `shaderloom new` writes."""
    axpy = sl.load(build_project(ROOT / "starter/axpy", folder).registry).axpy
    return lambda x, y: axpy(x, y, alpha=2.0)


def _standard_axpy(_: Path) -> Callable[..., Any]:
    add = sl.ops.add
    return lambda x, y: add(y, x, alpha=2.0)


def _time_calls(device: sl.Device, calls: Sequence[Callable[[], object]]) -> float:
    start = time.perf_counter()
    for call in islice(cycle(calls), HOST_CALLS):
        call()
    device.flush()
    seconds = time.perf_counter() - start
    device.wait()
    return seconds / HOST_CALLS


def _add_as_dispatch(session: Session, *pair: Input) -> tuple[Kernel, dict[str, Any], sl.Tensor]:
    """Learn from the operator what to dispatch, and return its output, cleared."""
    inputs, device = [session.tensor(each) for each in pair], session.device
    assert isinstance(device, CapturingDevice)
    with capture(device) as launches:
        output = sl.ops.add(*inputs)
    output.write(np.zeros(output.shape, np.float32))
    ((launch, memories),) = launches
    groups, values = device.arguments_of(launch)
    by_memory = {id(tensor.memory): tensor for tensor in (*inputs, output)}
    tensors = [by_memory.get(id(memory), memory) for memory in memories]
    bindings = dict(zip(launch.binding_names, tensors, strict=True))
    return launch.kernel, {"groups": groups, **values, **bindings}, output


def _lookup(session: Session) -> Callable[[], object]:
    registry = sl.Registry.standard()
    kernel, _, _ = _add_as_dispatch(session, *_PAIRS[0])
    family = kernel.family
    selectors: dict[str, Any] = {**kernel.axes, **kernel.constants}
    return lambda: registry.lookup(family, **selectors)
