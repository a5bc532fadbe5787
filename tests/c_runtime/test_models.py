"""Programs from torch give the same bits in C as in Python. The first run downloads weights.

SwiftShader takes minutes for the real models, so there they keep only their first layers, unless
WHOLE_MODELS=1.
"""

import os

import numpy as np
import pytest
import torch
import transformers
from torch.export import Dim
from torch.nn import functional as F

import shaderloom as sl
import shaderloom.torch
from c_binding import STATE
from c_peer import normal
from shaderloom.torch.generation import CachedDecoder
from torch_models import compile_function, compile_text_model, export_function, tokens

pytestmark = pytest.mark.exhaustive


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_interpolating_by_a_scale_factor(device, export_pair):
    def resize(x):
        return F.interpolate(x, scale_factor=1.7), x * x.shape[2] ** -0.5

    sizes = [{2: Dim.DYNAMIC(min=2, max=90)}]
    pair = export_pair(compile_function(resize, device, torch.randn(1, 2, 9), sizes=sizes))
    for size in (2, 10, 30, 47, 90):
        assert pair.agree(normal(1, 2, size))[0].shape[2] == int(size * 1.7)


def test_the_guards_of_tracing_are_checked(device, export_pair):
    sizes = [{0: Dim.DYNAMIC(max=20)}, {0: Dim.DYNAMIC(max=20)}]
    x, y = torch.randn(3), torch.randn(8)
    program = compile_function(
        lambda x, y: x + 1 if len(x.shape) and x.shape[0] < y.shape[0] else y,
        device,
        x,
        y,
        sizes=sizes,
    )
    pair = export_pair(program)
    pair.both_refuse("ARGUMENT", r"traced for \w+ < \w+, and got .*= 9", normal(9), normal(4))
    pair.agree(normal(4), normal(9))


def test_a_fallback_to_the_cpu_is_refused_by_name(device, tmp_path):
    program = compile_function(torch.special.bessel_j0, device, torch.randn(3), fallback=True)
    with pytest.raises(sl.UnsupportedError, match=r"cannot be exported.*bessel_j0"):
        program.export(tmp_path / "program")


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_a_quantized_model(device, export_pair, weights):
    quantization = pytest.importorskip("shaderloom.torch.quantization", exc_type=ImportError)
    config = quantization.Config(weights, activations="dynamic" if weights == "int8" else None)
    model = torch.nn.Linear(2048, 2048, bias=False)
    exported = export_function(model, torch.randn(2, 2048), sizes=[{0: Dim("n", max=3)}])
    pair = export_pair(shaderloom.torch.compile(quantization.quantize(exported, config), device))
    assert pair.agree(normal(1, 2048))[0].any()
    # int4 has a float32 scale for each 32 weights.
    packed = model.weight.numel() * (1 if weights == "int8" else 1 / 2 + 4 / 32)
    assert packed < pair.path.stat().st_size < 1.25 * packed


def test_decoding_with_a_cache(device, export_pair):
    config = transformers.LlamaConfig(
        vocab_size=96,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=1,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.5,
    )
    decoder = CachedDecoder(transformers.LlamaForCausalLM(config), max_length=12)
    pair = export_pair(shaderloom.torch.compile(decoder.export(), device))
    assert sorted(pair.c.ports(STATE)) == ["keys0", "values0"]
    for prompt in ([5, 6, 7, 8, 9], [11, 12, 13, 14, 15]):
        token, _ = pair.agree(np.array([prompt]), np.arange(len(prompt)))
        for position in range(len(prompt), 12):
            token, _ = pair.agree(token, np.array([position]))
        pair.states_agree()
        pair.both_refuse("FAULT", "12", token, np.array([12]))


@pytest.fixture
def is_cut(device):
    return "SwiftShader" in device.name and not os.getenv("WHOLE_MODELS")


@pytest.mark.parametrize(
    ("kind", "name", "dtype"),
    [
        ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", torch.float32),
        ("AutoModelForCausalLM", "distilbert/distilgpt2", torch.float32),
        ("AutoModelForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct", torch.bfloat16),
    ],
    ids=["minilm", "distilgpt2", "smollm2"],
)
def test_a_real_text_model(device, export_pair, is_cut, kind, name, dtype):
    config = transformers.AutoConfig.from_pretrained(name)
    if is_cut:
        config.num_hidden_layers = 1
    model = getattr(transformers, kind).from_pretrained(name, config=config, dtype=dtype)
    with compile_text_model(model, device, longest=32, batch=1) as program:
        pair = export_pair(program)
        size = pair.path.stat().st_size
        pair.path.unlink()
        first, *_ = pair.agree(*(each.numpy() for each in tokens(1, 2).values()))
    assert first.astype(np.float32).std() > 0.1
    # A tied embedding is stored once.
    assert size < 1.05 * sum(each.nbytes for each in model.parameters())


def test_resnet50(device, export_pair, is_cut):
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    for stage in model.resnet.encoder.stages if is_cut else ():
        del stage.layers[1:]
    image = torch.randn(1, 3, 32, 32)
    with shaderloom.torch.compile(torch.export.export(model, (image,)), device) as program:
        pair = export_pair(program)
        pair.path.unlink()
        assert pair.agree(image.numpy())[0].std() > 0.1
