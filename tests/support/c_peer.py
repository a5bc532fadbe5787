"""Calls a program in Python and its export in C, and holds them to the same bits."""

import numpy as np
import pytest

import shaderloom as sl
from c_binding import CError
from shaderloom.ops.planning.arguments import leaves


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32).astype(dtype)


def assert_same_bits(got, expected, context=""):
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in expected], context
    for number, (a, b) in enumerate(zip(got, expected, strict=True)):
        a, b = (np.ravel(x).view(f"u{x.itemsize}") for x in (a, b))
        np.testing.assert_array_equal(a, b, f"Output {number} {context}")


def refused(status, match):
    return pytest.raises(CError, match=f"(?s)^{status}: .*{match}")


class Pair:
    def __init__(self, program, loaded, path):
        self.python, self.c, self.path = program, loaded, path

    def agree(self, *arguments):
        """Return the outputs, which both gave."""
        # A program from torch is called as a saved one is: with flat arrays.
        results = leaves(sl.Program.__call__(self.python, *arguments))
        expected = [np.float32(x) if type(x) is float else np.asarray(x) for x in results]
        got = self.c(*arguments)
        assert_same_bits(got, expected, f"for {[np.shape(x) or x for x in arguments]}")
        return got

    def states_agree(self):
        expected = [each.numpy() for each in self.python.states.values()]
        got = [self.c.tensor("state", n).numpy() for n in range(len(expected))]
        assert_same_bits(got, expected, "among the states")
        return got

    def both_refuse(self, status, match, *arguments):
        """Both messages must match."""
        with pytest.raises(sl.Error, match=match):
            sl.Program.__call__(self.python, *arguments)
        with refused(status, match) as raised:
            self.c(*arguments)
        return str(raised.value)

    def reset(self):
        self.python.reset()
        self.c.call("reset")
