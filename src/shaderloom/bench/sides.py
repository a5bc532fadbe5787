"""The sides that most cases need: our operators, torch's, and plain host calls."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

import shaderloom as sl
from shaderloom.bench.case import Input, Runner, Sample
from shaderloom.bench.checking import windows
from shaderloom.bench.method import HOST_CALLS, launch_count
from shaderloom.bench.session import Session


class Ours:
    """A function of device tensors. It is called once, and what it launched is replayed.

    A replay writes the same output again, so a barrier parts each launch from the next, as the
    order of a CUDA stream does.
    """

    def __init__(self, call: Callable[..., Any], *inputs: Input, storage: str = "buffer") -> None:
        self._call, self._inputs, self._storage = call, inputs, storage

    @contextmanager
    def open(self, session: Session) -> Iterator[Runner]:
        device = session.device
        tensors = [session.tensor(each, self._storage) for each in self._inputs]
        with device.capture() as capture:
            output = self._call(*tensors)
        sample = sample_tensor(output)

        with ExitStack() as recordings:

            def timer(launches: int) -> Callable[[], float]:
                recording = recordings.enter_context(device.recording())
                for command in capture.commands * launches:
                    command(recording)
                recording.finish()

                def time_once() -> float:
                    recording.run()  # The lead-in.
                    with device.timed() as timing:
                        recording.run()
                    return timing.seconds / launches

                return time_once

            yield Runner(timer(launch_count(timer(1), session.small)), sample)


class Torch:
    """A function of the `torch` module and of tensors, which are on CUDA where there is one."""

    def __init__(self, call: Callable[..., Any], *inputs: Input) -> None:
        self._call, self._inputs = call, inputs

    @contextmanager
    def open(self, session: Session) -> Iterator[Runner]:
        torch = session.torch
        tensors = [session.torch_tensor(each) for each in self._inputs]

        def repeat(launches: int) -> None:
            for _ in range(launches):
                self._call(torch, *tensors)

        def on_cpu(launches: int) -> float:
            start = time.perf_counter()
            repeat(launches)
            return (time.perf_counter() - start) / launches

        def on_cuda(launches: int) -> float:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            repeat(launches)  # The lead-in.
            start.record()
            repeat(launches)
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) * 1e-3 / launches

        clock = on_cuda if session.torch_device == "cuda" else on_cpu
        with torch.no_grad():
            sample = sample_torch(torch, self._call(torch, *tensors))
            launches = launch_count(lambda: clock(1), session.small)
            yield Runner(lambda: clock(launches), sample)


class Host:
    """A call whose cost on the host is timed. `prepare` returns it."""

    def __init__(self, prepare: Callable[[Session], Callable[[], object]]) -> None:
        self._prepare = prepare

    @contextmanager
    def open(self, session: Session) -> Iterator[Runner]:
        call = self._prepare(session)

        def time_once() -> float:
            start = time.perf_counter()
            for _ in range(HOST_CALLS):
                call()
            return (time.perf_counter() - start) / HOST_CALLS

        yield Runner(time_once)


def sample_tensor(tensor: sl.Tensor) -> Sample:
    spec, parts = tensor.spec, windows(tensor.size)
    if len(parts) > 1 and spec.is_contiguous:
        views = (
            spec._replace(
                shape=(part.stop - part.start,), strides=(1,), offset=spec.offset + part.start
            )
            for part in parts
        )
        pieces = [tensor.with_spec(view).numpy() for view in views]
    else:
        flat = tensor.numpy().reshape(-1)
        pieces = [flat[part] for part in parts]
    return Sample(tuple(tensor.shape), tensor.dtype.name, np.concatenate(pieces))


def sample_torch(torch: Any, tensor: Any) -> Sample:
    flat = tensor.reshape(-1)
    values = torch.cat([flat[part] for part in windows(flat.numel())]).cpu()
    if values.dtype is torch.bfloat16:
        values = values.float()
    return Sample(tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."), values.numpy())
