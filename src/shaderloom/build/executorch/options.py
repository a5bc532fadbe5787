"""What a build is asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Options:
    """The generator's flags. `inputs` are searched for sources, and `cache` is `--tmp-dir-path`."""

    inputs: Sequence[Path]
    out: Path
    cache: Path | None = None
    compiler: str | None = None
    optimization: Literal["-O", "-Os"] | None = None
    debug: bool = False
    replace_u16vecn: bool = False
    auto_use_mediump: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    force: bool = False
    jobs: int | None = None
    validate: bool = False
