"""What some operators' tensors must hold. A kernel reports a rule by its place here."""

import math
from typing import NamedTuple

_FLOAT32_MAX, _FLOAT32_TINY = 3.4028234663852886e38, 2.0**-126


class Rule(NamedTuple):
    least: float
    greatest: float
    message: str
    """With a place for the flat index that breaks it."""


WEIGHTS = Rule(0.0, _FLOAT32_MAX, "weight {} of multinomial is negative, infinite or NaN")
ROW_MAXIMA = Rule(_FLOAT32_TINY, _FLOAT32_MAX, "the weights in row {} of multinomial are all 0")
PROBABILITIES = Rule(0.0, 1.0, "probability {} of bernoulli is not between 0 and 1")
DEVIATIONS = Rule(0.0, math.inf, "standard deviation {} of normal is negative or NaN")
RANGE = Rule(-_FLOAT32_MAX, _FLOAT32_MAX, "the data gives histc a range that is not finite")
RULES = (WEIGHTS, ROW_MAXIMA, PROBABILITIES, DEVIATIONS, RANGE)
