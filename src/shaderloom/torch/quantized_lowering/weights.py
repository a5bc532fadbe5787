"""A constant matrix of codes, and the form in which the kernels read it."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from shaderloom.graph.recorder import Graph
from shaderloom.torch.arrays import to_numpy

_CHUNK = 1 << 20


class Weight(NamedTuple):
    """(codes - zero_points) * scales. All are matrices, and a block of codes shares one scale."""

    codes: Tensor
    scales: Tensor
    zero_points: Tensor
    bounds: tuple[int, int]

    def transposed(self) -> "Weight":
        return Weight(self.codes.T, self.scales.T, self.zero_points.T, self.bounds)

    @property
    def suits_kernels(self) -> bool:
        """Whether each row has scales of its own, or there is only one."""
        return len(self.scales) == len(self.codes) or self.scales.numel() == 1

    @property
    def identity(self) -> Hashable:
        return self.bounds, *[(t.data_ptr(), t.shape, t.stride(), t.dtype) for t in self[:3]]


class Packed:
    """A weight as constants of a graph. Packing on the host keeps saved programs small too."""

    def __init__(self, weight: Weight, graph: Graph, name: str) -> None:
        self._weight, self._graph, self._name = weight, graph, name
        codes, rows = weight.codes, len(weight.codes)
        scales, zeros = (each.expand(rows, -1) for each in weight[1:3])
        least, most = weight.bounds
        # dequantize does not hold codes to their declared range.
        least, most = min(least, int(codes.min())), max(most, int(codes.max()))
        unsigned = codes.dtype is torch.uint8
        narrow = most < 16 if unsigned else least >= -8 and most < 8
        narrow &= codes.shape[1] % 2 == 0
        if unsigned:
            middle = 8 if narrow else 128
            codes, zeros = (codes - middle).view(torch.int8), zeros.float() - middle
        if narrow:
            codes = _nibbles(codes)

        if scales.dtype is torch.float64:
            scales = scales.float()
        self.operands = [self._constant(codes, "codes"), self._constant(scales, "scales"), None]
        """The weight, the scales and the zero points of `quantized_linear`."""
        if zeros.any():
            small = zeros.to(torch.int8)
            held = small if (small == zeros).all() else zeros.float()
            self.operands[2] = self._constant(held, "zero_points")
        self.takes_integers = not (narrow or zeros.any() or codes.shape[1] % 4) and (
            scales.shape[1] == 1
        )
        self._codes, self._sums = codes, None

    def sums(self) -> Any:
        if self._sums is None:
            self._sums = self._constant(self._codes.sum(1, dtype=torch.int32), "sums")
        return self._sums

    def _constant(self, tensor: Tensor, part: str) -> Any:
        array = to_numpy(tensor.contiguous())
        return self._graph.constant(array, storage="buffer", name=f"{self._name}.{part}")


def _nibbles(codes: Tensor) -> Tensor:
    """Two codes to a byte, each plus 8. It makes no temporary as large as the weight."""
    packed = codes.new_empty(len(codes), codes.shape[1] // 2, dtype=torch.uint8)
    step = max(_CHUNK // codes.shape[1], 1)
    for piece, target in zip(torch.split(codes, step), torch.split(packed, step), strict=True):
        nibbles = (piece + 8).view(torch.uint8)
        target.copy_(nibbles[:, ::2] | nibbles[:, 1::2] << 4)
    return packed
