"""What `quantize` holds on the host, and what it shows."""

import gc
import io
import sys
import weakref

import torch
from torch.profiler import ProfilerActivity, profile

from shaderloom.torch.quantization import quantize


def exported_layers(size):
    model = torch.nn.Sequential(*[torch.nn.Linear(size, size, bias=False) for _ in range(4)])
    return torch.export.export(model.bfloat16(), (torch.ones(1, size).bfloat16(),))


def test_it_allocates_little_beside_the_codes():
    exported, size = exported_layers(2048), 2048 * 2048
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        quantize(exported)
    events = [x for x in profiler.profiler.kineto_results.events() if x.name() == "[memory]"]
    held = torch.tensor([x.nbytes() for x in sorted(events, key=lambda x: x.start_ns())]).cumsum(0)
    assert 4 * size <= held.max() <= 5 * size


def test_the_result_does_not_hold_the_original_weights():
    exported = exported_layers(32)
    weight = weakref.ref(exported.state_dict["0.weight"].untyped_storage())
    exported = quantize(exported)
    gc.collect()
    assert weight() is None


def test_progress_shows_only_on_a_terminal(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    for is_terminal in (False, True):
        monkeypatch.setattr(sys, "stderr", stderr := io.StringIO())
        stderr.isatty = lambda answer=is_terminal: answer
        quantize(exported_layers(32))
        assert ("Quantizing" in stderr.getvalue()) == is_terminal
