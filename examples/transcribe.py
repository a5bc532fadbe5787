"""Transcribe up to 30 seconds of speech with Whisper. Its caches stay on the Vulkan device."""

import argparse
import wave

import numpy as np
from transformers import AutoProcessor, WhisperForConditionalGeneration

import shaderloom as sl
import shaderloom.torch
from shaderloom.generation import generate
from shaderloom.torch.generation import CachedEncoderDecoder

RATE, MAX_SECONDS = 16_000, 30


def read_wav(path: str) -> np.ndarray:
    """One channel at `RATE`, from -1 to 1."""
    with wave.open(path) as file:
        if (
            file.getsampwidth() != 2
            or not 0 < file.getnframes() <= MAX_SECONDS * file.getframerate()
        ):
            raise wave.Error(f"it must have 16-bit samples, for up to {MAX_SECONDS} seconds")
        frames = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        samples = frames.reshape(-1, file.getnchannels()).mean(1) / 32768
        count = round(len(samples) * RATE / file.getframerate())
    if count != len(samples):
        samples = np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)
    return samples.astype(np.float32)


def transcribe(encoder, decoder, features, config, language: str | None = None) -> list[int]:
    """The tokens of the text. `config` is the model's `generation_config`."""
    encoded, prompt = encoder.on_device(features), [config.decoder_start_token_id]
    if config.is_multilingual:
        if language:
            prompt.append(config.lang_to_id[f"<|{language}|>"])
        else:
            # The language is the likeliest of the tokens that name one.
            others = set(range(decoder.outputs[1].shape[1])) - set(config.lang_to_id.values())
            prompt += generate(decoder, prompt, 1, encoded=encoded, suppress=others)
        prompt.append(config.task_to_id["transcribe"])
    prompt.append(config.no_timestamps_token_id)
    tokens = generate(
        decoder,
        prompt,
        config.max_length - len(prompt),
        encoded=encoded,
        stop=config.eos_token_id,
        suppress=config.suppress_tokens,
        suppress_first=config.begin_suppress_tokens,
    )
    return list(tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wav", help="a WAV file of 16-bit samples")
    parser.add_argument("--model", default="openai/whisper-tiny")
    parser.add_argument("--language", help="such as en or fr (default: detect it)")
    parser.add_argument("--ids", action="store_true", help="print the token ids too")
    arguments = parser.parse_args()
    try:
        samples = read_wav(arguments.wav)
    except (OSError, EOFError, wave.Error) as error:
        parser.error(f"cannot read {arguments.wav}: {error}")

    processor = AutoProcessor.from_pretrained(arguments.model)
    model = WhisperForConditionalGeneration.from_pretrained(arguments.model, dtype="float32")
    config, language = model.generation_config, arguments.language
    if language and f"<|{language}|>" not in getattr(config, "lang_to_id", ["<|en|>"]):
        parser.error(f"{arguments.model} has no language '{language}'")
    features = processor(samples, sampling_rate=RATE, return_tensors="np").input_features
    with sl.Device() as device:
        exported = CachedEncoderDecoder(model).export()
        encoder, decoder = (shaderloom.torch.compile(each, device) for each in exported)
        tokens = transcribe(encoder, decoder, features, config, language)
    if arguments.ids:
        print(*tokens)
    print(processor.decode(tokens, skip_special_tokens=True).strip())


if __name__ == "__main__":
    main()
