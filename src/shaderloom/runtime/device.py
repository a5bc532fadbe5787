"""The device: the runtime's public face."""

import math
import operator
import os
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from typing import Any, ClassVar, Self

from shaderloom.core.environment import switch
from shaderloom.core.errors import ArgumentError
from shaderloom.core.formats import as_format
from shaderloom.core.profiles import Profile, devices_of
from shaderloom.core.specs import TensorSpec, dense_spec
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.arguments import Signature
from shaderloom.runtime.binder import Binder, Launch
from shaderloom.runtime.context import Stats
from shaderloom.runtime.encoder import checked_copy_size
from shaderloom.runtime.engine import Engine, Launched
from shaderloom.runtime.faults import Records
from shaderloom.runtime.host import check_fits, choose_dtype, read_host
from shaderloom.runtime.images import spec_of_image
from shaderloom.runtime.memory import Allocation, Buffer, HostMemory, Memory
from shaderloom.runtime.recording import Recording
from shaderloom.runtime.statistics import Statistics
from shaderloom.runtime.structs import find_raw
from shaderloom.runtime.tensor import Tensor
from shaderloom.runtime.timing import Timestamps, Timing

Groups = int | Sequence[int] | Tensor | Memory

_MAX_SPECS = 1024


class Device:
    """An open Vulkan device. Work is asynchronous, and runs as if in the order given.

    `selector` is an index or part of a name; without one, `SHADERLOOM_DEVICE` or else the best
    device is taken. `disable` and `limits` make a weaker device, in Vulkan's own names.
    So does `like`, or else `SHADERLOOM_LIKE`: a profile, such as "android-2022".
    A `checked` device raises accesses out of bounds and races in shared memory, and prints.
    """

    tensor_class: ClassVar[type[Tensor]] = Tensor

    def __init__(
        self,
        selector: int | str | None = None,
        *,
        disable: Iterable[str] = (),
        limits: Mapping[str, Any] | None = None,
        float64_as_float32: bool = False,
        validate: bool | None = None,
        checked: bool | None = None,
        like: Profile | None = None,
        statistics: bool = False,
    ) -> None:
        validate = switch("SHADERLOOM_VALIDATE") if validate is None else validate
        self.checked = switch("SHADERLOOM_CHECKED") if checked is None else bool(checked)
        like = os.environ.get("SHADERLOOM_LIKE") or None if like is None else like
        profiles = [] if like is None else devices_of(like)
        self._engine = Engine(
            selector, disable or (), limits or {}, validate, self.checked, profiles, statistics
        )
        self._finalizer = weakref.finalize(self, self._engine.close)
        self._context = self._engine.context
        self._lock = self._context.lock
        self._signatures: weakref.WeakKeyDictionary[Kernel, Signature] = weakref.WeakKeyDictionary()
        self.capabilities = self._context.capabilities
        self._dense_spec = lru_cache(_MAX_SPECS)(partial(dense_spec, device=self.capabilities))
        self.name = self.capabilities.name
        self.float64_as_float32 = float64_as_float32

    @property
    def closed(self) -> bool:
        return self._engine.closed

    @property
    def inherited(self) -> bool:
        """Whether it belongs to the process that this one was forked from. It is then closed."""
        return self._context.inherited

    @property
    def stats(self) -> Stats:
        return self._engine.stats()

    def pipeline_statistics(self) -> list[tuple[Kernel, Statistics]]:
        """What the driver says of each pipeline made so far, in its own words, if anything."""
        with self._lock:
            if (gathered := self._engine.pipelines.statistics) is None:
                raise ArgumentError("Open the device with statistics=True to gather them.")
            return [(kernel, dict(values)) for kernel, values in gathered]

    def require_open(self) -> None:
        """Raise if it is closed or lost, or belongs to the parent of this forked process."""
        self._context.check()

    def tensor(self, data: Any, storage: str = "buffer", dtype: object = None) -> Tensor:
        """Copy a NumPy array, a DLPack tensor on the CPU, a list or a scalar to the device."""
        if raw := find_raw(getattr(data, "dtype", None) if dtype is None else dtype):
            array = raw.read(data)
            tensor = self.empty(array.shape, raw, storage)
            tensor.write(array)
            return tensor
        array, own_dtype = read_host(data)
        logical = choose_dtype(own_dtype if dtype is None else dtype, self.float64_as_float32)
        spec = self._dense_spec(array.shape, logical, str(storage))
        check_fits(array, logical, spec.physical)
        tensor = self.allocate(spec)
        self._engine.upload(array, spec, tensor.memory)
        return tensor

    def empty(
        self, shape: int | Sequence[int], dtype: object = "float32", storage: str = "buffer"
    ) -> Tensor:
        """Make a tensor whose elements are not set."""
        try:
            sizes = tuple(map(operator.index, shape if hasattr(shape, "__iter__") else [shape]))
        except TypeError:
            raise ArgumentError(f"A shape is made of integers, and this is {shape!r}.") from None
        if (raw := find_raw(dtype)) and storage != "buffer":
            raise ArgumentError(f"The storage of {raw} is buffer, not '{storage}'.")
        logical = raw or choose_dtype(dtype, self.float64_as_float32)
        return self.allocate(self._dense_spec(sizes, logical, str(storage)))

    def image(
        self,
        data: Any = None,
        format: str = "rgba8",
        *,
        extent: Sequence[int] | None = None,
        storage: str | None = None,
    ) -> Tensor:
        """Make an image of a GLSL format from its texels; or, with none set, of an extent.

        The data's shape is (height, width, channels), after the depth if there is one.
        An extent is (width, height) or (width, height, depth).
        """
        array = None if data is None else read_host(data)[0]
        shape = None if array is None else array.shape
        spec = spec_of_image(shape, extent, as_format(format), storage, self.capabilities)
        image = self.allocate(spec)
        if array is not None:
            image.write(array)
        return image

    def allocate(self, spec: TensorSpec) -> Tensor:
        """Make a tensor for a dense spec."""
        allocator = self._engine.allocator
        with self._lock:
            self._context.check()
            if spec.storage == "buffer":
                nbytes = math.prod(spec.shape) * spec.physical.itemsize
                return self.tensor_class(self, spec, allocator.buffer(nbytes))
            return self.tensor_class(self, spec, allocator.image(spec))

    def device_memory(self, nbytes: int) -> Buffer:
        """Make a buffer of no dtype, to cut into windows."""
        with self._lock:
            self._context.check()
            return self._engine.allocator.buffer(_byte_count(nbytes))

    def host_memory(self, nbytes: int, readback: bool = False) -> HostMemory:
        """Make mapped memory. With `readback`, it is of a kind that the host reads quickly."""
        with self._lock:
            self._context.check()
            return self._engine.allocator.host(_byte_count(nbytes), readback)

    def dispatch(self, kernel: Kernel, /, groups: Groups, **arguments: Any) -> None:
        """Run a kernel on `groups` workgroups, with its arguments by their GLSL names.

        A tensor of three counts as `groups` is read by the device, when the kernel's turn comes.
        """
        with self._lock:
            self._context.check()
            launch, memories = self._signature(kernel).bind(kernel, groups, arguments)
            self._engine.launch(launch, memories)

    def prepare(
        self, kernel: Kernel, groups: Groups, values: Mapping[str, Any] | None = None
    ) -> Launch:
        """Settle the workgroups, and the push and specialization constants, for `launch`."""
        with self._lock:
            self._context.check()
            return self._signature(kernel).prepare(kernel, groups, values or {})

    def bind(
        self, kernel: Kernel, groups: Groups, arguments: Mapping[str, Any]
    ) -> tuple[Launch, list[Memory]]:
        """Check and settle all that `dispatch` takes, for `launch`."""
        with self._lock:
            self._context.check()
            return self._signature(kernel).bind(kernel, groups, arguments)

    def launch(self, launch: Launch, memories: Sequence[Memory]) -> None:
        """Run with one memory for each of `launch.binding_names`. Dtypes are not checked."""
        with self._lock:
            self._context.check()
            self._engine.launch(launch, memories)

    def copy(self, src: Memory, dst: Memory, nbytes: int | None = None) -> None:
        """Copy the first `nbytes`; by default, all that both memories have."""
        with self._lock:
            self._context.check()
            self._engine.copy(src, dst, checked_copy_size(self._context, src, dst, nbytes))

    def recording(self, profile: bool = False, _records: Records | None = None) -> Recording:
        """Start a series of commands to replay. With `profile`, each launch is timed."""
        with self._lock:
            self._context.check()
            return Recording(self, self._engine, profile, _records or self.fault_records())

    def fault_records(self) -> Records:
        """Make records for recordings to share, which then must not run at the same time."""
        return Records(self._engine.allocator)

    def flush(self) -> None:
        """Start the work given so far, without waiting for it."""
        with self._lock:
            self._context.check()
            self._engine.stream.flush()

    def wait(self) -> None:
        """Wait for all work, and raise the first fault of this thread's that no read has."""
        with self._lock:
            self.drain()
            self._engine.faults.raise_unwaited()

    def drain(self) -> None:
        """Wait for all work, and raise no fault."""
        with self._lock:
            self._context.check()
            self._engine.faults.wait()

    @contextmanager
    def own_faults(self) -> Iterator[None]:
        """Wait at the end of the block, and raise a fault only if the block's work caused it."""
        with self._engine.faults.scope():
            yield
            self.wait()

    @contextmanager
    def timed(self) -> Iterator[Timing]:
        """Measure the work given in the block by the device's own clock. The end waits for it."""
        stream, timing, timestamps = self._engine.stream, Timing(), Timestamps(self._context)
        in_use = Allocation()
        self._context.on_drop(in_use, stream.defer, timestamps.destroy)
        with self.own_faults():
            with self._lock:
                self._context.check()
                timestamps.write(stream.encoder())
                stream.encoder().barrier()
            yield timing
            with self._lock:
                self._context.check()
                timestamps.write(stream.encoder())
                self._engine.faults.wait()
                timing._seconds = timestamps.read()[-1]

    def watch_kernels(self) -> AbstractContextManager[list[Kernel]]:
        """Yield a list that gathers the kernels launched in the block."""
        return self._watch(self._engine.watchers)

    def watch_launches(self) -> AbstractContextManager[list[Launched]]:
        """Yield a list that gathers launches and their memories, but not those of a replay."""
        return self._watch(self._engine.launch_watchers)

    @contextmanager
    def _watch(self, watchers: dict[int, list[Any]]) -> Iterator[list[Any]]:
        seen: list[Any] = []
        try:
            with self._lock:
                watchers[id(seen)] = seen
            yield seen
        finally:
            with self._lock:
                watchers.pop(id(seen), None)

    def close(self) -> None:
        """Wait for the work in flight, and release everything. Closing again does nothing."""
        self._engine.close()
        self._finalizer.detach()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = ", of the parent process" if self.inherited else ", closed" * self.closed
        return f"<Device {self.name}{state}>"

    def _signature(self, kernel: Kernel) -> Signature:
        try:
            return self._signatures[kernel]
        except (KeyError, TypeError):
            pass
        if not isinstance(kernel, Kernel):
            raise ArgumentError(f"{kernel!r} is not a kernel. Get one from registry.lookup().")
        binder = Binder(self._context, self._engine.pipelines, kernel)
        return self._signatures.setdefault(
            kernel, Signature(kernel, binder, self._engine.allocator)
        )


def _byte_count(nbytes: Any) -> int:
    if not hasattr(nbytes, "__index__") or nbytes < 0:
        raise ArgumentError(f"A size in bytes is an integer that is not negative, not {nbytes!r}.")
    return operator.index(nbytes)
