"""GPU timestamps."""

from shaderloom.core.errors import Error, UnsupportedError
from shaderloom.runtime.context import Context
from shaderloom.runtime.encoder import Encoder

_PER_POOL = 256


class Timing:
    """The result of `Device.timed`."""

    def __init__(self) -> None:
        self._seconds: float | None = None

    @property
    def seconds(self) -> float:
        if self._seconds is None:
            raise Error("The time is known only after the `with device.timed()` block has ended.")
        return self._seconds


class Timestamps:
    """A growing series of timestamps."""

    def __init__(self, context: Context) -> None:
        if not context.adapter.timestamp_bits:
            raise UnsupportedError(f"{context.capabilities.name} has no timestamps.")
        self._context = context
        self._pools: list[object] = []
        self._count = 0

    def write(self, encoder: Encoder) -> None:
        pool, index = divmod(self._count, _PER_POOL)
        if pool == len(self._pools):
            kind = self._context.api.vk.VK_QUERY_TYPE_TIMESTAMP
            created = self._context.create("QueryPool", queryType=kind, queryCount=_PER_POOL)
            self._pools.append(created)
        encoder.timestamp(self._pools[pool], index)
        self._count += 1

    def read(self) -> list[float]:
        """Return the seconds from the first timestamp to each. The device must have run them."""
        context, api = self._context, self._context.api
        flags = api.vk.VK_QUERY_RESULT_64_BIT | api.vk.VK_QUERY_RESULT_WAIT_BIT
        ticks = api.ffi.new("uint64_t[]", self._count)
        for first, pool in zip(range(0, self._count, _PER_POOL), self._pools, strict=False):
            count = min(_PER_POOL, self._count - first)
            results = 8 * count, ticks + first, 8
            context.call("vkGetQueryPoolResults", context.handle, pool, 0, count, *results, flags)
        wrap = 1 << context.adapter.timestamp_bits
        period = context.capabilities.limits["timestampPeriod"] * 1e-9
        return [(tick - ticks[0]) % wrap * period for tick in ticks]

    def destroy(self) -> None:
        self._context.destroy(*self._pools)
