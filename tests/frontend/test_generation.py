"""`shaderloom.generation`, beside transformers' own `generate`."""

import json
import subprocess
import sys
from itertools import islice

import numpy as np
import pytest
import torch
import transformers

import shaderloom as sl
import shaderloom.torch
from fusion_checks import first_by_default
from kernel_projects import python_environment
from shaderloom.generation import CacheFullError, Conversation, generate, generate_batch
from shaderloom.generation.sampling import Sampler
from shaderloom.torch import generation as released
from shaderloom.torch.generation import CachedDecoder

LENGTH, CHUNK, PROMPT = 32, 4, [5, 60, 7, 81, 9, 33, 12, 47, 20, 3]
SIZES = {"vocab_size": 96, "hidden_size": 32, "intermediate_size": 48, "num_attention_heads": 4}


def tiny(family="llama", **settings):
    torch.manual_seed(0)
    usual = {"num_hidden_layers": 1, "num_key_value_heads": 2, "head_dim": 8, "eos_token_id": None}
    config = transformers.AutoConfig.for_model(
        family, initializer_range=0.3, **SIZES | usual | settings
    )
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@torch.no_grad()
def greedy(model, prompt, count):
    text = list(prompt)
    for _ in range(count):
        text.append(int(model(torch.tensor([text])).logits[0, -1].argmax()))
    return text[len(prompt) :]


@pytest.fixture(scope="module")
def model():
    return tiny()


@pytest.fixture(scope="module")
def decoder(model, device):
    return shaderloom.torch.compile(CachedDecoder(model, LENGTH).export(CHUNK), device)


@pytest.fixture
def calls(decoder, monkeypatch):
    """The positions that each call reads."""
    seen, call = [], decoder._call
    monkeypatch.setattr(
        decoder, "_call", lambda args, kept: seen.append(args[1].tolist()) or call(args, kept)
    )
    return seen


def test_a_prompt_is_read_in_chunks_and_tokens_come_one_by_one(model, decoder, calls):
    tokens = generate(decoder, PROMPT, 5)
    first = next(tokens)
    assert calls == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert [first, *tokens] == greedy(model, PROMPT, 5)
    assert calls[3:] == [[10], [11], [12], [13]]


@pytest.mark.exhaustive
def test_a_chunk_may_be_one_token(model, device):
    decoder = shaderloom.torch.compile(CachedDecoder(model, LENGTH).export(1), device)
    assert list(generate(decoder, PROMPT, 3)) == greedy(model, PROMPT, 3)


def test_a_stop_token_ends_the_text(model, decoder):
    expected = greedy(model, PROMPT, 6)
    for stop in (expected[4], [expected[4], expected[5]], np.array(expected[4:5])):
        end = min(expected.index(each) for each in np.atleast_1d(stop))
        assert list(generate(decoder, PROMPT, stop=stop)) == expected[:end]


def test_a_full_cache_raises_after_the_last_right_token(model, decoder):
    tokens = generate(decoder, PROMPT * 3)
    assert list(islice(tokens, 3)) == greedy(model, PROMPT * 3, 3)
    with pytest.raises(CacheFullError, match="holds 32 tokens, and the text has 33"):
        next(tokens)
    with pytest.raises(CacheFullError, match="has 40"):
        generate(decoder, PROMPT * 4)


def test_a_seed_decides_the_text(model, decoder):
    def text(**settings):
        return list(generate(decoder, PROMPT, 12, **settings))

    assert text(temperature=2, seed=1) == text(temperature=2, seed=1)
    assert text(temperature=2, seed=1) != text(temperature=2, seed=1 + 2**32)
    assert text(temperature=9) != text(temperature=9)
    assert text(top_k=50, seed=3) == text(top_k=50, temperature=1, seed=3)
    for narrow in ({"top_k": 1}, {"top_p": 1e-9}, {"temperature": 0}, {"temperature": 1e-6}):
        assert text(**{"temperature": 5} | narrow) == greedy(model, PROMPT, 12)


SAMPLINGS = [{"temperature": 2.0, "top_k": 9, "top_p": 0.8}, {"temperature": 0.6}, {"top_p": 0.7}]


