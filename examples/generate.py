"""Answer a question with SmolLM2 in bfloat16. The key-value cache stays on the Vulkan device."""

import argparse
import sys
import time

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import shaderloom as sl
import shaderloom.torch
from shaderloom.torch.generation import CachedDecoder, generate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question", nargs="?", default="What is the capital of France?")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=64, help="the most to generate")
    parser.add_argument("--quantize", choices=("int8", "int4"), help="the weights; needs torchao")
    arguments = parser.parse_args()

    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)
    text = arguments.question
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": text}]
        text = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer.encode(text)

    # One program reads the prompt, and then one token at a time.
    exported = CachedDecoder(model, max_length=len(prompt) + arguments.tokens).export()
    if arguments.quantize:
        from shaderloom.torch.quantization import Config, quantize

        exported = quantize(exported, Config(arguments.quantize, scale_dtype=torch.bfloat16))
    with sl.Device() as device:
        program = shaderloom.torch.compile(exported, device=device)
        start, answer = time.perf_counter(), []
        for token in generate(program, prompt, arguments.tokens):
            if token == tokenizer.eos_token_id:
                break
            answer.append(token)
        seconds = time.perf_counter() - start
        print(tokenizer.decode(answer))
        print(f"{len(answer)} tokens in {seconds:.2f} s on {device.name}", file=sys.stderr)
        print(f"{program.memory().constant_bytes / 1e6:.0f} MB of weights", file=sys.stderr)


if __name__ == "__main__":
    main()
