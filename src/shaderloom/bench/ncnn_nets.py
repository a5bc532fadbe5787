"""The ways in which ncnn can do an operation, as networks that repeat one layer.

Python cannot keep a tensor on ncnn's device, so the inputs are constants of the network, and a
timed run reads back only a sliver of one output.
"""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shaderloom.bench.case import Array, Input

WHOLE, ONCE, REPEATED = "out0", "once", "repeated"
"""The blobs to extract: the result, and a sliver of it after one layer and after them all."""

_MAGIC = 7767517
_FLOAT32_TAG, _FLOAT16_TAG = 0, 0x01306B47


class Layer(NamedTuple):
    kind: str
    parameters: dict[int, int]
    """By ncnn's numbers."""
    inputs: tuple[tuple[Input, tuple[int, ...]], ...]
    """Each with the shape in which the layer takes it."""
    weight: Input | None = None
    repeats: int = 8
    """How many layers are added. Each has its own copy of the weight."""


def product(a: Input, b: Input) -> list[Layer]:
    """a @ b."""
    (rows, depth), columns = a.shape, b.shape[1]
    pointwise = {0: rows, 1: 1, 6: rows * depth}
    return [
        Layer("Gemm", {}, ((a, a.shape), (b, b.shape))),
        Layer("Gemm", {5: 1, 6: 1, 8: columns, 9: depth, 10: -1}, ((a, a.shape),), b, repeats=2),
        Layer("Convolution", pointwise, ((b, (depth, 8, columns // 8)),), a, repeats=2),
    ]


def linear(x: Input, weight: Input) -> list[Layer]:
    """x @ weight.T, for one row."""
    sizes = {0: weight.shape[0], 2: math.prod(weight.shape)}
    return [
        Layer("InnerProduct", sizes, ((x, x.shape[1:]),), weight, repeats=2),
        Layer("Gemm", {3: 1}, ((x, x.shape), (weight, weight.shape))),
    ]


def attention(*operands: Input) -> list[Layer]:
    heads = tuple((each, (math.prod(each.shape[:2]), *each.shape[2:])) for each in operands)
    return [Layer("SDPA", {}, heads, repeats=4)]


def convolution(image: Input, weight: Input, groups: int) -> list[Layer]:
    """Of one image, with the padding that keeps its size."""
    channels, _, side, _ = weight.shape
    sizes = {0: channels, 1: side, 4: side // 2, 6: math.prod(weight.shape)}
    inputs = ((image, image.shape[1:]),)
    if groups == 1:
        return [Layer("Convolution", sizes, inputs, weight)]
    return [Layer("ConvolutionDepthWise", sizes | {7: groups}, inputs, weight)]


def write_network(layer: Layer, array: Callable[[Input], Array], folder: Path) -> None:
    """Write `net.param` and `net.bin`."""
    lines, blobs = _structure(layer)
    (folder / "net.param").write_text("\n".join([str(_MAGIC), f"{len(lines)} {blobs}", *lines, ""]))
    with (folder / "net.bin").open("wb") as file:
        for each, _ in layer.inputs:
            file.write(_tagged(array(each)))
        if layer.weight:
            file.writelines([_tagged(array(layer.weight))] * (layer.repeats + 1))


def _tagged(values: Array) -> bytes:
    if values.dtype == np.float16 and values.size % 2 == 0:
        return _FLOAT16_TAG.to_bytes(4, "little") + values.tobytes()
    return _FLOAT32_TAG.to_bytes(4, "little") + values.astype(np.float32, copy=False).tobytes()


def _structure(layer: Layer) -> tuple[list[str], int]:
    lines: list[str] = []
    blobs: list[str] = []

    def add(kind: str, reads: list[str], writes: list[str], parameters: dict[int, object]) -> None:
        settings = [f"{number}={value}" for number, value in parameters.items()]
        head = f"{kind} layer{len(lines)} {len(reads)} {len(writes)}"
        lines.append(" ".join([head, *reads, *writes, *settings]))
        blobs.extend(writes)

    copies, operands = range(layer.repeats + 1), range(len(layer.inputs))
    for index, (_, shape) in enumerate(layer.inputs):
        add("MemoryData", [], [f"in{index}"], {**dict(enumerate(reversed(shape))), 21: 0})
        add("Split", [f"in{index}"], [f"in{index}_{copy}" for copy in copies], {})
    for copy in copies:
        reads = [f"in{index}_{copy}" for index in operands]
        add(layer.kind, reads, [f"out{copy}"], {**layer.parameters})
    add("Crop", [WHOLE], ["sliver"], {-23309: "1,0", -23310: "1,4", -23311: "1,-1"})
    add("Split", ["sliver"], [ONCE, "waiting"], {})
    # ncnn runs only what a blob depends on, and a Noop depends on all of its inputs.
    others = [f"out{copy}" for copy in copies[1:]]
    add("Noop", ["waiting", *others], [REPEATED, *(f"{each}_done" for each in others)], {})
    return lines, len(blobs)
