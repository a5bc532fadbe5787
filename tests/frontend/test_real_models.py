"""Hugging Face's weights, which the first run downloads."""

import pytest
import torch
import transformers

import shaderloom.torch
from shaderloom.core.dtypes import as_dtype
from torch_models import assert_matches_eager, compile_text_model, tokens

pytestmark = pytest.mark.exhaustive

TEXT = "The quick brown fox jumps over the lazy dog, and then it runs far away into the dark woods."


def sentences(name, batch, length):
    ids = transformers.AutoTokenizer.from_pretrained(name).encode(TEXT)[:length]
    return tokens(batch, length) | {"input_ids": torch.tensor([ids] * batch)}


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_minilm(device, attention):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    model = transformers.AutoModel.from_pretrained(name, attn_implementation=attention)
    program = compile_text_model(model, device, longest=128)
    for length in (3, 8, 19):
        assert_matches_eager(program, model, **sentences(name, 2, length))
    assert_planned_well(program)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("distilbert/distilgpt2", torch.float32),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", torch.bfloat16),
    ],
)
def test_a_language_model(device, name, dtype):
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    program = compile_text_model(model, device, longest=32, batch=1)
    for length in (2, 4, 13):
        assert_matches_eager(program, model, **sentences(name, 1, length))
    assert_planned_well(program)
    # The embedding is tied to the last layer, and stored once.
    weights = sum(each.nbytes for each in model.parameters())
    widened = device.capabilities.physical_dtype(as_dtype(dtype)).itemsize // dtype.itemsize
    assert program.memory().constant_bytes <= 1.05 * widened * weights


def test_resnet50(device):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    image = torch.randn(1, 3, 64, 64)
    program = shaderloom.torch.compile(torch.export.export(model, (image,)), device)
    assert_matches_eager(program, model, image)
    assert_planned_well(program)


def assert_planned_well(program):
    memory = program.memory()
    assert memory.peak_bytes <= 1.2 * memory.live_bytes
