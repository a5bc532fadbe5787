"""One row times quantized weights, beside our own float16 linear."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

import shaderloom as sl
from shaderloom.bench.capture import capture
from shaderloom.bench.case import Array, Case, Input, Peer, Runner, Tolerance
from shaderloom.bench.session import Session
from shaderloom.bench.sides import Ours
from shaderloom.core.specs import ceil_div

# Each side reads this much before it reads a weight again: several times any GPU's cache.
_ROTATED_BYTES = 256 << 20
_GROUP = 128


def cases(small: bool) -> Iterator[Case]:
    size = 256 if small else 8192
    for bits, group, target in ((8, size, 1.5), (4, _GROUP, 2.2)):
        weight = _Weight(size, bits, group)
        peers = {"float16": Peer(_Rotating(weight, decoded=True), target)}
        yield Case(
            f"linear/int{bits}",
            _Rotating(weight),
            peers,
            nbytes=size * size * bits // 8 + size * size // group * 2 + size * 4,
            # The peer's weights are rounded to float16. A sum is about as large as sqrt(size).
            tolerance=Tolerance(2e-3, 2e-3 * math.sqrt(size)),
        )


@dataclass(frozen=True)
class _Weight:
    """A seeded square matrix of codes, with bfloat16 scales."""

    size: int
    bits: int
    group: int

    def _drawn(self, session: Session) -> tuple[Array, Array]:
        most = 1 << self.bits - 1
        codes = np.random.default_rng(1).integers(-most, most, (self.size,) * 2, np.int8)
        shape = (self.size, self.size // self.group)
        scales = session.array(Input(shape, "bfloat16", "positive", seed=2))
        return codes, (scales / most).astype(scales.dtype)

    def packed(self, session: Session) -> tuple[Array, Array]:
        codes, scales = self._drawn(session)
        if self.bits == 8:
            return codes, scales
        nibbles = (codes + 8).view(np.uint8)
        return nibbles[:, ::2] | nibbles[:, 1::2] << 4, scales

    def decoded(self, session: Session) -> tuple[Array]:
        codes, scales = self._drawn(session)
        values = codes.reshape(self.size, -1, self.group) * scales.astype(np.float32)[..., None]
        return (values.astype(np.float16).reshape(codes.shape),)


@dataclass(frozen=True)
class _Rotating:
    """Multiplies by each copy of a weight in turn. The time is that of one product."""

    weight: _Weight
    decoded: bool = False

    @contextmanager
    def open(self, session: Session) -> Iterator[Runner]:
        arrays = self.weight.decoded(session) if self.decoded else self.weight.packed(session)
        count = 2 if session.small else ceil_div(_ROTATED_BYTES, arrays[0].nbytes)
        copies = [[session.device.tensor(each) for each in arrays] for _ in range(count)]
        linear = sl.ops.linear if self.decoded else sl.ops.quantized_linear
        x = Input((1, self.weight.size), "float16")
        operands = (session.tensor(x), *copies[0])
        with capture(session.device) as first:
            output: sl.Tensor = linear(*operands)

        def in_turn() -> sl.Tensor:
            # All write one output, so that a barrier parts each product from the next.
            for copy in copies:
                swaps = {id(a.memory): b.memory for a, b in zip(copies[0], copy, strict=True)}
                for launch, memories in first:
                    session.device.launch(launch, [swaps.get(id(m), m) for m in memories])
            return output

        with Ours(in_turn).open(session) as runner:
            yield Runner(lambda: runner.time() / count, runner.output)
