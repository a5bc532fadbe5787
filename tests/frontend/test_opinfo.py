"""Every entry of PyTorch's OpInfo database, through `compile` and through the backend.

A sample must give all of eager's results, or fail as tests/refusals.yaml says. A default run takes
a few entries, `-m exhaustive` a few samples of each, and `--every-sample` everything.
"""

import itertools
import random
from typing import NamedTuple
from unittest import mock

import pytest
import torch
from torch.testing._internal import common_methods_invocations
from torch.testing._internal.common_methods_invocations import op_db

import compiled_peer
from compiled_peer import ROUTES, Call, outcomes
from opinfo_samples import (
    dtypes_of,
    emptied,
    is_elementwise,
    listed_name,
    samples,
    with_special_values,
)
from refusals import FINITE, MODELS, NONEMPTY, UNTRACED, listed_as
from torch_peer import assert_none, name_of, selected, stably

# The jiterator's entries claim dtypes for the CPU, but compile CUDA.
ON_CPU = [x for x in op_db if x.supported_dtypes("cpu") and not x.name.startswith("jiterator")]
INFOS = {listed_name(info): info for info in ON_CPU}
LISTS = {"refused": MODELS, "untraced": UNTRACED}
# Other versions have other samples and decompositions. Their values are compared all the same.
LISTS_APPLY = torch.__version__.startswith("2.13.")
BATCH = 24
TIED = {"argsort": stably, "sort": stably, "kthvalue": selected, "topk": selected}


class Trial(NamedTuple):
    dtype: torch.dtype
    variant: str
    route: str
    count: int | None = None

    def __str__(self):
        return f"{name_of(self.dtype)}-{self.variant}-{self.route}"


def tried_dtypes(info):
    """An entry that has none of ours is tried with one of its own, which must be refused."""
    return dtypes_of(info) or [min(info.supported_dtypes("cpu"), key=str)]


def trials(info):
    may_be_empty = not any(listed_name(info) in row.entries for row in NONEMPTY)
    for number, dtype in enumerate(tried_dtypes(info)):
        variants = ["plain"] + ["special"] * (dtype.is_floating_point or is_elementwise(info))
        variants += ["empty"] * (number == 0 and may_be_empty) + ["dynamic"] * (number == 0)
        yield from (Trial(dtype, *pair) for pair in itertools.product(variants, ROUTES))


def drawn_trial(name):
    """Floats and special values find the most, and the backend takes the longest."""
    choices = list(trials(INFOS[name]))
    weights = [
        (1 + 3 * each.dtype.is_floating_point)
        * (1 + (each.variant == "special"))
        * (1 + 3 * (each.route == "export"))
        for each in choices
    ]
    return random.Random(name).choices(choices, weights)[0]._replace(count=3)


def pytest_generate_tests(metafunc):
    if "trial" not in metafunc.fixturenames:
        return
    if metafunc.config.getoption("every_sample"):
        cases = [(name, each, ()) for name, info in INFOS.items() for each in trials(info)]
    else:
        usual = random.Random(0).sample(sorted(INFOS), 24)
        slow = pytest.mark.exhaustive
        cases = [(name, drawn_trial(name), () if name in usual else slow) for name in INFOS]
    cases = [pytest.param(n, each, marks=marks, id=f"{n}-{each}") for n, each, marks in cases]
    metafunc.parametrize(("name", "trial"), cases)


@pytest.fixture(autouse=True)
def without_reseeding(monkeypatch):
    """Some entries seed torch around each call, which Dynamo cannot trace."""

    def unseeded(op, *args, **kwargs):
        return op(*args, **kwargs)

    monkeypatch.setattr(common_methods_invocations, "wrapper_set_seed", unseeded)


def spared(name, args, kwargs):
    rows = [row for row in FINITE if name in row.entries and (not row.when or kwargs.get(row.when))]
    given = dict(enumerate(args)) | kwargs
    return [given.get(place) for row in rows for place in row.arguments]


