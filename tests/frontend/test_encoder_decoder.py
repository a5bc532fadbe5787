"""`CachedEncoderDecoder` gives the tokens that transformers does."""

import pytest
import torch
import transformers

import shaderloom as sl
import shaderloom.torch
from shaderloom.generation import CacheFullError, generate
from shaderloom.torch.generation import CachedEncoderDecoder

TOKENS = {"vocab_size": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LAYERS = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "init_std": 0.3} | {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("attention_heads", 4), ("ffn_dim", 48))
}
SETTINGS = {
    "whisper": LAYERS | {"num_mel_bins": 8, "max_source_positions": 10, "max_target_positions": 24},
    "t5": {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}
    | {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12},
    "bart": LAYERS | {"max_position_embeddings": 24},
    "marian": LAYERS,
}
PROMPT = [1, 7, 30, 9, 55]


def tiny(family):
    config = transformers.AutoConfig.for_model(
        family, decoder_start_token_id=1, **TOKENS, **SETTINGS[family]
    )
    kind = "SpeechSeq2Seq" if family == "whisper" else "Seq2SeqLM"
    return getattr(transformers, f"AutoModelFor{kind}").from_config(config).eval()


@pytest.mark.exhaustive
@pytest.mark.parametrize("family", ["whisper", "t5", "bart"])
@torch.no_grad()
def test_the_tokens_and_logits_are_the_models(device, family, tmp_path):
    model = tiny(family)
    exported = CachedEncoderDecoder(model, 20).export(3)
    encoder, compiled = (shaderloom.torch.compile(each, device) for each in exported)
    compiled.save(tmp_path / "decoder.safetensors", kernels=False)
    decoder = sl.Program.load(tmp_path / "decoder.safetensors", device)
    # The second source is shorter, and must not see what the first left.
    for length, encode in ((9, encoder.on_device), (4, encoder)):
        source = torch.randn(1, 8, 20) if family == "whisper" else torch.randint(3, 96, (1, length))
        text = [*PROMPT, *generate(decoder, PROMPT, 15, encoded=encode(source))]
        logits = model(source, decoder_input_ids=torch.tensor([text])).logits[0]
        assert text[5:] == logits[4:-1].argmax(-1).tolist()
        last = torch.from_numpy(decoder([text[-1:]], [19])[1][0])
        torch.testing.assert_close(last, logits[-1], rtol=1e-4, atol=1e-4)
    # A step copies no cache, and reads the source by its length.
    assert decoder.explain().count("attention_by_position") == (2 if family == "t5" else 4)

    with pytest.raises(CacheFullError):
        list(generate(decoder, PROMPT, encoded=encoder.on_device(source)))
    with pytest.raises(sl.ArgumentError, match=r"Pass encoded=encoder\.on_device"):
        generate(decoder, PROMPT)
    with pytest.raises(sl.ArgumentError, match="is neither"):
        generate(encoder, PROMPT)
    with pytest.raises(sl.ArgumentError, match="does not fit"):
        generate(decoder, PROMPT, encoded={k: x[:, :1] for k, x in encoder(source).items()})


def test_what_it_cannot_serve_is_refused():
    with pytest.raises(sl.UnsupportedError, match="serve MarianMTModel: It takes Whisper"):
        CachedEncoderDecoder(tiny("marian"))
    with pytest.raises(sl.UnsupportedError, match="serve WhisperModel: It gives no logits"):
        CachedEncoderDecoder(tiny("whisper").model)
    with pytest.raises(sl.ArgumentError, match="only 24 positions"):
        CachedEncoderDecoder(tiny("whisper"), 25)
