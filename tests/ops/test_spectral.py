"""Fourier transforms, against torch in float64."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db

import shaderloom as sl
from fusion_checks import first_by_default
from opinfo_samples import dtypes_of, parts, samples
from shaderloom.testing.standard.contract import FLOAT32_STEP
from torch_peer import assert_none, describe, disagreement, our_answer

exhaustive = pytest.mark.exhaustive
INFOS = {
    info.name.removeprefix("fft."): info
    for info in op_db
    if info.name in ("fft.fft", "fft.rfft", "fft.rfft2", "fft.rfftn", "fft.irfft", "stft")
}


def signal(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def as_pairs(z):
    return torch.view_as_real(z.resolve_conj()) if z.is_complex() else z


def assert_near(actual, truth):
    """Within 8 steps of the largest result."""
    actual, truth = np.asarray(actual), as_pairs(truth).numpy()
    assert (actual.shape, actual.dtype) == (truth.shape, np.float32)
    assert abs(actual - truth).max(initial=0) <= 8 * FLOAT32_STEP * abs(truth).max(initial=0)


def near_float64(actual, expected, function, args, kwargs):
    wide = {name: x.double() if torch.is_tensor(x) else x for name, x in kwargs.items()}
    assert_near(actual, function(args[0].double(), *args[1:], **wide))


def functions_of(name):
    if name == "irfft":
        return sl.ops.irfft, lambda x, *a, **k: torch.fft.irfft(torch.view_as_complex(x), *a, **k)
    return getattr(sl.ops, name), lambda *a, **k: as_pairs(INFOS[name].op(*a, **k))


@pytest.mark.parametrize("name", first_by_default(INFOS))
def test_opinfo_samples_agree(device, storage, name):
    info, problems = INFOS[name], []
    for dtype in [torch.complex64] if name == "irfft" else dtypes_of(info):
        for (x, *rest), kwargs in samples(info, dtype):
            args = as_pairs(x), *rest
            problem = disagreement(*functions_of(name), args, kwargs, device, storage, near_float64)
            problems += [f"{describe(args, kwargs)}: {problem}"] * bool(problem)
    assert_none(problems)


@pytest.mark.parametrize("name", [name for name, x in INFOS.items() if x.error_inputs_func])
def test_opinfo_errors_are_refused(device, name):
    for args, kwargs in (parts(case.sample_input) for case in INFOS[name].error_inputs("cpu")):
        answer = our_answer(getattr(sl.ops, name), args, kwargs, device, "buffer")
        assert isinstance(answer, sl.ArgumentError), describe(args, kwargs)


@pytest.mark.parametrize(
    "n",
    [1, 17, 400] + [pytest.param(n, marks=exhaustive) for n in (2, 3003, 16000, 65537, 480000)],
)
def test_any_length(any_device, n):
    x = signal(2, n)
    spectrum = sl.ops.rfft(any_device.tensor(x))
    assert_near(spectrum.numpy(), torch.fft.rfft(x.double()))
    assert not spectrum.numpy()[:, 0, 1].any()
    assert_near(sl.ops.irfft(spectrum, n).numpy(), x)


def test_views_and_16_bit_floats(device):
    x = signal(6, 40, 3).half()
    ours, theirs = (each[1:, ::2].transpose(0, 2) for each in (device.tensor(x), x.double()))
    assert_near(sl.ops.fft(ours, 25, 1, "ortho").numpy(), torch.fft.fft(theirs, 25, 1, "ortho"))
    repeated = ours[0, :, :1].expand(20, 4)
    assert_near(repeated.rfft2().numpy(), torch.fft.rfft2(theirs[0, :, :1].expand(20, 4)))


def test_an_empty_batch_and_an_empty_signal(device):
    assert sl.ops.rfft(device.empty((0, 34))).numpy().shape == (0, 18, 2)
    assert sl.ops.stft(device.empty((0, 34)), 8, center=False).numpy().shape == (0, 5, 14, 2)
    assert sl.ops.rfft(device.empty((2, 0)), 4).tolist() == [[[0.0, 0.0]] * 3] * 2


@pytest.mark.filterwarnings("ignore:A window was not provided")
@pytest.mark.parametrize(
    "options",
    [{"pad_mode": mode} for mode in ("reflect", "constant", "replicate", "circular")]
    + [
        {"win_length": 15},
        {"win_length": 14, "window": signal(14), "normalized": True, "hop_length": 31},
        {"center": False, "onesided": False, "window": signal(20)},
        {"center": False, "win_length": 10, "window": signal(10), "align_to_window": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_stft(device, options):
    theirs = partial(functions_of("stft")[1], return_complex=True)
    for x in (signal(90), signal(101, 2).T):
        assert not disagreement(
            sl.ops.stft, theirs, (x, 20), options, device, "buffer", near_float64
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.rfft(0), "at least one point"),
        (lambda x: x.rfft(norm="unit"), "'ortho'"),
        (lambda x: x.rfftn((2, 2), (0,)), "equally long"),
        (lambda x: x.rfftn((2, 2, 2)), "out of range"),
        (lambda x: x.irfft(), "last dimension of 2"),
        (lambda x: x.stft(16, center=False), "shorter than n_fft"),
        (lambda x: x.stft(4, 0), "hop_length > 0"),
        (lambda x: x.stft(4, window=x[0]), "must be win_length"),
        (lambda x: x[None].stft(4), r"\[batch, time\]"),
    ],
)
def test_bad_arguments(device, call, message):
    with pytest.raises(sl.ArgumentError, match=message):
        call(device.tensor(signal(3, 8)))


def test_dynamic_lengths_share_plans_and_can_be_saved(device, tmp_path):
    with sl.Graph(device) as graph:
        x = graph.input("x", (graph.symbol("batch", 0, 3), graph.symbol("n", 1, 500)))
        graph.compile((z := x.rfft(), z.irfft(x.shape[1]))).save(tmp_path / "fft", kernels=False)
    program = sl.Program.load(tmp_path / "fft", device)
    for n in range(1, 500, 13):
        spectrum, again = program(x := signal(1 + n % 3, n))
        assert_near(spectrum, torch.fft.rfft(x.double()))
        assert_near(again, x)
    assert program(signal(0, 9))[0].shape == (0, 5, 2)
    assert sum(len(each.plans) for each in program._replays.schedulers.values()) < 100
