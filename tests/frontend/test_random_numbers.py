"""Models that draw random numbers. They match eager in distribution."""

import pytest
import torch
from torch import distributions as known
from torch.nn import functional

import shaderloom as sl
from distributions import assert_counts, assert_follows, assert_uncorrelated
from torch_models import compile_function

CONTINUOUS = [
    (lambda x: torch.rand(x.shape), known.Uniform(0, 1)),
    (torch.rand_like, known.Uniform(0, 1)),
    (lambda x: x.clone().uniform_(-2, 5), known.Uniform(-2, 5)),
    (lambda x: torch.randn(x.shape), known.Normal(0, 1)),
    (torch.randn_like, known.Normal(0, 1)),
    (lambda x: x.clone().normal_(3, 2), known.Normal(3, 2)),
    (lambda x: torch.normal(x, x * 4), known.Normal(1, 4)),
    (lambda x: torch.normal(-1.0, 0.5, x.shape), known.Normal(-1, 0.5)),
    (lambda x: x.clone().exponential_(3), known.Exponential(3)),
    (lambda x: x.clone().log_normal_(0, 1), known.LogNormal(0, 1)),
    (lambda x: x.clone().cauchy_(), known.Cauchy(0, 1)),
]
DISCRETE = [
    (lambda x: torch.randint(3, x.shape), [1, 1, 1]),
    (lambda x: torch.randint_like(x, 1, 4), [0, 1, 1, 1]),
    (lambda x: x.long().geometric_(0.5).clamp(max=4), [0, 4, 2, 1, 1]),
    (lambda x: torch.bernoulli(x / 4), [3, 1]),
    (lambda x: x.clone().bernoulli_(0.2), [4, 1]),
    (lambda x: torch.arange(4.0).multinomial(x.shape[0], True), [0, 1, 2, 3]),
    (lambda x: (x[:, None] * torch.arange(3)).multinomial(2)[:, 1], [0, 2, 1]),
    (lambda x: torch.randperm(x.shape[0])[:2000] * 4 // x.shape[0], [1, 1, 1, 1]),
    (lambda x: functional.dropout(x, 0.75), [3, 0, 0, 0, 1]),
    (lambda x: torch.add(*torch.native_dropout(x, 0.75, True)), [3, 0, 0, 0, 0, 1]),
    (lambda x: torch.add(*torch.native_dropout(x, 0.75, False)), [0, 0, 1]),
    (lambda x: torch.add(*torch.native_dropout(x, 1.0, True)), [1]),
]


def compiled(route, function, device, *args):
    if route == "export":
        return compile_function(function, device, *args)
    torch.compiler.reset()
    return torch.compile(function, backend="shaderloom", fullgraph=True, options={"device": device})


@pytest.mark.parametrize("route", ["export", pytest.param("backend", marks=pytest.mark.exhaustive)])
def test_distributions(device, route):
    def function(x):
        return [[draw(x) for draw, _ in table] for table in (CONTINUOUS, DISCRETE)]

    x = torch.ones(20_000)
    # Eager is held to the same tests, which shows that they are the right ones.
    ours, theirs = compiled(route, function, device, x)(x), function(x)
    for continuous, discrete in (ours, theirs):
        for samples, (_, distribution) in zip(continuous, CONTINUOUS, strict=True):
            assert_follows(samples, distribution.cdf)
        for samples, (_, weights) in zip(discrete, DISCRETE, strict=True):
            assert_counts(samples.numpy(), weights)
        assert_uncorrelated(*(each.numpy() for each in continuous[:2]))
    types = [[(x.dtype, x.shape) for table in side for x in table] for side in (ours, theirs)]
    assert types[0] == types[1]


def noisy(x):
    return x + torch.rand(4) - torch.rand(4)


def test_torch_s_seed_before_compiling_repeats_a_program(device):
    def runs(seed):
        torch.manual_seed(seed)
        program = compile_function(noisy, device, x := torch.zeros(4))
        return torch.stack([program(x), program(x)])

    first = runs(1)
    assert torch.equal(first, runs(1))
    assert len(torch.cat([first, runs(2)]).unique()) == 16


def test_the_backend_follows_torch_s_seed_at_any_time(device):
    function, x = compiled("backend", noisy, device), torch.zeros(4)
    function(x)
    torch.manual_seed(1)
    first, second = function(x), function(x)
    torch.manual_seed(1)
    assert torch.equal(first, function(x))
    assert not torch.equal(first, second)


def test_other_models_leave_torch_s_generator_alone(device):
    before = torch.get_rng_state()
    compile_function(torch.relu, device, torch.zeros(4))
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch cannot export a generator")
def test_a_generator_of_torch_s_is_refused(device):
    def function(x):
        return x.multinomial(1, generator=torch.default_generator)

    with pytest.raises(sl.UnsupportedError, match="manual_seed"):
        compile_function(function, device, torch.ones(3))


def test_uniform_excludes_its_upper_bound(device):
    x = torch.zeros(20_000, dtype=torch.bfloat16)
    assert compile_function(lambda x: x.clone().uniform_(1, 2), device, x)(x).max() < 2


@pytest.mark.exhaustive
def test_bad_parameters_raise_unless_their_branch_is_not_taken(device):
    def function(x, draws):
        def drawn(x):
            return torch.normal(0.0, x) + torch.bernoulli(x) + x.multinomial(2)

        return torch.cond(draws, drawn, torch.clone, (x,))

    program = compile_function(function, device, torch.ones(2), torch.tensor(True))
    assert program(-torch.ones(2), torch.tensor(False)).tolist() == [-1, -1]
    with pytest.raises(sl.ArgumentError, match="standard deviation 0 of normal is negative"):
        program(torch.tensor([-1.0, 1.0]), torch.tensor(True))
