"""Tiny models with random weights, each wholly on the device."""

import pytest
import torch
import transformers
from torch.export import Dim

import shaderloom.torch
from shaderloom.generation import generate_batch
from shaderloom.torch.generation import CachedDecoder, generate
from torch_models import assert_matches_eager, compile_text_model, tokens

SIZES = {"vocab_size": 96, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
ENCODER = SIZES | {"intermediate_size": 48}
DECODER = ENCODER | {"num_key_value_heads": 2, "tie_word_embeddings": True}
IMAGES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4, "image_size": 32}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
CONFIGS = {
    "BertModel": ENCODER,
    "RobertaModel": ENCODER,
    "MPNetModel": ENCODER,
    "DistilBertForSequenceClassification": SIZES | {"hidden_dim": 48},
    "GPT2LMHeadModel": SIZES | {"bos_token_id": 0, "eos_token_id": 0},
    "LlamaForCausalLM": DECODER,
    "Qwen3ForCausalLM": DECODER | {"head_dim": 8},
    "MixtralForCausalLM": DECODER | {"num_local_experts": 4},
    "Qwen3MoeForCausalLM": DECODER | EXPERTS | {"head_dim": 8},
    "T5EncoderModel": {"vocab_size": 96, "d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 1},
    "ResNetForImageClassification": {
        "embedding_size": 8,
        "hidden_sizes": [16, 32],
        "depths": [1, 1],
    },
    "MobileNetV2Model": {"depth_multiplier": 0.25, "initializer_range": 0.3},
    "ConvNextModel": {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2},
    "SwinModel": {"embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4},
    "RTDetrForObjectDetection": {
        "backbone_config": transformers.RTDetrResNetConfig(
            embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[2, 3, 4]
        ),
        "encoder_in_channels": [8] * 3,
        "decoder_in_channels": [32] * 3,
        **dict.fromkeys(
            ("d_model", "encoder_hidden_dim", "encoder_ffn_dim", "decoder_ffn_dim"), 32
        ),
        "decoder_layers": 1,
        "num_queries": 10,
        "initializer_range": 0.2,
    },
    "ViTModel": IMAGES | {"intermediate_size": 48, "patch_size": 8},
}


def tiny(kind, **settings):
    model_class = getattr(transformers, kind)
    return model_class(model_class.config_class(**CONFIGS[kind], **settings)).eval()


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.exhaustive)


@pytest.mark.parametrize(
    ("kind", "attention", "dtype"),
    [
        ("BertModel", "sdpa", "float32"),
        ("GPT2LMHeadModel", "sdpa", "float32"),
        ("LlamaForCausalLM", "sdpa", "bfloat16"),
        slow("BertModel", "eager", "float32"),
        slow("RobertaModel", "sdpa", "float16"),
        slow("MPNetModel", "eager", "float32"),
        slow("DistilBertForSequenceClassification", "sdpa", "float32"),
        slow("GPT2LMHeadModel", "eager", "float32"),
        slow("Qwen3ForCausalLM", "eager", "float32"),
        slow("MixtralForCausalLM", "sdpa", "float32"),
        slow("Qwen3MoeForCausalLM", "sdpa", "bfloat16"),
        slow("T5EncoderModel", "eager", "float32"),
    ],
)
def test_a_text_model_at_several_lengths(device, kind, attention, dtype):
    model = tiny(kind, attn_implementation=attention).to(getattr(torch, dtype))
    program = compile_text_model(model, device, longest=24)
    for length in (1, 7, 24):
        assert_matches_eager(program, model, **tokens(2, length))


@pytest.mark.parametrize(
    "kind",
    ["ResNetForImageClassification", *map(slow, ["MobileNetV2Model", "ConvNextModel", "ViTModel"])],
)
def test_an_image_model(device, kind):
    model, images = tiny(kind), torch.randn(3, 3, 32, 32)
    exported = torch.export.export(model, (images,), dynamic_shapes=({0: Dim("batch", max=4)},))
    assert_matches_eager(shaderloom.torch.compile(exported, device), model, images[:2])


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["SwinModel", "RTDetrForObjectDetection"])
def test_an_image_model_of_one_size(device, kind):
    model, image = tiny(kind), torch.randn(1, 3, 64, 64)
    program = shaderloom.torch.compile(torch.export.export(model, (image,)), device)
    assert_matches_eager(program, model, image)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_an_lstm(device):
    model, x = torch.nn.LSTM(4, 8), torch.randn(3, 2, 4)
    program = shaderloom.torch.compile(torch.export.export(model, (x,)), device)
    assert_matches_eager(program, model, x)


@pytest.mark.parametrize(
    "kind", ["LlamaForCausalLM", *map(slow, ["GPT2LMHeadModel", "MixtralForCausalLM"])]
)
def test_decoding_with_the_cache_on_the_device(device, kind):
    model = tiny(kind, initializer_range=0.5)
    program = shaderloom.torch.compile(CachedDecoder(model, max_length=16).export(), device)
    assert sorted(program.states) == ["keys0", "values0"]
    # The second text must not see what the first left in the cache.
    for prompt in ([5, 6, 7, 8, 9], [11, 12]):
        text = list(prompt)
        for token in generate(program, prompt, 6):
            assert token == model(torch.tensor([text])).logits[0, -1].argmax()
            text.append(token)
    with pytest.raises(shaderloom.IndexOutOfRangeError):
        list(generate(program, [1] * 15, 3))


@pytest.mark.exhaustive
def test_a_loaded_export_takes_one_token(device, tmp_path):
    exported = CachedDecoder(tiny("Qwen3MoeForCausalLM"), 16, batch_size=2).export()
    torch.export.save(exported, tmp_path / "decoder.pt2")
    both = exported, torch.export.load(tmp_path / "decoder.pt2")
    first, second = (
        generate_batch(shaderloom.torch.compile(each, device), [[3, 4], [6]], 3) for each in both
    )
    assert first == second
