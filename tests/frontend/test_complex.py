"""Fourier transforms in models, and what can be done with their complex results."""

import pytest
import torch
from torch import fft
from torch.export import Dim

import shaderloom as sl
import shaderloom.torch
from compiled_peer import Call, composite, outcomes
from torch_models import Function, assert_matches_eager, compile_function, export_function
from torch_peer import assert_none

aten = torch.ops.aten
FILTERS = torch.rand(80, 201, generator=torch.Generator().manual_seed(0)) / 100


def whisper_log_mel(x):
    window = torch.hann_window(400)
    power = torch.stft(x, 400, 160, window=window, return_complex=True)[..., :-1].abs() ** 2
    logs = (FILTERS @ power).clamp(min=1e-10).log10()
    return (torch.maximum(logs, logs.max() - 8) + 4) / 4


def power_of_channels(x):
    window = torch.hamming_window(12)
    z = torch.stft(x.reshape(-1, x.shape[-1]), 16, 5, 12, window, return_complex=True)
    return (z.reshape(x.shape[:-1] + z.shape[-2:]) / window.square().sum().sqrt()).abs().pow(2)


def rotated(x, turns):
    z = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
    return torch.view_as_real(z * turns[: x.shape[1]].view(1, x.shape[1], -1)).flatten(2)


def filtered_in_place(x):
    z = fft.rfft(x)
    z[..., 5:] = 0
    z[0] *= 2j
    return fft.irfft(z, x.shape[-1])


CALLS = [
    lambda x: whisper_log_mel(x.flatten().repeat(3)),
    power_of_channels,
    lambda x: rotated(x, torch.polar(torch.ones(8, 20), torch.arange(160.0).view(8, 20))),
    filtered_in_place,
    lambda x: (torch.blackman_window(9), torch.bartlett_window(8, False), torch.bartlett_window(1)),
    lambda x: (torch.hamming_window(7, False, 0.6, 0.4), torch.blackman_window(0)),
    lambda x: torch.stft(x[0], 8, window=torch.ones(8), onesided=False, return_complex=False),
    lambda x: aten._fft_r2c(x, [2, 0], 1, False),
    lambda x: aten._fft_c2r(aten._fft_r2c(x, [0, 2], 0, True), [0, 2], 2, 41),
    lambda x: (fft.rfft2(x).real, fft.fft(x, 17).imag, fft.fft(x).conj().imag),
    lambda x: fft.rfft(x).transpose(0, 2)[3:9:2, None, 1].squeeze(1).flip(0).sum(1).abs(),
    lambda x: torch.cat(fft.rfft(x).chunk(2, 1)[::-1], 1)[:, [2, 0]].permute(2, 0, 1),
    lambda x: fft.irfft(fft.rfft(x, 64) * fft.rfft(x[0, 0], 64).conj(), 90),
    lambda x: fft.ifft(1 - torch.add(fft.fft(x), x, alpha=2) * (1 + 2j) + torch.exp(1j * x)),
    lambda x: torch.complex(x, x.cos()).angle(),
    lambda x: torch.complex(x * 1e30, x * 3e30).abs() + torch.complex(x * 1e-30, x * 0).abs(),
]


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:stft with return_complex=False")
@pytest.mark.parametrize("route", ["export", "backend"])
def test_calls_agree(device, route):
    calls = [Call(function, (torch.randn(2, 3, 40),), {}) for function in CALLS]
    found = enumerate(outcomes(calls, route, device, composite))
    assert_none([f"{n} {x.kind}: {x.text}" for n, x in found if x.kind != "agrees"])


@pytest.mark.exhaustive
def test_a_log_mel_front_end_at_any_batch_and_length(device, tmp_path):
    sizes = [{0: Dim("batch", min=1, max=3), 1: Dim.DYNAMIC(min=480, max=48_000)}]
    program = compile_function(whisper_log_mel, device, torch.randn(2, 1600), sizes=sizes)
    program.save(tmp_path / "mel")
    loaded = sl.Program.load(tmp_path / "mel", device)
    for x in (torch.randn(1, 480), torch.randn(3, 16_001)):
        assert_matches_eager(program, whisper_log_mel, x)
        assert torch.equal(torch.from_numpy(loaded(x)), program(x))


@pytest.mark.exhaustive
def test_half_a_minute_of_sound_through_the_backend(device):
    compiled = torch.compile(whisper_log_mel, backend="shaderloom", options={"device": device})
    assert_matches_eager(compiled, whisper_log_mel, torch.randn(480_000))


def test_a_transform_of_dynamic_length(device):
    def function(x):
        return fft.irfft(fft.rfft(x, norm="ortho") * 2, x.shape[0]), fft.fft(x)

    program = compile_function(function, device, torch.randn(9), sizes=[{0: Dim.DYNAMIC(max=300)}])
    for n in (8, 33, 300):
        assert_matches_eager(program, function, torch.randn(n))


def test_complex_inputs_and_buffers(device):
    turns, x = torch.polar(torch.ones(8, 3), torch.randn(8, 3)), torch.randn(2, 5, 6)
    assert_matches_eager(compile_function(rotated, device, x, turns), rotated, x, turns.conj())
    model = Function(lambda x: rotated(x, model.turns))
    model.register_buffer("turns", turns)
    assert_matches_eager(
        shaderloom.torch.compile(torch.export.export(model, (x,)), device), model, x
    )
    with pytest.raises(sl.UnsupportedError, match="writes to a complex input"):
        compile_function(lambda z: z.mul_(2).abs(), device, turns.clone())


def test_other_uses_are_refused_with_advice_or_left_to_torch(device):
    def function(x):
        return fft.rfft(x)[1:].sqrt().abs() + 1

    exported = export_function(function, x := torch.randn(12))
    with pytest.raises(sl.UnsupportedError, match=r"aten\.sqrt.*Compute on \.real and \.imag"):
        shaderloom.torch.compile(exported, device)
    program = shaderloom.torch.compile(exported, device, fallback=True)
    assert_matches_eager(program, function, x)
    assert program.fallbacks == ["aten.abs.default", "aten.sqrt.default"]


@pytest.mark.exhaustive
def test_frequencies(device):
    def function(x):
        return x * torch.fft.fftfreq(5, 0.1), x[:3] * torch.fft.rfftfreq(4)

    x = torch.ones(5)
    torch.testing.assert_close(compile_function(function, device, x)(x), function(x))