def calls_of(name, trial):
    """In a seeded order, and only those that eager takes."""
    info = INFOS[name]
    found = samples(info, trial.dtype)
    if trial.variant == "empty":
        found = [each for sample in found for each in emptied(sample)]
    random.Random(f"{name}-{trial}").shuffle(found)
    if trial.variant == "special":
        found = (with_special_values(x, is_elementwise(info), spared(name, *x)) for x in found)
    calls = (Call(info.op, *each) for each in found)
    valid = (call for call in calls if not isinstance(call.answer(), Exception))
    return list(itertools.islice(valid, trial.count))


def judge_of(name):
    if "empty" in name:
        return compiled_peer.unspecified
    if tied := TIED.get(name):
        return lambda actual, expected, call, _: tied(actual, expected, *call)
    if "nearest" in name:
        return compiled_peer.exact
    return compiled_peer.elementwise if is_elementwise(INFOS[name]) else compiled_peer.composite


def draws(call):
    before = torch.get_rng_state()
    call.answer()
    return not torch.equal(before, torch.get_rng_state())


def is_allowed(name, trial, outcome):
    if outcome.kind not in LISTS:
        return outcome.kind == "agrees"
    # torch cannot trace many operators at dynamic sizes, or at empty ones, which it does run.
    if not LISTS_APPLY or (outcome.kind == "untraced" and trial.variant in ("dynamic", "empty")):
        return True
    return listed_as(
        LISTS[outcome.kind], name, trial.dtype, outcome.text, trial.route, trial.variant
    )


def test_samples_agree(device, name, trial):
    # Eager may take none of the changed samples.
    calls = calls_of(name, trial) or calls_of(name, trial._replace(variant="plain"))
    dynamic, problems = trial.variant == "dynamic", []
    assert calls
    # Random results need only eager's dtypes and shapes. test_random_numbers.py has the rest.
    by_judge = {}
    for call in calls:
        judge = compiled_peer.unspecified if draws(call) else judge_of(name)
        by_judge.setdefault(judge, []).append(call)
    batches = [
        (j, own[n : n + BATCH]) for j, own in by_judge.items() for n in range(0, len(own), BATCH)
    ]
    for judge, batch in batches:
        found = outcomes(batch, trial.route, device, judge, dynamic=dynamic)
        problems += [each for each in found if not is_allowed(name, trial, each)]
    assert_none([f"({each.call}) {each.kind}: {each.text}" for each in problems])


@pytest.mark.exhaustive
@pytest.mark.skipif(not LISTS_APPLY, reason="the lists are those of torch 2.13")
@pytest.mark.parametrize(
    ("kind", "row"),
    [pytest.param(k, row, id=f"{k}-{row.entries[0]}") for k in LISTS for row in LISTS[k]],
)
def test_what_is_listed_happens(device, kind, row):
    def happens(name):
        dtypes = [getattr(torch, each) for each in row.dtypes] or tried_dtypes(INFOS[name])
        calls = calls_of(name, Trial(dtypes[0], row.variant or "plain", ""))
        dynamic = row.variant == "dynamic"
        for route, call in itertools.product([row.route] if row.route else ROUTES, calls):
            (found,) = outcomes([call], route, device, compiled_peer.unspecified, dynamic=dynamic)
            if found.kind == kind and row.says in found.text:
                return True
        return False

    # Lowering decides, so no pipeline need be made.
    with mock.patch("shaderloom.torch.exported.TorchProgram") as program:
        program.return_value.side_effect = lambda *_: itertools.repeat([], 1)
        assert [name for name in row.entries if not happens(name)] == []


def test_the_lists_name_only_entries():
    named = {name for row in MODELS + UNTRACED + FINITE + NONEMPTY for name in row.entries}
    assert len(INFOS) == len(ON_CPU) > 600
    assert named <= INFOS.keys() or not LISTS_APPLY
