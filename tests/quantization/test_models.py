"""Converted models give on the device what they give in torch, and hold only codes there."""

import numpy as np
import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from transformers.pytorch_utils import Conv1D

import shaderloom as sl
import shaderloom.torch
from shaderloom.torch.generation import CachedDecoder, generate
from shaderloom.torch.quantization import Config, Quantizer, quantize

CONFIGS = {
    "int8": Config(),
    "int4": Config("int4", scale_dtype=torch.bfloat16),
    "dynamic": Config(activations="dynamic", scale_dtype=torch.bfloat16),
    "static": Config(activations="static"),
    "int8_groups": Config(group_size=16, scale_dtype=torch.float16),
    "int4_dynamic": Config("int4", "dynamic", group_size=128, scale_dtype=torch.float32),
    "int4_static": Config("int4", "static"),
    "arithmetic": Config(activations="static", arithmetic=True),
}
STEPS = {torch.float32: 2e-6, torch.float16: 2**-10, torch.bfloat16: 2**-7}
WORDS, WIDTH = 160, 128


class Layers(nn.Module):
    """An embedding that is tied to a linear, GPT-2's addmm, and a linear with a bias.

    Each reads exact values, so that no activation can round to another code than in torch.
    """

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS, bias=False)
        self.head.weight = self.embedding.weight
        self.addmm, self.linear = Conv1D(136, WIDTH), nn.Linear(WIDTH, 132)
        nn.init.normal_(self.addmm.bias)

    def forward(self, tokens):
        x = self.embedding(tokens)
        return x, self.head(x), self.addmm(x), self.linear(x * 0.5).relu()


def words(count):
    return torch.randint(WORDS, (2, count))


def converted(config, dtype=torch.float32):
    sizes = ({1: Dim("count", min=1, max=40)},)
    exported = torch.export.export(Layers().to(dtype), (words(3),), dynamic_shapes=sizes)
    return quantize(exported, config, calibration=[words(40)])


def assert_agree(program, exported, tokens, step=None):
    for ours, theirs in zip(program(tokens), exported.module()(tokens), strict=True):
        most = (step or STEPS[theirs.dtype]) * float(theirs.abs().max())
        torch.testing.assert_close(ours, theirs, rtol=0, atol=most)


def assert_holds_only_codes(program, config):
    count = (WORDS + 136 + 132) * WIDTH
    bits = 4 if config.weights == "int4" else 8
    # The smallest matrix in 16 bits would add over half a byte for each weight.
    assert count * bits / 8 <= program.memory().constant_bytes < count * (bits / 8 + 0.35)
    assert program.memory().peak_bytes < 132 * WIDTH


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("name", "dtype", "counts"),
    [
        ("dynamic", torch.float16, [1]),
        slow("dynamic", torch.bfloat16, [9, 1]),
        slow("static", torch.float32, [1]),
        slow("int8", torch.float16, [9, 1]),
        slow("int4", torch.float32, [9, 1]),
        slow("int8_groups", torch.bfloat16, [1]),
        slow("int4_dynamic", torch.float32, [1]),
        slow("int4_static", torch.float16, [1]),
        slow("arithmetic", torch.float32, [1]),
    ],
    ids=str,
)
def test_each_configuration(device, narrow_device, name, dtype, counts):
    config = CONFIGS[name]
    exported = converted(config, dtype)
    for each, lengths in ((device, counts), (narrow_device, [1])):
        with shaderloom.torch.compile(exported, each) as program:
            for count in lengths:
                assert_agree(program, exported, words(count))
            assert_holds_only_codes(program, config)
            integers = config.activations and config.weights == "int8"
            nodes = str(program.explain())
            assert "quantized_gather" in nodes
            assert ("int8_dot" in nodes or "int8_unpacked" in nodes) == bool(integers)


@pytest.fixture(scope="module")
def int4():
    torch.manual_seed(0)
    return converted(CONFIGS["int4"], torch.bfloat16)


@pytest.mark.parametrize(
    "options",
    [{"fuse": False}, slow({"storage": "texture"}), slow({"rounding": "boundary"})],
    ids=str,
)
def test_no_option_writes_the_weights_out(device, int4, options):
    program = shaderloom.torch.compile(int4, device, **options)
    assert_agree(program, int4, words(1))
    assert_holds_only_codes(program, CONFIGS["int4"])


def test_a_saved_program_holds_packed_codes(device, narrow_device, int4, tmp_path):
    program, path, tokens = shaderloom.torch.compile(int4, device), tmp_path / "int4", words(1)
    program.save(path, kernels=False)
    assert path.stat().st_size < 1.3 * program.memory().constant_bytes
    for each in (device, narrow_device):
        loaded = sl.Program.load(path, device=each)
        for got, expected in zip(loaded(tokens.numpy()), program(tokens), strict=True):
            np.testing.assert_array_equal(got.astype(np.float32), expected.float())


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_decomposed_program_is_fused_too(device, int4):
    kept = torch.export.default_decompositions()
    del kept[torch.ops.torchao.dequantize_affine.default]
    program = shaderloom.torch.compile(int4.run_decompositions(kept), device)
    assert_agree(program, int4, words(1))
    assert_holds_only_codes(program, CONFIGS["int4"])


def test_the_flow_by_hand_with_odd_sizes(device):
    model, x = nn.Sequential(nn.Linear(7, 5), nn.Linear(5, 3)), torch.randn(7)
    quantizer = Quantizer(Config("int4")).set_module("1", Config(activations="static"))
    prepared = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
    assert torch.equal(prepared(x), model(x))
    quantized = convert_pt2e(prepared)
    program = shaderloom.torch.compile(torch.export.export(quantized, (x,)), device)
    torch.testing.assert_close(program(x), quantized(x))


@pytest.mark.exhaustive
@pytest.mark.parametrize(("kind", "name"), [("GPT2", "static"), ("Llama", "int4")])
def test_a_decoder_with_its_cache(device, kind, name):
    sizes = {"hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    settings = getattr(transformers, f"{kind}Config")(vocab_size=96, intermediate_size=96, **sizes)
    decoder = CachedDecoder(transformers.AutoModelForCausalLM.from_config(settings), 16)
    prompt = (torch.randint(96, (1, 9)), torch.arange(9))
    exported = quantize(decoder.export(), CONFIGS[name], calibration=[prompt])
    assert not decoder.keys0.any()
    program, module = shaderloom.torch.compile(exported, device), exported.module()
    ours, theirs = program(*prompt)[1], module(*prompt)[1]
    # An activation that is near a tie may get the next code.
    assert (ours - theirs).norm() < (1e-5 if name == "int4" else 1e-2) * theirs.norm()
    assert list(generate(program, [1, 2, 3], 4)) == list(generate(module, [1, 2, 3], 4))


class Tied(nn.Embedding):
    def forward(self, tokens):
        return (super().forward(tokens) @ self.weight.T,)


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_weight_that_is_read_transposed_is_held_once_as_codes(device, decomposed):
    exported = torch.export.export(Tied(WORDS, WIDTH), (words(1),))
    int8 = quantize(exported.run_decompositions() if decomposed else exported)
    program = shaderloom.torch.compile(int8, device)
    assert_agree(program, int8, words(1))
    assert program.memory().constant_bytes == WORDS * (WIDTH + 4)
