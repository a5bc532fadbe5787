"""Drawing the next token of a text from its logits."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from shaderloom.core.errors import UnsupportedError
from shaderloom.ops.families.maps import dense
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value

# One workgroup reads a row eleven times, and lavapipe ends loops after 65,535 iterations in all.
MAX_VOCABULARY = 1 << 20


@operator(_traits=Trait.INTERNAL)
def sample_token(logits: Value, settings: Value) -> Value:
    """A token for each row, or -1 for no distribution. Settings are data, so one plan serves."""
    if logits.shape[-1] > MAX_VOCABULARY:
        raise UnsupportedError(
            f"Sampling takes up to {MAX_VOCABULARY} logits in a row, not {logits.shape[-1]}."
        )
    operands = {"logits": dense(logits, "buffer"), "settings": dense(settings, "buffer")}
    return logits.device.launch("sample_token", {}, **operands).outputs["out"]


def packed_settings(
    temperature: float, top_k: int, top_p: float, seed: int, counters: Sequence[tuple[int, int]]
) -> NDArray[np.int32]:
    """A row for each pair of counters, which with the seed decide its random numbers."""
    inverse = min(1 / temperature, 3e38) if temperature else math.inf
    bits = np.array([inverse, top_p], np.float32).view(np.uint32).tolist()
    shared = [*bits, min(top_k, MAX_VOCABULARY), seed % 2**32, seed >> 32]
    return np.array([[*shared, *each] for each in counters], np.uint32).view(np.int32)
