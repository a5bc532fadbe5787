"""What `force_fp16` leaves in float32. Each case overflows or is lost in float16."""

import math

import pytest
import torch
import transformers
from torch.nn import functional

import shaderloom.torch
from fusion_checks import first_by_default, launches, operators
from shaderloom.core.dtypes import float16
from shaderloom.torch.generation import CachedDecoder
from torch_models import compile_function, compile_text_model

WEIGHT = torch.linspace(-2, 2, 64)
FREQUENCIES = 10000 ** -(torch.arange(32) / 32)


def assert_near_float32(function, device, *args, **options):
    """The error may be that of rounding a few times."""
    args = [x.half().float() if x.is_floating_point() else x for x in args]
    program = compile_function(function, device, *args, force_fp16=True, **options)
    got, expected = program(*args), function(*args)
    assert got.dtype == torch.float16
    assert ((got - expected).norm(dim=-1) <= 1e-3 * expected.norm(dim=-1)).all()
    return program


def extreme_rows():
    """One has an outlier, as a language model's activations do. Others are tiny, or all zero."""
    x = torch.randn(4, 64) * torch.tensor([[50], [1], [1e-4], [0]])
    x[0, 3] = 24000
    return x


def rms_norm(x):
    return WEIGHT * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6))


def layer_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred / torch.sqrt(centred.pow(2).mean(-1, keepdim=True) + 1e-12) * WEIGHT + WEIGHT


def by_var_mean(x):
    variance, mean = torch.var_mean(x, -1, keepdim=True)
    return (x - mean) * torch.rsqrt(variance + 1e-6)


NORMS = {
    "layer norm": layer_norm,
    "normalize": functional.normalize,
    "std": lambda x: x / (x.std(-1, keepdim=True) + 1e-9),
    "var_mean": by_var_mean,
    "batch statistics": lambda x: functional.batch_norm(x.T, None, None, training=True).T,
    "instance norm": lambda x: functional.instance_norm(x[None]),
    "cosine similarity": lambda x: functional.cosine_similarity(x, x + x.flip(1)),
    "einsum": lambda x: x * torch.rsqrt(torch.einsum("ij,ij->i", x, x)[:, None] + 1e-6),
}


@pytest.mark.parametrize("norm", first_by_default(NORMS, 2))
def test_a_norm_that_is_written_out(device, norm):
    assert_near_float32(NORMS[norm], device, extreme_rows())


@pytest.mark.parametrize(
    ("which", "storage"), first_by_default([("device", "buffer"), ("narrow_device", "texture")])
)
def test_an_rms_norm_is_one_dispatch(request, which, storage):
    device = request.getfixturevalue(which)
    assert launches(assert_near_float32(rms_norm, device, extreme_rows(), storage=storage)) == 1


@pytest.mark.parametrize("function", [functional.normalize, torch.sin, lambda x: x / x.sum()])
def test_a_result_equals_its_own_maximum(device, function):
    def peaks(x):
        y = function(x)
        return y == functional.max_pool1d(y, 3, 1, 1), y >= y.amax(-1, keepdim=True)

    x = torch.randperm(24).reshape(2, 12) / 16
    torch.testing.assert_close(compile_function(peaks, device, x, force_fp16=True)(x), peaks(x))


def test_statistics_are_compared_in_float32(device):
    def nearest(x):
        distances = x.pow(2).sum(-1)
        return distances == distances.amin()

    x = torch.tensor([[300.0, 400], [300, 300], [500, 500]])
    assert compile_function(nearest, device, x, force_fp16=True)(x).tolist() == [False, True, False]


def test_running_statistics(device):
    variance = torch.logspace(-9, 7, 64)

    def function(x):
        return functional.batch_norm(x, torch.zeros(64), variance, eps=1e-12)

    assert_near_float32(function, device, torch.randn(4, 64) * variance.sqrt())


