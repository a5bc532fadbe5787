"""The one table of what drivers call their statistics."""

from collections.abc import Mapping
from typing import NamedTuple

Statistics = Mapping[str, bool | int | float]
"""By the driver's names, as VK_KHR_pipeline_executable_properties gives them."""


class Figures(NamedTuple):
    """None is unknown. Registers, spills and scratch are in each driver's own units."""

    registers: int | None = None
    spills: int | None = None
    scratch_bytes: int | None = None
    """Private memory, which holds what is spilled and the arrays that are indexed at run time."""
    shared_bytes: int | None = None
    instructions: int | None = None

    @property
    def spilled(self) -> bool | None:
        """Scratch memory costs the same whatever it holds, and nothing spills without it."""
        if self.spills is None and self.scratch_bytes is None:
            return None
        return bool(self.spills or self.scratch_bytes)


# For each driver, the names of: registers, spills, scratch, shared memory and instructions.
# Names are matched in any case, and "|" separates those of Mesa 26 from those of Mesa 25.0.
_NAMES = {
    # STP is any store to private memory, so spills and arrays cannot be told apart.
    "Turnip": ("Registers used", "STP Count", "", "", "Instruction Count"),
    "ANV": (
        "Max live registers",
        "Spills|Spill Count",
        "Scratch Memory Size",
        "Workgroup Memory Size",
        "Instructions|Instruction Count",
    ),
    # Spilled SGPRs go to the lanes of a VGPR, and reach memory only if that is spilled in turn.
    "RADV": ("VGPRs", "Spilled VGPRs", "Scratch size", "LDS size", "Instructions"),
    # In Mesa 25.0, these two report neither spills nor scratch.
    "Honeykrisp": ("GPRs|Number of GPRs", "Spills", "Scratch", "", "Instructions"),
    "panvk": ("Registers used", "Spills", "", "", "Instructions"),
    "v3dv": ("", "TMU Spills", "Spill Size", "", "Instruction Count"),
    "PowerVR": ("Temp count", "Spill count", "Scratch size", "", "Inst group count"),
    "NVK": ("Number of GPRs", "", "SLM Size", "", "Instruction count"),
    "NVIDIA": ("Register Count", "", "Local Memory Size", "Shared Memory Size", ""),
}
# No name means two things, so a driver need not be recognized.
_FIELDS = {
    name.casefold(): field
    for row in _NAMES.values()
    for field, names in zip(Figures._fields, row, strict=True)
    for name in filter(None, names.split("|"))
}


def figures_of(statistics: Statistics) -> Figures:
    known = ((_FIELDS.get(name.casefold()), value) for name, value in statistics.items())
    figures = Figures(**{field: int(value) for field, value in known if field})
    if "Local Memory Size" in statistics:
        # NVIDIA's 580 adds 2^36 to it.
        figures = figures._replace(scratch_bytes=int(statistics["Local Memory Size"]) % 2**32)
    # v3dv 25.0 gives the size of the spill buffer for the count as well.
    is_size = figures.spills and figures.spills == statistics.get("Spill Size")
    return figures._replace(spills=None) if is_size else figures
