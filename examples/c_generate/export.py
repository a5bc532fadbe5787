"""Export SmolLM2 and its vocabulary for main.c, and print the token ids of a question."""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import shaderloom as sl
import shaderloom.torch
from shaderloom.torch.generation import CachedDecoder

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHUNK = 128


def vocabulary(tokenizer) -> bytes:
    """Each token's length in a byte, and then its bytes. Those that end a text have none."""
    # The tokenizer spells the bytes that are not printable as the characters from U+0100 on.
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(b): b for b in printable} | {chr(256 + n): b for n, b in enumerate(others)}
    special, content = set(tokenizer.all_special_tokens), bytearray()
    for token in tokenizer.convert_ids_to_tokens(range(len(tokenizer))):
        spelled = [] if token in special else [byte_of[character] for character in token]
        content += bytes([len(spelled), *spelled])
    return bytes(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for model.slp and vocabulary.bin")
    parser.add_argument("question", nargs="?", default="What is the capital of France?")
    parser.add_argument("--length", type=int, default=256, help="of the prompt and the answer")
    parser.add_argument("--quantize", choices=("int8", "int4"), help="the weights; needs torchao")
    parser.add_argument("--target", action="append", help="a device profile (default: this device)")
    arguments = parser.parse_args()

    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16)
    exported = CachedDecoder(model, max_length=arguments.length).export(max_tokens=CHUNK)
    if arguments.quantize:
        from shaderloom.torch.quantization import Config, quantize

        exported = quantize(exported, Config(arguments.quantize, scale_dtype=torch.bfloat16))
    arguments.folder.mkdir(parents=True, exist_ok=True)
    with sl.Device() as device:
        program = shaderloom.torch.compile(exported, device=device)
        program.export(arguments.folder / "model.slp", target=arguments.target)

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    (arguments.folder / "vocabulary.bin").write_bytes(vocabulary(tokenizer))
    chat = [{"role": "user", "content": arguments.question}]
    text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    print(*tokenizer.encode(text))


if __name__ == "__main__":
    main()
