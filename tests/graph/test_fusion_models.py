"""What a layer of each real architecture dispatches."""

import pytest
import torch
import transformers

import shaderloom.torch
from fusion_checks import dispatches, first_by_default
from shaderloom.torch.generation import CachedDecoder
from torch_models import compile_text_model

TEXT = {"vocab_size": 96, "hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 2}
LLAMA = {**TEXT, "intermediate_size": 48, "num_key_value_heads": 2}
ATTENTION = {"eager": "decomposed_attention", "sdpa": "scaled_dot_product_attention"}


def built(kind, dtype=torch.float32, **settings):
    torch.manual_seed(0)
    return kind(kind.config_class(**settings)).to(dtype).eval()


def layer_from(program, attention):
    """The dispatches from the first layer's attention up to the second's."""
    names = dispatches(program)
    first = names.index(attention)
    return " ".join(names[first + 1 : names.index(attention, first + 1)])


@pytest.mark.parametrize("attention", first_by_default(ATTENTION))
def test_a_bert_layer_is_seven_dispatches(device, attention):
    settings = {**TEXT, "intermediate_size": 64, "attn_implementation": attention}
    model = built(transformers.BertModel, torch.float16, **settings)
    layer = layer_from(compile_text_model(model, device, 16), ATTENTION[attention])
    assert layer == "linear layer_norm linear linear layer_norm linear"


@pytest.mark.exhaustive
def test_a_gpt2_layer_is_eight_dispatches(device):
    model = built(transformers.GPT2Model, **TEXT, attn_implementation="eager")
    layer = layer_from(compile_text_model(model, device, 16), ATTENTION["eager"])
    assert layer == "linear layer_norm linear chain linear layer_norm linear"


LLAMA_LAYER = "linear rms_norm_then_mul linear chain linear rms_norm_then_mul linear rotary rotary"


@pytest.mark.exhaustive
@pytest.mark.parametrize("attention", ATTENTION)
def test_a_llama_layer_is_ten_dispatches(device, attention):
    model = built(transformers.LlamaModel, torch.bfloat16, **LLAMA, attn_implementation=attention)
    assert layer_from(compile_text_model(model, device, 16), ATTENTION[attention]) == LLAMA_LAYER


def test_a_cache_adds_two_dispatches_to_a_llama_layer(device):
    model = built(transformers.LlamaForCausalLM, torch.bfloat16, **LLAMA)
    program = shaderloom.torch.compile(CachedDecoder(model, 16).export(), device=device)
    assert layer_from(program, ATTENTION["sdpa"]) == f"{LLAMA_LAYER} index_copy index_copy"


@pytest.mark.exhaustive
def test_a_resnet_block_is_its_convolutions_and_one_relu(device):
    model = built(transformers.ResNetModel, embedding_size=8, hidden_sizes=[16], depths=[2])
    exported = torch.export.export(model, (torch.zeros(1, 3, 16, 16),))
    names = dispatches(shaderloom.torch.compile(exported, device=device))
    assert names[2:-1] == [*["conv2d"] * 4, "relu", *["conv2d"] * 3, "relu"]
