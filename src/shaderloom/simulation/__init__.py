"""GPUs that are not there: Mesa's real drivers, on a stub in place of the kernel's.

Features, limits and the shader compiler are real. Nothing executes, so results are garbage.
"""

from shaderloom.simulation.command import python_command
from shaderloom.simulation.gpus import GPUS, Gpu, find_gpu

__all__ = ["GPUS", "Gpu", "find_gpu", "python_command"]
