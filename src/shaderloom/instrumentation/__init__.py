"""Rewrites SPIR-V so that it checks itself as it runs: bounds, shared-memory races and prints.

It needs no compiler, no validation layer and no feature that the module did not need before.
"""

from shaderloom.instrumentation.addresses import address_table
from shaderloom.instrumentation.findings import RECORD_WORDS, Finding
from shaderloom.instrumentation.instrumented import Instrumented, Options, trace
from shaderloom.instrumentation.module import Line
from shaderloom.instrumentation.printing import LOG_WORDS

__all__ = [
    "LOG_WORDS",
    "RECORD_WORDS",
    "Finding",
    "Instrumented",
    "Line",
    "Options",
    "address_table",
    "trace",
]
