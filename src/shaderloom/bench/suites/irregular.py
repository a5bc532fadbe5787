"""Sorts, scatters, grouped matmuls and Fourier transforms."""

from collections.abc import Callable, Iterator
from typing import Any

import shaderloom as sl
from shaderloom.bench.case import Case, Input, Peer, Tolerance
from shaderloom.bench.sides import Ours, Torch

_EXACT = Tolerance(0.0, 0.0)


def cases(small: bool) -> Iterator[Case]:
    def size(full: int) -> int:
        return max(full >> 10, 16) if small else full

    def argsort(ops: Any, x: Any) -> Any:
        return ops.argsort(x, dim=-1, stable=True)

    yield _case("argsort/one_row", argsort, _EXACT, Input((size(1 << 20),)))
    yield _case("argsort/rows", argsort, _EXACT, Input((size(4096), size(1024))))
    for name, shape, k in (("vocabulary", (1, size(128256)), 50), ("router", (size(4096), 128), 8)):
        yield _case(f"topk/{name}", lambda ops, x, k=k: ops.topk(x, k)[0], _EXACT, Input(shape))

    def index_add(ops: Any, x: Any, index: Any, source: Any) -> Any:
        places = (index * (x.shape[0] // 3)).to(getattr(ops, "int64", "int64"))
        return ops.index_add(x, 0, places, source)

    rows, terms = size(1 << 16), size(1 << 20)
    inputs = Input((rows, 64)), Input((terms,), values="positive"), Input((terms, 64), seed=1)
    yield _case("index_add", index_add, Tolerance(1e-5, 1e-4), *inputs)
    for name, tokens in (("decoding", 8), ("prompt", size(4096))):
        yield _experts(f"grouped_mm/{name}", tokens, size(2048), size(1536))
    for name, shape in (("frames", (size(3000), 400)), ("long", (1, size(1 << 20)))):
        ours = Ours(sl.ops.rfft, Input(shape))
        theirs = Torch(lambda torch, x: torch.view_as_real(torch.fft.rfft(x)), Input(shape))
        tolerance = Tolerance(1e-5, 4e-6 * shape[-1] ** 0.5)
        yield Case(f"rfft/{name}", ours, {"torch": Peer(theirs)}, tolerance=tolerance)


def _case(name: str, call: Callable[..., Any], tolerance: Tolerance, *inputs: Input) -> Case:
    """`call` takes `sl.ops` or torch first."""
    ours = Ours(lambda *tensors: call(sl.ops, *tensors), *inputs)
    return Case(name, ours, {"torch": Peer(Torch(call, *inputs))}, tolerance=tolerance)


def _experts(name: str, rows: int, size_k: int, columns: int) -> Case:
    """The rows are shared evenly among 8 experts."""
    inputs = Input((rows, size_k), "bfloat16"), Input((8, columns, size_k), "bfloat16", seed=1)
    ends = rows // 8, rows + 1, rows // 8

    def ours(x: Any, weight: Any) -> Any:
        offs = sl.ops.arange(*ends, dtype="int32", device=x.device)
        return sl.ops.grouped_mm(x, weight.transpose(1, 2), offs=offs)

    def theirs(torch: Any, x: Any, weight: Any) -> Any:
        offs = torch.arange(*ends, dtype=torch.int32, device=x.device)
        return torch._grouped_mm(x, weight.transpose(1, 2), offs)

    peers, flops = {"torch": Peer(Torch(theirs, *inputs))}, 2 * rows * size_k * columns
    return Case(name, Ours(ours, *inputs), peers, flops=flops, tolerance=Tolerance(1e-2, 1e-2))
