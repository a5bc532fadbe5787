"""Exports the modules that hold caches."""

from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from shaderloom.core.progress import progress_bar
from shaderloom.generation.decoder import CHUNK
from shaderloom.torch.decoder_checks import refusing, require_size


def export_module(module: Any, example: tuple[Any, ...], sizes: Any, owner: str) -> ExportedProgram:
    """A failure names `module.model` and the class `owner`."""
    with progress_bar("Exporting"), torch.no_grad(), refusing(module.model, "torch.export", owner):
        return torch.export.export(module, example, dynamic_shapes=sizes)


def export_decoder(
    module: Any, max_length: int, max_tokens: int | None, batch_size: int, owner: str
) -> ExportedProgram:
    require_size("max_tokens", most := max_tokens or max_length, 1)
    count = Dim("tokens", min=1, max=int(most)) if most > 1 else None
    positions = torch.arange(min(most, 2))
    tokens = torch.zeros(batch_size, len(positions), dtype=torch.int64)
    positions = positions if batch_size == 1 else tokens + positions
    sizes = {1: count}, {positions.ndim - 1: count}
    exported = export_module(module, (tokens, positions), sizes, owner)
    if not max_tokens:
        # torch keeps this entry when it saves a program, or decomposes it.
        exported.graph_module.meta.setdefault("custom", {})["shaderloom_reserved_size"] = CHUNK
    return exported
