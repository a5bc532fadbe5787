"""Seeded random programs give eager's results, and write what eager writes.

For a long run: RANDOM_PROGRAMS=2000 pytest -m "" -n auto tests/frontend/test_random_programs.py
"""

import os
import random
from functools import partial

import pytest
import torch
from torch.export import Dim

import shaderloom as sl
import shaderloom.torch
from fusion_checks import first_by_default
from random_programs import SIZES, Program
from shaderloom.torch.arrays import to_torch
from shaderloom.torch.decomposition import without_onednn

NOISY_RUNS = 8


class Model(torch.nn.Module):
    def __init__(self, function, held):
        super().__init__()
        self.function = function
        for name, tensor in held.items():
            self.register_buffer(name, tensor.clone())

    def forward(self, *args):
        return self.function(self.state, self.weight, *args)


def noisily(generator, function, *args):
    """Move a step's operands and its result by a few of their last bits."""

    def moved(x, floor):
        if not x.is_floating_point():
            return x
        eps = torch.finfo(x.dtype).eps
        noise = torch.rand((2, *x.shape), generator=generator) * 2 - 1
        wide = x * (1 + noise[0] * max(2 * eps, 2e-6)) + noise[1] * floor
        return torch.empty_like(x).copy_(wide)

    return moved(function(*[moved(x, 0) for x in args]), 3e-7)


def assert_same(name, got, expected, noisy):
    """Elements that no noise moves are exact. Those that it makes finite or not are unknown."""
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), name
    got, expected, noisy = got.double(), expected.double(), torch.stack(noisy).double()

    def equal(x):
        return (x == expected) | (x.isnan() & expected.isnan())

    spread = torch.where(equal(noisy), 0, noisy - expected).abs().nan_to_num(torch.inf).amax(0)
    wrong = ~(equal(got) | ((got - expected).abs() <= 8 * spread) | (spread > 1e300))
    assert not wrong.any(), f"{name}: {got[wrong][:4]} for {expected[wrong][:4]}"


def exported_program(model, program, example, device, options):
    n = Dim("n", max=8)
    sizes = tuple({0: n} if None in each.shape else None for each in program.inputs.values())
    exported = torch.export.export(
        model,
        tuple(example),
        dynamic_shapes=(sizes,),
        prefer_deferred_runtime_asserts_over_guards=True,
    )
    return shaderloom.torch.compile(exported, device, **options)


def reloaded(program, path):
    """A loaded program returns the new values of the inputs that the model writes."""
    program.save(path, kernels=False)
    loaded = sl.Program.load(path, program.device)

    def call(*args):
        outputs = loaded(*args)
        if program._written:
            outputs, *values = outputs
            for place, value in zip(program._written, values, strict=True):
                args[place].copy_(to_torch(value))
        return list(map(to_torch, outputs))

    return call, loaded


@pytest.mark.parametrize("seed", first_by_default(range(int(os.getenv("RANDOM_PROGRAMS", 48))), 3))
def test_a_random_program(device, narrow_device, seed, tmp_path):
    program, rng = Program(seed), random.Random(f"settings {seed}")
    route = rng.choice(["export", "export", "export", "saved", "saved", "backend"])
    target = rng.choice([device, device, narrow_device])
    options = {"storage": rng.choice(["buffer", "texture"])}
    print(program.source(route == "backend"), program.inputs, route, options, sep="\n")
    print("narrow" if target is narrow_device else "whole", "device")

    generator = torch.Generator().manual_seed(seed)
    held = {name: x.draw(0, seed % 4 == 3, generator) for name, x in program.held.items()}
    noisy = program.function(partial(noisily, generator))
    eager = [Model(each, held) for each in (program.function(), *[noisy] * NOISY_RUNS)]
    model = Model(program.function(breaks=route == "backend"), held)
    if route == "backend":
        torch.compiler.reset()
        options["device"] = target
        ours = torch.compile(model, backend="shaderloom", dynamic=True, options=options)
    else:
        example = [x.draw(SIZES[0], False, generator) for x in program.inputs.values()]
        ours = holder = exported_program(model, program, example, target, options)
        if route == "saved":
            ours, holder = reloaded(ours, tmp_path / "program")

    def results(function, inputs):
        inputs = [x.clone() for x in inputs]
        return [*function(*inputs), *inputs]

    for size, special in [(size, special) for size in SIZES for special in (False, True)]:
        # Special values would stay in the state, and hide what later calls do to it.
        if not special:
            for each in (model, *eager):
                each.state.copy_(held["state"])
            if route != "backend":
                holder.reset()
        inputs = [x.draw(size, special, generator) for x in program.inputs.values()]
        got = results(ours, inputs)
        # oneDNN, unlike ATen's own kernel, makes NaN of gelu(inf).
        with without_onednn():
            expected, *others = (results(each, inputs) for each in eager)
        names = [*program.outputs, *program.inputs]
        for name, a, b, *rest in zip(names, got, expected, *others, strict=True):
            assert_same(f"{name} at size {size}, special={special}", a, b, rest)
