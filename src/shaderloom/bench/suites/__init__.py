"""The suites. Each is a module here with `cases(small) -> Iterator[Case]`, and a line below.

`cases` only declares: it must not touch a device, draw an input or import a peer.
"""

import importlib
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from shaderloom.core.errors import ArgumentError, did_you_mean

if TYPE_CHECKING:
    from shaderloom.bench.case import Case

SUITES = {
    "core": "add, pow, and the host cost of a dispatch and of a lookup",
    "operators": "elementwise operators, normalizations, sums and the transposing copy",
    "elementwise": "the remaining elementwise operators",
    "products": "matrix products, attention and convolution",
    "irregular": "sorts, scatters, grouped matmuls and Fourier transforms",
    "quantized": "one row times int8 and int4 weights, beside our float16 and llama.cpp",
    "models": "MiniLM and SmolLM2 from host input to host output, and a replay's host cost",
    "decoders": "SmolLM2 and a Llama of 1B parameters beside llama.cpp, and with a long cache",
    "encoders": "MobileNetV2, ResNet-50 and Whisper's encoder beside their CUDA graphs",
    "loading": "opening a saved SmolLM2 and a saved Llama of 1B parameters, in a new process",
    "c_runtime": "the C runtime's calls beside Python's, its new sizes, and its start",
    "registry": "loading a library of 10,000 variants, and one lookup",
}
DEFAULT_SUITES = ("core", "operators")


def select(patterns: Sequence[str], small: bool) -> list["Case"]:
    """Return the cases whose names match a glob, or begin with it up to a slash."""
    cases = [
        replace(case, name=f"{suite}/{case.name}")
        for suite in SUITES
        for case in importlib.import_module(f"{__name__}.{suite}").cases(small)
    ]
    patterns = patterns or DEFAULT_SUITES
    for pattern in patterns:
        if not any(matches(case.name, pattern) for case in cases):
            hint = did_you_mean(pattern, [*SUITES, *(case.name for case in cases)])
            raise ArgumentError(
                f"No benchmark matches '{pattern}'.{hint} The suites are {', '.join(SUITES)}."
            )
    return [case for case in cases if any(matches(case.name, each) for each in patterns)]


def matches(name: str, pattern: str) -> bool:
    return fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern.rstrip('/')}/*")
