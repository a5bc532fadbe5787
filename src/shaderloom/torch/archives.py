"""Opens the files of `torch.export.save`."""

import re
import zipfile
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from torch.export import ExportedProgram
from torch.export.pt2_archive._package import load_pt2

from shaderloom.core.errors import ArgumentError

# The modules that define the operators of each namespace.
_HOMES = {
    "transformers": "transformers.integrations.moe",
    "shaderloom": "shaderloom.torch.generation",
    "quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    "torchao": "torchao.quantization",
}


def load(path: Path) -> ExportedProgram:
    """It first imports the well-known modules whose classes and operators the file names."""
    try:
        with zipfile.ZipFile(path) as archive:
            graphs = [x for x in archive.namelist() if re.search(r"/models/[^/]+\.json$", x)]
            text = "".join(archive.read(each).decode() for each in graphs)
    except (OSError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise ArgumentError(f"{path} is not a file of torch.export.save ({cause}).") from None
    if not graphs:
        raise ArgumentError(f"{path} holds no exported program. Write it with torch.export.save.")
    modules = set(re.findall(r'"(transformers(?:\.\w+)+)\.[A-Z]\w*\\*"', text))
    modules |= {module for space, module in _HOMES.items() if f"torch.ops.{space}." in text}
    for name in sorted(modules):
        with suppress(ImportError):
            import_module(name)
    try:
        # torch.export.load would log the cause, and raise another error.
        return load_pt2(str(path)).exported_programs["model"]
    except Exception as error:
        while error.__cause__:
            error = error.__cause__  # type: ignore[assignment]
        raise ArgumentError(
            f"torch cannot load {path}. If it uses operators or classes of yours, name their "
            f"module with --import. torch says: {str(error).partition('. ')[0]}."
        ) from None
