"""Seeded random programs give the same bits in C as in Python.

For a long run: RANDOM_PROGRAMS=500 pytest -m "" -n auto tests/c_runtime/test_random.py
"""

import os
import random

import pytest
import torch
from torch.export import Dim

import shaderloom.torch
from random_programs import SIZES, Program
from shaderloom.torch.arrays import to_numpy

pytestmark = pytest.mark.exhaustive


class Model(torch.nn.Module):
    def __init__(self, program, generator):
        super().__init__()
        self.function = program.function()
        for name, each in program.held.items():
            self.register_buffer(name, each.draw(0, False, generator))

    def forward(self, *args):
        return self.function(self.state, self.weight, *args)


@pytest.mark.parametrize("seed", range(int(os.getenv("RANDOM_PROGRAMS", 3))))
def test_a_random_program(device, narrow_device, export_pair, seed):
    program, rng = Program(seed), random.Random(f"settings {seed}")
    target, storage = rng.choice([device, narrow_device]), rng.choice(["buffer", "texture"])
    print(program.source(), program.inputs, target, storage, sep="\n")
    generator, n = torch.Generator().manual_seed(seed), Dim("n", max=8)

    def draw(size, special):
        return tuple(x.draw(size, special, generator) for x in program.inputs.values())

    sizes = tuple({0: n} if None in each.shape else None for each in program.inputs.values())
    exported = torch.export.export(
        Model(program, generator),
        draw(SIZES[0], False),
        dynamic_shapes=(sizes,),
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    pair = export_pair(shaderloom.torch.compile(exported, target, storage=storage))
    for size in (*SIZES, 8):
        for special in (False, True):
            assert pair.agree(*map(to_numpy, draw(size, special)))
            pair.states_agree()
        pair.reset()
