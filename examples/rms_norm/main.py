"""Run a torch model whose residual additions and RMSNorms are one Vulkan kernel."""

from pathlib import Path

import torch
from torch import Tensor, nn

import shaderloom as sl
import shaderloom.torch


# Eager torch runs this body. Tracing keeps the call whole, for the kernel to serve.
@torch.library.custom_op("example::add_rms_norm", mutates_args=())
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    total = x + residual
    normalized = nn.functional.rms_norm(total.float(), weight.shape, weight.float(), eps)
    return normalized.to(x.dtype), total


@add_rms_norm.register_fake
def _(x: Tensor, residual: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), torch.empty_like(x)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.rand(width) + 0.5)
        self.mix = nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 256), nn.SiLU(), nn.Linear(256, width))

    def forward(self, x: Tensor) -> Tensor:
        normalized, x = add_rms_norm(self.mix(x), x, self.weight, 1e-6)
        return x + self.mlp(normalized)


def main() -> None:
    kernels = sl.load(Path(__file__).parent)
    shaderloom.torch.lower(add_rms_norm, kernels.add_rms_norm)

    torch.manual_seed(0)
    model = nn.Sequential(Block(200), Block(200)).eval()
    sizes = ({1: torch.export.Dim("tokens", max=64)},)
    exported = torch.export.export(model, (torch.randn(2, 8, 200),), dynamic_shapes=sizes)

    with sl.Device() as device, torch.no_grad():
        program = shaderloom.torch.compile(exported, device)
        options = {"device": device}
        compiled = torch.compile(model, backend="shaderloom", dynamic=True, options=options)
        for name, run in (("torch.export", program), ("torch.compile", compiled)):
            for tokens in (5, 64):
                x = torch.randn(2, tokens, 200)
                torch.testing.assert_close(run(x), model(x), rtol=1e-4, atol=1e-4)
                print(f"{name} matches eager at {tokens} tokens")


if __name__ == "__main__":
    main()
