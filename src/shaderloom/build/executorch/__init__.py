"""A front end for ExecuTorch's shader sources. Their templates are Python, and reading runs it."""

from shaderloom.build.executorch.generator import Generated, generate
from shaderloom.build.executorch.options import Options

__all__ = ["Generated", "Options", "generate"]
