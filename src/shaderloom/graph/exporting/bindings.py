"""Many bindings of a graph's symbols at once, and the values of sizes at all of them."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shaderloom.core.sizes import OPERATIONS, Size, Symbol
from shaderloom.graph.boundary import likely_bindings
from shaderloom.runtime.host import Array

MAX_TRIED = 1 << 20
"""Up to this many, every binding is tried. Otherwise this many are."""
_BATCH = 1 << 16


def _rounded(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(x).astype(np.int64)


_OPERATIONS: dict[str, Callable[..., Any]] = OPERATIONS | {
    "min": np.minimum,
    "max": np.maximum,
    "broadcast": lambda a, b: np.where(a == 1, b, a),
    # NumPy's own may round another way.
    "real**": np.vectorize(lambda a, b: math.pow(a, b) if a > 0 else np.float64(a) ** b, [float]),
    **{name: _rounded(getattr(np, name)) for name in ("floor", "ceil", "trunc", "round")},
}


class Bindings(dict[Size, Array]):
    """Where a size has no value, as after a division by zero, it gets any."""

    def __init__(self, columns: Mapping[str, Array]) -> None:
        self.columns = columns
        self.count = len(next(iter(columns.values()), [0]))

    def __missing__(self, size: Size) -> Array:
        if size.op == "symbol":
            value = self.columns[size.operands[0].name]
        else:
            with np.errstate(all="ignore"):
                value = _OPERATIONS[size.op](
                    *(self[x] if type(x) is Size else x for x in size.operands)
                )
        self[size] = value = value.astype(np.int64) if value.dtype == bool else value
        return value

    def at(self, row: int) -> dict[str, int]:
        return {name: int(column[row]) for name, column in self.columns.items()}

    def largest(self, size: Any, rows: Array) -> int:
        """The row, among these, at which a size is greatest."""
        return int(rows[self[size][rows].argmax() if type(size) is Size else 0])


def count_of(symbols: Collection[Symbol]) -> int:
    return math.prod(len(_span(each)) for each in symbols)


def every_binding(symbols: Sequence[Symbol]) -> Iterator[Bindings]:
    spans, count = [_span(each) for each in symbols], count_of(symbols)
    for start in range(0, count, _BATCH):
        rows = np.arange(start, min(start + _BATCH, count))
        places = np.unravel_index(rows, [len(span) for span in spans]) if spans else ()
        yield Bindings({x.name: at + x.min for x, at in zip(symbols, places, strict=True)})


def sampled_bindings(symbols: Sequence[Symbol], thresholds: Collection[int]) -> Iterator[Bindings]:
    """A seeded sample of the sizes at which plans change. `thresholds` may grow meanwhile."""
    likely = list(likely_bindings(symbols))
    yield Bindings({x.name: np.array([each[x.name] for each in likely]) for x in symbols})
    random = np.random.default_rng(0)
    for _ in range(MAX_TRIED // _BATCH):
        columns: dict[str, Array] = {}
        for symbol in (symbols[n] for n in random.permutation(len(symbols))):
            span = _span(symbol)
            spread = span.start + (len(span) ** random.random(_BATCH)).astype(np.int64) - 1
            round_to = 1 << random.integers(0, span[-1].bit_length() + 1, _BATCH)
            marks = random.choice(sorted({0, span[-1], *thresholds}), _BATCH)
            others = list(columns.values()) or [spread]
            other = others[random.integers(len(others))]
            edges = [spread - spread % round_to, marks, marks // np.maximum(other, 1), other]
            kinds = [spread, random.integers(span.start, span.stop, _BATCH), *edges]
            kinds += [each + random.integers(-4, 5, _BATCH) for each in edges]
            chosen = np.choose(random.integers(len(kinds), size=_BATCH), kinds)
            columns[symbol.name] = chosen.clip(span[0], span[-1])
        yield Bindings(columns)


def _span(symbol: Symbol) -> range:
    assert symbol.max is not None
    return range(symbol.min, symbol.max + 1)
