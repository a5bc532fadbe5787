"""pow with a Python exponent, on every 16-bit float. ATen has a short cut for most of these."""

import math
from itertools import product

import numpy as np
import pytest
import torch

from shaderloom.core.dtypes import as_dtype
from shaderloom.testing.compare import assert_matches
from shaderloom.testing.standard.contract import elementwise_answers

EXPONENTS = [0, 1, 2, 3, -1, -2, 0.5, -0.5, -3, 7, 1 / 3, 2.5, -1.7, 2.0001, 2049, math.inf]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("exponent", EXPONENTS, ids="{:.5g}".format)
@pytest.mark.parametrize(
    ("held", "storage"),
    [
        ("device", "buffer"),
        *(
            pytest.param(*each, marks=pytest.mark.exhaustive)
            for each in product(("device", "narrow_device"), ("buffer", "texture"))
            if each != ("device", "buffer")
        ),
    ],
)
def test_every_input(request, held, storage, dtype, exponent):
    x = np.arange(1 << 16, dtype=np.uint16).view(as_dtype(dtype).numpy)
    expected, *accept = elementwise_answers(lambda x: torch.pow(x, exponent), x)
    actual = request.getfixturevalue(held).tensor(x, storage) ** exponent
    assert_matches(actual, expected, ulp=1, accept=accept, inputs={"x": x})