def rotary(x, positions):
    angles = (FREQUENCIES[:, None] @ positions[None].float()).T.repeat(1, 2)
    return x * angles.cos() + torch.cat([-x[:, 32:], x[:, :32]], -1) * angles.sin()


def timesteps(x, positions):
    return (positions[:, None] * torch.exp(-math.log(1e4) * torch.arange(64) / 64)).cos()


@pytest.mark.parametrize("function", first_by_default([rotary, timesteps]))
def test_angles_at_late_positions(device, function):
    assert_near_float32(function, device, torch.randn(4, 64), torch.tensor([1, 2049, 5001, 30001]))


MASKED = {
    "filled": lambda x, keep: x.masked_fill(~keep, -1e9).softmax(-1),
    "added": lambda x, keep: (x + (1 - keep.float()) * torch.finfo(x.dtype).min).softmax(-1),
    "attention": lambda x, keep: functional.scaled_dot_product_attention(
        *[x[None] / 4] * 3, (1 - keep[:, :4].float()) * -1e9
    ),
    "mean pooling": lambda x, keep: (x * keep).sum(1) / keep.float().sum(1).clamp(min=1e-9),
    "exponentials": lambda x, keep: (x * 8).exp() / (x * 8).exp().sum(-1, keepdim=True),
}


@pytest.mark.parametrize("case", first_by_default(MASKED))
def test_softmax_and_a_row_that_is_fully_masked(device, case):
    keep = torch.rand(4, 64) < torch.tensor([[0], [0.5], [0.5], [2]])
    assert_near_float32(MASKED[case], device, torch.randn(4, 64), keep)


@pytest.mark.parametrize("attention", first_by_default(["eager", "sdpa"]))
def test_a_llama_with_outliers_runs_as_its_half_does(device, attention):
    sizes = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}
    config = transformers.LlamaConfig(num_hidden_layers=1, attn_implementation=attention, **sizes)
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    model.model.embed_tokens.weight[:, 3] = 24000
    program = compile_text_model(model, device, 8, force_fp16=True)
    ids = torch.arange(16).reshape(2, 8)
    given = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    expected, halved = model(**given).logits, model.half()(**given).logits
    assert (program(**given).logits - expected).norm() <= 1.5 * (halved - expected).norm()
    names = operators(program)
    assert (names.count("projection"), {"mean", "cat", "softmax"} & {*names}) == (2, set())
    assert program.explain().count("normalize_rms_norm") == 3
    width = device.capabilities.physical_dtype(float16).itemsize
    assert program.memory().constant_bytes < 1.1 * width * model.num_parameters()


@pytest.mark.exhaustive
def test_smollm2_is_as_good_as_its_half(device):
    """Its activations reach 24,000. The first run downloads it."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    text = "The capital of France is Paris, and the capital of Italy is"
    ids = torch.tensor([transformers.AutoTokenizer.from_pretrained(name).encode(text)])
    exported = CachedDecoder(model, 16).export()
    program = shaderloom.torch.compile(exported, device, force_fp16=True)
    ends = range(4, ids.shape[1] + 1)
    steps = zip([0, *ends], ends, strict=False)
    got = torch.cat([program(ids[:, a:b], torch.arange(a, b))[1] for a, b in steps])
    with torch.no_grad():
        expected = model(ids).logits[0, 3:]
        halved = model.half()(ids).logits[0, 3:]
    assert (got - expected).norm() <= 1.25 * (halved - expected).norm()
    assert torch.equal(got.argmax(-1), expected.argmax(-1))


def test_counts_and_sizes_are_not_rounded(device):
    def function(ids, x):
        ends = torch.histc(ids.float(), 2, 0, 1).cumsum(0, dtype=torch.int32)
        return ends, x[x > 0]

    ids, x = (torch.arange(4099) > 2050).long(), torch.tensor([1.5, -1.0, 0.25])
    ends, kept = compile_function(function, device, ids, x, force_fp16=True)(ids, x)
    assert (ends.tolist(), kept.tolist()) == ([2051, 4099], [1.5, 0.25])
