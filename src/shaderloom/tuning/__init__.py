"""Find the fastest right variants of a kernel project on a device, for lookups to use."""

from shaderloom.tuning.tuner import Candidate, Contest, forget, tune

__all__ = ["Candidate", "Contest", "forget", "tune"]
