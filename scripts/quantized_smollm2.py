"""Measure SmolLM2's device memory when quantized, and how well it agrees with the original."""

import argparse
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import shaderloom as sl
import shaderloom.torch
from shaderloom.torch.quantization import Config, Quantizer, quantize

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = (
    "The river begins as a small stream in the mountains, where the snow melts in the spring. "
    "As it flows down into the valley it is joined by other streams, and by the time it reaches "
    "the first town it is wide enough for boats. People have lived along its banks for thousands "
    "of years. They used the water to grow wheat and vegetables, and later to turn the wheels of "
    "their mills. In the nineteenth century a railway was built beside the river, and the towns "
    "grew quickly. Factories poured their waste into the water, and most of the fish died. "
    "It took many years of work to make the river clean again. Today children swim in it during "
    "the summer, and birds that had not been seen for a hundred years have come back to nest.\n\n"
    "To make a simple loaf of bread, you need only four ingredients: flour, water, salt and "
    "yeast. Mix them in a large bowl, then knead the dough for about ten minutes, until it is "
    "smooth. Cover the bowl with a cloth and leave it in a warm place until the dough has doubled "
    "in size. Shape it, let it rise once more, and bake it in a hot oven for half an hour."
)
QUANTIZERS = {
    "none": None,
    "int8": Quantizer(Config("int8")),
    "int8-dynamic": Quantizer(Config("int8", "dynamic")),
    "int4": Quantizer(Config("int4")),
    "int4-int8-table": Quantizer(Config("int4"))
    .set_module("model.model.embed_tokens", Config("int8"))
    .set_module("model.lm_head", Config("int8")),
}


class Logits(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.model(input_ids=tokens, use_cache=False).logits[0]


def agreement(a: torch.Tensor, b: torch.Tensor) -> str:
    return f"{(a.argmax(-1) == b.argmax(-1)).float().mean():.1%}"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=QUANTIZERS, default=list(QUANTIZERS))
    names = parser.parse_args().only
    tokens = torch.tensor([AutoTokenizer.from_pretrained(MODEL).encode(TEXT)])
    model = Logits(AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16))
    original, exported = model(tokens), torch.export.export(model, (tokens,))
    with sl.Device() as device:
        print(f"{tokens.numel()} tokens on {device.name}")
        print("name | weights, MB | as the original | as the converted model | perplexity")
        for name in names:
            quantizer = QUANTIZERS[name]
            converted = quantize(exported, quantizer) if quantizer else exported
            with shaderloom.torch.compile(converted, device) as program:
                logits, megabytes = program(tokens), program.memory().constant_bytes / 1e6
            loss = torch.nn.functional.cross_entropy(logits[:-1].float(), tokens[0, 1:])
            shares = [agreement(logits, each) for each in (original, converted.module()(tokens))]
            print(name, f"{megabytes:.1f}", *shares, f"{loss.exp():.2f}", sep=" | ", flush=True)


if __name__ == "__main__":
    main()
