"""The sides that most cases need: our operators, torch's, and plain host calls."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np

import shaderloom as sl
from shaderloom.bench.capture import capture
from shaderloom.bench.case import Input, Runner, Sample
from shaderloom.bench.checking import windows
from shaderloom.bench.method import HOST_CALLS, launch_count
from shaderloom.bench.session import Session
from shaderloom.core.formats import ImageFormat
from shaderloom.ops.planning.arguments import leaves
from shaderloom.runtime.engine import Launched


class Replay:
    """Launches that have run once.

    A replay writes the same output again, so a barrier parts each launch from the next, as the
    order of a CUDA stream does.
    """

    def __init__(
        self, launches: Sequence[Launched], output: Sample | Sequence[Sample] | None = None
    ) -> None:
        self._launches, self._output = launches, output

    @contextmanager
    def open(self, session: Session) -> Iterator[Runner]:
        device = session.device
        with ExitStack() as recordings:

            def timer(repeats: int) -> Callable[[], float]:
                recording = recordings.enter_context(device.recording())
                for launch, memories in [*self._launches] * repeats:
                    recording.launch(launch, memories)
                recording.finish()

                def time_once() -> float:
                    recording.run()  # The lead-in.
                    with device.timed() as timing:
                        recording.run()
                    return timing.seconds / repeats

                return time_once

            yield Runner(timer(launch_count(timer(1), session.small)), self._output)


class Ours:
    """A function of device tensors. It is called once, and what it launched is replayed."""

    def __init__(self, call: Callable[..., Any], *inputs: Input, storage: str = "buffer") -> None:
        self._call, self._inputs, self._storage = call, inputs, storage

    def open(self, session: Session) -> AbstractContextManager[Runner]:
        tensors = [session.tensor(each, self._storage) for each in self._inputs]
        with capture(session.device) as launches:
            output = self._call(*tensors)
        return Replay(launches, sample_tensor(output)).open(session)


class Torch:
    """A function of the `torch` module and of tensors, which are on CUDA where there is one."""

    def __init__(self, call: Callable[..., Any], *inputs: Input) -> None:
        self._call, self._inputs = call, inputs

    def open(self, session: Session) -> AbstractContextManager[Runner]:
        tensors = [session.torch_tensor(each) for each in self._inputs]
        return torch_runner(session, partial(self._call, session.torch, *tensors))


@contextmanager
def torch_runner(
    session: Session, call: Callable[[], Any], check: Callable[[Any], None] = lambda result: None
) -> Iterator[Runner]:
    """`check` sees the first result, before anything is timed."""
    torch = session.torch

    def repeat(launches: int) -> None:
        for _ in range(launches):
            call()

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
        check(result := call())
        samples = [sample_torch(torch, x) for x in leaves(result) if torch.is_tensor(x)]
        del result
        launches = launch_count(lambda: clock(1), session.small)
        yield Runner(lambda: clock(launches), samples)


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
    if len(parts) == 1 or not spec.is_contiguous or isinstance(spec.physical, ImageFormat):
        return sample_array(tensor.numpy())
    views = (
        spec._replace(
            shape=(part.stop - part.start,), strides=(1,), offset=spec.offset + part.start
        )
        for part in parts
    )
    pieces = [tensor.with_spec(view).numpy() for view in views]
    return Sample(tuple(tensor.shape), tensor.dtype.name, np.concatenate(pieces))


def sample_array(array: Any) -> Sample:
    flat = array.reshape(-1)
    pieces = [flat[part] for part in windows(flat.size)]
    return Sample(array.shape, array.dtype.name, np.concatenate(pieces))


def sample_torch(torch: Any, tensor: Any) -> Sample:
    flat = tensor.reshape(-1)
    values = torch.cat([flat[part] for part in windows(flat.numel())]).cpu()
    if values.dtype is torch.bfloat16:
        values = values.float()
    return Sample(tuple(tensor.shape), str(tensor.dtype).removeprefix("torch."), values.numpy())