@pytest.mark.parametrize("settings", first_by_default(SAMPLINGS, 1), ids=str)
def test_the_distribution_is_that_of_transformers(device, settings):
    logits, draws = torch.randn(1, 24), 500
    warpers = {
        "temperature": transformers.TemperatureLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
    }
    scores = logits
    for name, value in settings.items():
        scores = warpers[name](value)(None, scores)
    expected = scores.softmax(-1)[0].numpy() * draws
    rows, counters = device.tensor(logits.repeat(draws, 1)), [(n, 0) for n in range(draws)]
    counts = np.bincount(
        Sampler(24, seed=0, **settings).choose(rows, False, counters), minlength=24
    )
    assert not counts[expected == 0].any()
    assert (abs(counts - expected) <= 4 * np.sqrt(expected) + 1).all()


def test_the_last_of_a_large_vocabulary_can_be_drawn(device):
    logits = np.random.default_rng(0).standard_normal((1, 1 << 18)).astype(np.float32)
    logits[0, -1] = 30
    sampler = Sampler(None, top_k=100_000, top_p=0.9, seed=0)
    assert sampler.choose(device.tensor(logits), False, [(0, 0)]) == [(1 << 18) - 1]


def test_suppressed_tokens_are_those_of_transformers(model, decoder):
    usual = greedy(model, PROMPT, 6)
    expected = model.generate(
        torch.tensor([PROMPT]),
        max_new_tokens=6,
        suppress_tokens=usual[1:],
        begin_suppress_tokens=usual[:1],
    )
    got = generate(decoder, PROMPT, 6, suppress=usual[1:], suppress_first=usual[:1])
    assert list(got) == expected[0, len(PROMPT) :].tolist()
    with pytest.raises(sl.Error, match="every token is suppressed"):
        next(generate(decoder, PROMPT, suppress=range(96)))


def test_a_conversation_reads_only_what_is_new(model, decoder, calls):
    chat = Conversation(decoder)
    first = list(chat.generate(PROMPT, 3))
    calls.clear()
    second = list(chat.generate([4, 5], 2))
    assert calls == [[12, 13, 14], [15]]
    assert second == greedy(model, [*PROMPT, *first, 4, 5], 2)
    assert chat.tokens == [*PROMPT, *first, 4, 5, *second]

    calls.clear()
    chat.tokens = [*PROMPT[:8], 1]
    (stop,) = greedy(model, [*chat.tokens, 2], 1)
    assert list(chat.generate([2], stop=stop)) == []
    assert (calls, chat.tokens[-3:]) == ([[8, 9]], [1, 2, stop])
    with pytest.raises(CacheFullError):
        chat.generate(PROMPT * 3)
    assert len(chat.tokens) == 11


def test_texts_that_share_a_decoder_do_not_mix(model, decoder):
    pairs = zip(generate(decoder, PROMPT, 3), generate(decoder, PROMPT[::-1], 3), strict=True)
    assert list(zip(*pairs, strict=True)) == [
        tuple(greedy(model, each, 3)) for each in (PROMPT, PROMPT[::-1])
    ]
    chat = Conversation(decoder)
    list(chat.generate(PROMPT, 1))
    for disturb in (decoder.reset, lambda: decoder(torch.tensor([[1] * 4]), torch.arange(4))):
        disturb()
        expected = greedy(model, chat.tokens, 3)
        assert list(chat.generate([], 3)) == expected


