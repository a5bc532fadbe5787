"""The cooperative matrices of a device, as the arguments of lib/matrices.glsl."""

from shaderloom.core.capabilities import Capabilities, CooperativeMatrix
from shaderloom.core.dtypes import DType

# Every tile of the standard kernels is whole matrices of these sizes.
_SIZES = (8, 16)


def matrix_for(device: Capabilities, dtype: DType) -> CooperativeMatrix | None:
    """The largest product of `dtype` matrices that sums in float32."""
    suitable = [
        each
        for each in device.cooperative_matrices
        if (each.a, each.b, each.c, each.result) == (dtype, dtype, "float32", "float32")
        and all(size in _SIZES for size in each[:3])
        and device.subgroup_sizes[0] % each.m == 0
    ]
    return max(suitable, key=lambda each: each.m * each.n * each.k, default=None)


def matrix_arguments(
    device: Capabilities, matrix: CooperativeMatrix, subgroups: int
) -> dict[str, int]:
    return {
        "matrix_m": matrix.m,
        "matrix_n": matrix.n,
        "matrix_k": matrix.k,
        "unrolls": device.kind != "cpu",
        "group_size": subgroups * device.subgroup_sizes[0],
    }


def holds_subgroups(device: Capabilities, subgroups: int) -> bool:
    limits = device.limits
    most = min(limits["maxComputeWorkGroupInvocations"], limits["maxComputeWorkGroupSize"][0])
    return bool(subgroups * device.subgroup_sizes[0] <= most)
