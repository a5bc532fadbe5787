"""`CachedDecoder` gives a model's own logits, or refuses the model by name."""

import pytest
import torch
import transformers

import shaderloom as sl
import shaderloom.torch
from fusion_checks import first_by_default
from shaderloom.torch.generation import CachedDecoder

LENGTH = 32
SIZES = {
    "vocab_size": 96,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
WINDOW = GROUPED | {"sliding_window": 4}
LATENT = {"q_lora_rank": 8, "kv_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 4}
LLAMA4 = GROUPED | {"intermediate_size_mlp": 48, "moe_layers": []}
HYBRID = GROUPED | {"layer_types": ["conv", "full_attention"]}


def tiny(family, settings, auto=transformers.AutoModelForCausalLM):
    return auto.from_config(transformers.AutoConfig.for_model(family, **SIZES | settings)).eval()


@torch.no_grad()
def assert_decodes(decoder, model, tolerance=1e-4):
    """A prompt, several tokens at once, and then one at a time to the end of the cache."""
    tokens = torch.randint(3, 96, (1, LENGTH))
    expected, ends = model(input_ids=tokens).logits[0], [5, 27, *range(28, LENGTH + 1)]
    for start, end in zip([0, *ends], ends, strict=False):
        _, logits = decoder(tokens[:, start:end], torch.arange(start, end))
        assert (logits - expected[end - 1]).norm() <= tolerance * expected[end - 1].norm()


SERVED = {
    "gemma3_text": WINDOW | {"layer_types": ["sliding_attention", "full_attention"]},
    "mistral": WINDOW,
    "deepseek_v3": LATENT | {"num_key_value_heads": 4, "v_head_dim": 12},
    "qwen2": WINDOW | {"use_sliding_window": True, "max_window_layers": 1},
    "phi3": WINDOW,
    "gemma2": WINDOW | {"attn_logit_softcapping": 0.5, "attn_implementation": "eager"},
    "gpt_neox": {},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 32},
    "gpt_bigcode": {},
    "lfm2": GROUPED | {"layer_types": ["full_attention"] * 2},
}


@pytest.mark.parametrize("family", first_by_default(SERVED, 3))
def test_a_served_model_keeps_its_logits(family):
    model = tiny(family, SERVED[family])
    assert_decodes(CachedDecoder(model, LENGTH), model)
    prompts = [[5, 6, 7, 8, 9, 10, 11], [12, 13]]
    tokens = torch.tensor([prompts[0], prompts[1] + [13] * 5])
    positions = torch.tensor([[*range(7)], [0] + [1] * 6])
    _, logits = CachedDecoder(model, LENGTH, batch_size=2)(tokens, positions)
    alone = torch.stack([model(torch.tensor([each])).logits[0, -1] for each in prompts])
    assert (logits - alone).norm() <= 1e-4 * alone.norm()


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", ["gemma3_text", "deepseek_v3"])
def test_windows_and_uneven_heads_on_the_device(device, family):
    model = tiny(family, SERVED[family])
    assert_decodes(shaderloom.torch.compile(CachedDecoder(model, LENGTH).export(), device), model)


OUTSIDE, NO_LAYER, COUNTS = "outside attention", "No layer of it calls", "counts positions"
REFUSED = [
    ("lfm2", HYBRID, OUTSIDE),
    ("lfm2", GROUPED | {"layer_types": ["full_attention", "conv"]}, "before the logits"),
    ("mamba", {}, NO_LAYER),
    ("bert", {}, "neither causal nor a sliding window"),
    ("roberta", {"is_decoder": True}, "not those that it gives for the whole text"),
    # Its queries are scaled by a count of its own, from position 19.
    ("llama4_text", LLAMA4 | {"floor_scale": 20, "no_rope_layers": [1, 0]}, COUNTS),
    (
        "llama",
        {"max_position_embeddings": 20, "rope_scaling": {"rope_type": "dynamic", "factor": 4.0}},
        "Earlier keys change",
    ),
    ("llama4_text", LLAMA4 | {"attention_chunk_size": 20}, "neither causal nor a sliding window"),
    ("bart", {"decoder_layers": 1, "decoder_attention_heads": 4, "decoder_ffn_dim": 48}, COUNTS),
    # In transformers 5.5 it has attention of its own.
    ("recurrent_gemma", {"num_hidden_layers": 3, "lru_width": 32}, f"({OUTSIDE}|{NO_LAYER})"),
    ("rwkv", {}, NO_LAYER),
    ("bloom", {}, NO_LAYER),
    ("doge", GROUPED, "a mask that the model computes itself"),
]


@pytest.mark.parametrize(("family", "settings", "reason"), first_by_default(REFUSED, 7))
def test_any_other_is_refused_by_name(family, settings, reason):
    model = tiny(family, settings)
    with pytest.raises(sl.UnsupportedError, match=f"serve {type(model).__name__}: .*{reason}"):
        CachedDecoder(model, LENGTH)


def test_state_is_found_however_weak_it_is():
    model = tiny("lfm2", HYBRID).bfloat16().requires_grad_(False)
    model.model.layers[0].conv.conv.weight[..., :-1] = 1e-20
    with pytest.raises(sl.UnsupportedError, match=r"before model\.layers\.1\.self_attn"):
        CachedDecoder(model)


def test_what_is_no_causal_language_model_is_refused():
    t5 = tiny("t5", {"d_kv": 8, "d_ff": 48}, transformers.AutoModelForSeq2SeqLM)
    with pytest.raises(sl.UnsupportedError, match=r"T5ForConditionalGeneration: .*encoder-decoder"):
        CachedDecoder(t5)
    with pytest.raises(sl.UnsupportedError, match=r"LlamaModel: .*logits"):
        CachedDecoder(tiny("llama", {}, transformers.AutoModel))
    with pytest.raises(sl.ArgumentError, match="not a Linear"):
        CachedDecoder(torch.nn.Linear(2, 2))


@pytest.mark.filterwarnings("error::FutureWarning")
def test_the_checks_leave_the_model_and_the_seed_as_they_were():
    model, tokens = tiny("llama", GROUPED).bfloat16(), torch.arange(8)[None]
    before, seed = model(tokens).logits, torch.get_rng_state()
    decoder = CachedDecoder(model, LENGTH)
    assert torch.equal(torch.get_rng_state(), seed)
    assert torch.equal(model(tokens).logits, before)
    assert (decoder.keys1.dtype, decoder.keys1.any()) == (torch.bfloat16, False)


@torch.no_grad()
def test_a_cache_may_be_longer_than_the_models_positions():
    model, tokens = tiny("gpt2", {"n_positions": 14}), torch.randint(3, 96, (1, 14))
    _, logits = CachedDecoder(model, 24)(tokens, torch.arange(14))
    torch.testing.assert_close(logits.flatten(), model(input_ids=tokens).logits[0, -1])
