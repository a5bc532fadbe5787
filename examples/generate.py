"""Chat with SmolLM2 on a Vulkan device. The first start saves it, and later ones need no torch."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from jinja2.sandbox import ImmutableSandboxedEnvironment
from platformdirs import user_cache_path
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import shaderloom as sl
from shaderloom.generation import CacheFullError, Conversation

CACHE = Path(os.environ.get("SHADERLOOM_CACHE") or user_cache_path("shaderloom"))
NO_TEMPLATE = "{% for message in messages %}{{ message.content }}{% endfor %}"


def save(arguments: argparse.Namespace, folder: Path, device: sl.Device) -> None:
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    import shaderloom.torch
    from shaderloom.torch.generation import CachedDecoder

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))
    chat = {
        "template": tokenizer.chat_template or NO_TEMPLATE,
        "special_tokens": tokenizer.special_tokens_map,
        "stop": model.generation_config.eos_token_id or tokenizer.eos_token_id,
    }
    (folder / "chat.json").write_text(json.dumps(chat))

    exported = CachedDecoder(model, max_length=arguments.length).export()
    if arguments.quantize:
        from shaderloom.torch.quantization import Config, quantize

        exported = quantize(exported, Config(arguments.quantize, scale_dtype=torch.bfloat16))
    del model
    with shaderloom.torch.compile(exported, device=device) as program:
        program.save(folder / "decoder.safetensors")


def questions() -> Iterator[str]:
    """The lines of stdin. If that is no terminal and has none, one to try the model with."""
    unasked = not sys.stdin.isatty()
    with suppress(EOFError, OSError):
        while True:
            if line := input("> " if sys.stdin.isatty() else "").strip():
                unasked = False
                yield line
    if unasked:
        yield "What is the capital of France?"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", help="answer it and exit (default: read lines)")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--quantize", choices=("int8", "int4"), help="the weights; needs torchao")
    parser.add_argument("--length", type=int, default=2048, help="of the whole conversation")
    parser.add_argument("--folder", type=Path, default=CACHE / "chat", help="for saved models")
    parser.add_argument("--tokens", type=int, default=256, help="the most in one answer")
    sampling = {"temperature": float, "top_k": int, "top_p": float, "seed": int}
    for name, kind in sampling.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=kind)
    arguments = parser.parse_args()
    settings = {name: getattr(arguments, name) for name in sampling}
    name = f"{arguments.model}-{arguments.quantize or 'bfloat16'}-{arguments.length}"
    folder = arguments.folder / re.sub(r"[^\w.-]", "_", name)

    with sl.Device() as device:
        if not (folder / "decoder.safetensors").exists():
            save(arguments, folder, device)
        decoder = sl.Program.load(folder / "decoder.safetensors", device)
        megabytes, conversation = decoder.memory().constant_bytes / 1e6, Conversation(decoder)
        print(f"{megabytes:.0f} MB of weights from {folder}, on {device.name}", file=sys.stderr)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        chat, messages = json.loads((folder / "chat.json").read_text()), []
        jinja = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        template = jinja.from_string(chat["template"], chat["special_tokens"])

        for question in [arguments.question] if arguments.question else questions():
            messages.append({"role": "user", "content": question})
            text = template.render(messages=messages, add_generation_prompt=True)
            # The cache holds the earlier turns, so only the new one is read.
            conversation.tokens = tokenizer.encode(text, add_special_tokens=False).ids
            answer, pieces = "", DecodeStream(skip_special_tokens=True)
            try:
                for token in conversation.generate(
                    [], arguments.tokens, stop=chat["stop"], **settings
                ):
                    answer += (piece := pieces.step(tokenizer, token) or "")
                    print(piece, end="", flush=True)
                messages.append({"role": "assistant", "content": answer})
            except CacheFullError:
                print("\nThe conversation has reached --length, and starts anew.", file=sys.stderr)
                messages.clear()
            print()


if __name__ == "__main__":
    main()