@pytest.mark.exhaustive
def test_each_prompt_of_a_batch_gets_what_it_gets_alone(model, decoder, device):
    batched = shaderloom.torch.compile(CachedDecoder(model, 16, batch_size=3).export(CHUNK), device)
    prompts = [PROMPT[:1], PROMPT, PROMPT[3:8], PROMPT[::2]]
    expected = [greedy(model, each, 7) for each in prompts]
    assert generate_batch(batched, prompts, 7) == generate_batch(decoder, prompts, 7) == expected
    assert list(generate(batched, PROMPT, 7)) == expected[1]
    # The longest text stops in time, and the others go on.
    stop = expected[1][2]
    longer = [[*greedy(model, each, 10), stop] for each in prompts]
    assert generate_batch(batched, prompts, 10, stop=stop) == [x[: x.index(stop)] for x in longer]

    sampled = generate_batch(batched, [PROMPT] * 4, 6, temperature=2, seed=7)
    assert sampled == generate_batch(decoder, [PROMPT] * 4, 6, temperature=2, seed=7)
    assert len(set(map(tuple, sampled))) == 4
    with pytest.raises(CacheFullError):
        generate_batch(batched, prompts, 8)
    with pytest.raises(sl.IndexOutOfRangeError):
        batched(torch.ones(3, 1, dtype=torch.int64), torch.tensor([[16], [0], [0]]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"temperature": -1}, "temperature must be"),
        ({"temperature": float("nan")}, "temperature must be"),
        ({"top_k": 0}, "top_k must be"),
        ({"top_k": 2.5}, "top_k must be"),
        ({"top_p": 1.01}, "top_p must be"),
        ({"seed": -1}, "seed must be"),
        ({"count": -1}, "count must be"),
        ({"stop": "</s>"}, "stop must be a list of token ids"),
        ({"stop": [96]}, "outside the vocabulary of 96"),
        ({"topk": 3}, "Did you mean 'top_k'"),
        ({"prompt": []}, "at least one token"),
        ({"prompt": [1.5]}, "list of token ids"),
        ({"prompt": [-1]}, "outside the vocabulary"),
        ({"encoded": {}}, "has no encoder"),
        ({"decoder": print}, "takes the program of a CachedDecoder"),
    ],
    ids=str,
)
def test_a_wrong_argument_raises_at_once(decoder, arguments, message):
    with pytest.raises(sl.ArgumentError, match=message):
        generate(**{"decoder": decoder, "prompt": PROMPT} | arguments)


def test_the_released_generate_takes_modules_and_functions(model, decoder):
    module, expected = CachedDecoder(model, LENGTH), greedy(model, PROMPT[:3], 4)
    for each in (module, decoder, lambda *args: decoder(*args)):
        assert list(released.generate(each, torch.tensor(PROMPT[:3]), 4)) == expected
    sampled = [list(released.generate(x, PROMPT, 4, top_k=9, seed=2)) for x in (module, decoder)]
    assert sampled[0] == sampled[1]


@pytest.mark.exhaustive
def test_a_saved_decoder_needs_no_torch(decoder, tmp_path):
    decoder.save(tmp_path / "decoder.safetensors", kernels=False)
    script = f"""
import sys
sys.modules["torch"] = None
import shaderloom as sl
from shaderloom.generation import generate
with sl.Device() as device:
    decoder = sl.Program.load("decoder.safetensors", device)
    print(list(generate(decoder, {PROMPT}, 6, temperature=1.5, top_p=0.9, seed=4)))
"""
    command, env = [sys.executable, "-c", script], python_environment()
    ran = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert json.loads(ran.stdout) == list(
        generate(decoder, PROMPT, 6, temperature=1.5, top_p=0.9, seed=4)
    )


@pytest.mark.exhaustive
def test_reserved_memory_does_not_follow_the_cache(model, device, tmp_path):
    short, long = (
        shaderloom.torch.compile(CachedDecoder(model, n).export(), device) for n in (512, 4096)
    )
    long.save(tmp_path / "long.safetensors", kernels=False)
    loaded = sl.Program.load(tmp_path / "long.safetensors", device)
    prompt = torch.randint(96, (700,)).tolist()
    assert list(generate(loaded, prompt, 2)) == greedy(model, prompt, 2)
    assert loaded.memory().reserved_bytes <= 1.1 * short.memory().reserved_bytes
    # One call may still take more than a chunk.
    assert loaded([prompt], np.arange(700))[0].tolist() == [greedy(model, prompt, 1)]


@pytest.mark.exhaustive
@pytest.mark.parametrize("batch_size", [1, 2])
@torch.no_grad()
def test_both_soft_caps_of_gemma_2(device, batch_size):
    caps = {"attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0}
    model = tiny("gemma2", num_hidden_layers=2, sliding_window=4, query_pre_attn_scalar=4, **caps)
    exported = CachedDecoder(model, 16, batch_size=batch_size).export()
    program, tokens = (
        shaderloom.torch.compile(exported, device),
        torch.tensor([PROMPT] * batch_size),
    )
    model.set_attn_implementation("eager")
    expected = model(tokens).logits
    for layer in model.model.layers:
        layer.self_attn.attn_logit_softcapping = None
    assert (model(tokens).logits - expected).abs().max() > 0.1
    for start, end in ((0, 9), (9, 10)):
        positions = torch.arange(start, end).expand(batch_size, -1).squeeze(0)
        _, logits = program(tokens[:, start:end], positions)
        torch.testing.assert_close(logits, expected[:, end - 1], rtol=1e-4, atol=1e-4)
    assert program.explain().count("attention_by_position") == 2
