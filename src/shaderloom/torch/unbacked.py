"""Examples for torch's unbacked symbols, which stand for numbers that are read from tensors.

torch has none, and a graph is recorded at an example of every size.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import sympy

from shaderloom.core.specs import MAX_ELEMENTS

LEAST = -MAX_ELEMENTS - 1


def bounds_and_example(
    symbol: Any, values: Any, conditions: Sequence[Any], known: Mapping[Any, int]
) -> tuple[int, int | None, int]:
    """`values` is torch's range for it, and `known` has the examples of the earlier symbols."""
    least = LEAST if values is None else int(max(values.lower, LEAST))
    most = int(values.upper) if values is not None and values.upper < MAX_ELEMENTS else None
    numbers = {each: sympy.Integer(value) for each, value in known.items()}
    own = [each.xreplace(numbers) for each in conditions if symbol in each.free_symbols]
    settled = [each for each in own if each.free_symbols <= {symbol}]
    # 2 is the least size that is not special. But the last term of a fixed sum needs room.
    is_term = any(isinstance(each, sympy.Eq) and each.free_symbols - {symbol} for each in own)
    marks = [abs(int(n)) for each in settled for n in each.atoms(sympy.Integer)]
    quotients = [a // b for a in marks for b in marks if b]
    candidates = [0 if is_term else 2, 1, *marks, *quotients, *range(max(least, 0), 65)]
    candidates += [n + step for n in (*marks, least) for step in (0, 1, -1)]
    within = [min(max(n, least), MAX_ELEMENTS if most is None else most) for n in candidates]

    def suits(value: int) -> bool:
        try:
            return all(each.xreplace({symbol: sympy.Integer(value)}) for each in settled)
        except ZeroDivisionError:
            return False

    return least, most, next(filter(suits, dict.fromkeys(within)), within[0])
