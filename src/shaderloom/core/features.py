"""The features that compute kernels can use: where Vulkan keeps them, and what each needs."""

from collections.abc import Iterable
from typing import NamedTuple

Version = tuple[int, int]

# In the order of SPIR-V's GroupNonUniform capabilities.
SUBGROUP_BITS = tuple(
    f"VK_SUBGROUP_FEATURE_{name}_BIT"
    for name in (
        "BASIC",
        "VOTE",
        "ARITHMETIC",
        "BALLOT",
        "SHUFFLE",
        "SHUFFLE_RELATIVE",
        "CLUSTERED",
        "QUAD",
    )
)
USES_SUBGROUPS = frozenset((*SUBGROUP_BITS, "cooperativeMatrix"))
# By VkComponentTypeKHR.
COMPONENT_TYPES = {
    **{index: f"float{16 << index}" for index in range(3)},
    **{3 + index: f"int{8 << index}" for index in range(4)},
    **{7 + index: f"uint{8 << index}" for index in range(4)},
    1000141000: "bfloat16",
}
PLAIN_EXTENSIONS = (
    "VK_EXT_shader_subgroup_ballot",
    "VK_EXT_shader_subgroup_vote",
    "VK_KHR_shader_non_semantic_info",
)
"""Shaders can use these with no feature."""


class _Group(NamedTuple):
    struct: str | int
    """The name after `VkPhysicalDevice`; or its `sType`, if the `vulkan` package predates it."""
    extension: str | None
    core: Version | None
    """From this version on, `VkPhysicalDeviceVulkan1xFeatures` has the members instead."""
    members: str


NO_EXTENSION = ""
GROUPS = (
    _Group(
        "Features",
        None,
        None,
        "shaderInt16 shaderInt64 shaderFloat64 shaderImageGatherExtended "
        "shaderStorageImageExtendedFormats shaderStorageImageReadWithoutFormat "
        "shaderStorageImageWriteWithoutFormat",
    ),
    _Group(
        "16BitStorageFeatures",
        None,
        None,
        "storageBuffer16BitAccess uniformAndStorageBuffer16BitAccess storagePushConstant16",
    ),
    _Group(
        "VariablePointersFeatures", None, None, "variablePointersStorageBuffer variablePointers"
    ),
    _Group(
        "8BitStorageFeatures",
        "VK_KHR_8bit_storage",
        (1, 2),
        "storageBuffer8BitAccess uniformAndStorageBuffer8BitAccess storagePushConstant8",
    ),
    _Group(
        "ShaderFloat16Int8Features",
        "VK_KHR_shader_float16_int8",
        (1, 2),
        "shaderFloat16 shaderInt8",
    ),
    _Group(
        "ShaderAtomicInt64Features",
        "VK_KHR_shader_atomic_int64",
        (1, 2),
        "shaderBufferInt64Atomics shaderSharedInt64Atomics",
    ),
    _Group(
        "VulkanMemoryModelFeatures",
        "VK_KHR_vulkan_memory_model",
        (1, 2),
        "vulkanMemoryModel vulkanMemoryModelDeviceScope",
    ),
    _Group("ScalarBlockLayoutFeatures", "VK_EXT_scalar_block_layout", (1, 2), "scalarBlockLayout"),
    _Group(
        "UniformBufferStandardLayoutFeatures",
        "VK_KHR_uniform_buffer_standard_layout",
        (1, 2),
        "uniformBufferStandardLayout",
    ),
    _Group(
        "ShaderSubgroupExtendedTypesFeatures",
        "VK_KHR_shader_subgroup_extended_types",
        (1, 2),
        "shaderSubgroupExtendedTypes",
    ),
    _Group(
        "BufferDeviceAddressFeatures", "VK_KHR_buffer_device_address", (1, 2), "bufferDeviceAddress"
    ),
    _Group("Vulkan12Features", NO_EXTENSION, (1, 2), "subgroupBroadcastDynamicId"),
    _Group(
        "SubgroupSizeControlFeatures",
        "VK_EXT_subgroup_size_control",
        (1, 3),
        "subgroupSizeControl computeFullSubgroups",
    ),
    _Group("Maintenance4Features", "VK_KHR_maintenance4", (1, 3), "maintenance4"),
    _Group(
        "ShaderIntegerDotProductFeatures",
        "VK_KHR_shader_integer_dot_product",
        (1, 3),
        "shaderIntegerDotProduct",
    ),
    _Group(
        "ZeroInitializeWorkgroupMemoryFeatures",
        "VK_KHR_zero_initialize_workgroup_memory",
        (1, 3),
        "shaderZeroInitializeWorkgroupMemory",
    ),
    _Group(
        "ShaderAtomicFloatFeaturesEXT",
        "VK_EXT_shader_atomic_float",
        None,
        "shaderBufferFloat32Atomics shaderBufferFloat32AtomicAdd "
        "shaderSharedFloat32Atomics shaderSharedFloat32AtomicAdd "
        "shaderBufferFloat64Atomics shaderBufferFloat64AtomicAdd "
        "shaderSharedFloat64Atomics shaderSharedFloat64AtomicAdd",
    ),
    _Group(
        "ShaderAtomicFloat2FeaturesEXT",
        "VK_EXT_shader_atomic_float2",
        None,
        "shaderBufferFloat16AtomicAdd shaderBufferFloat16AtomicMinMax "
        "shaderBufferFloat32AtomicMinMax shaderBufferFloat64AtomicMinMax "
        "shaderSharedFloat32AtomicMinMax",
    ),
    _Group("ShaderClockFeaturesKHR", "VK_KHR_shader_clock", None, "shaderSubgroupClock"),
    _Group(
        "ShaderSubgroupUniformControlFlowFeaturesKHR",
        "VK_KHR_shader_subgroup_uniform_control_flow",
        None,
        "shaderSubgroupUniformControlFlow",
    ),
    _Group("CooperativeMatrixFeaturesKHR", "VK_KHR_cooperative_matrix", None, "cooperativeMatrix"),
    _Group(
        1000593000,
        "VK_NV_cooperative_matrix2",
        None,
        "cooperativeMatrixWorkgroupScope cooperativeMatrixFlexibleDimensions "
        "cooperativeMatrixReductions cooperativeMatrixConversions "
        "cooperativeMatrixPerElementOperations cooperativeMatrixTensorAddressing "
        "cooperativeMatrixBlockLoads",
    ),
    _Group(
        1000416000,
        "VK_KHR_shader_subgroup_rotate",
        None,
        "shaderSubgroupRotate shaderSubgroupRotateClustered",
    ),
    _Group(1000434000, "VK_KHR_shader_maximal_reconvergence", None, "shaderMaximalReconvergence"),
    _Group(1000544000, "VK_KHR_shader_expect_assume", None, "shaderExpectAssume"),
    _Group(1000528000, "VK_KHR_shader_float_controls2", None, "shaderFloatControls2"),
    _Group(
        1000141000,
        "VK_KHR_shader_bfloat16",
        None,
        "shaderBFloat16Type shaderBFloat16DotProduct shaderBFloat16CooperativeMatrix",
    ),
)

FLOAT_CONTROLS = tuple(
    f"shader{mode}Float{bits}"
    for mode in (
        "SignedZeroInfNanPreserve",
        "DenormPreserve",
        "DenormFlushToZero",
        "RoundingModeRTE",
        "RoundingModeRTZ",
    )
    for bits in (16, 32, 64)
)
KNOWN_FEATURES = frozenset(
    (
        *(name for group in GROUPS for name in group.members.split()),
        *FLOAT_CONTROLS,
        *SUBGROUP_BITS,
    )
)

EXTENSIONS = {
    **{name: group.extension for group in GROUPS for name in group.members.split()},
    **dict.fromkeys(FLOAT_CONTROLS, "VK_KHR_shader_float_controls"),
}
"""The extension that brings each feature, if one does."""
PROMOTED = {
    **{group.extension: group.core for group in GROUPS if group.extension and group.core},
    "VK_KHR_shader_float_controls": (1, 2),
    "VK_KHR_shader_non_semantic_info": (1, 3),
}
"""The version from which an extension is a part of Vulkan itself."""


def is_promoted(extension: str, version: Version) -> bool:
    return extension in PROMOTED and PROMOTED[extension] <= version


def is_extension(name: str) -> bool:
    return name.startswith("VK_") and not name.isupper()


def extensions_of(features: Iterable[str]) -> set[str]:
    return {extension for name in features if (extension := EXTENSIONS.get(name))}


def extensions_for(names: Iterable[str], version: Version) -> tuple[str, ...]:
    """What a device of this version must enable, to have these features and extensions."""
    needed = set(names)
    for feature in reversed(_DEPENDENCIES):
        if feature in needed:
            needed |= _DEPENDENCIES[feature]
    extensions = extensions_of(needed).union(filter(is_extension, needed))
    return tuple(sorted(name for name in extensions if not is_promoted(name, version)))


def _members(extension: str) -> list[str]:
    return next(group.members for group in GROUPS if group.extension == extension).split()


# A feature comes after those that it needs.
_DEPENDENCIES = {
    "uniformAndStorageBuffer16BitAccess": {"storageBuffer16BitAccess"},
    "storagePushConstant16": {"storageBuffer16BitAccess"},
    "uniformAndStorageBuffer8BitAccess": {"storageBuffer8BitAccess"},
    "storagePushConstant8": {"storageBuffer8BitAccess"},
    "variablePointers": {"variablePointersStorageBuffer"},
    "shaderBufferInt64Atomics": {"shaderInt64"},
    "shaderSharedInt64Atomics": {"shaderInt64"},
    "vulkanMemoryModelDeviceScope": {"vulkanMemoryModel"},
    "cooperativeMatrix": {"vulkanMemoryModel"},
    **{name: {"cooperativeMatrix"} for name in _members("VK_NV_cooperative_matrix2")},
    **{name: {"shaderBufferFloat32Atomics"} for name in _members("VK_EXT_shader_atomic_float2")},
    "shaderBFloat16DotProduct": {"shaderBFloat16Type"},
    "shaderBFloat16CooperativeMatrix": {"shaderBFloat16Type", "cooperativeMatrix"},
    **{name: {SUBGROUP_BITS[0]} for name in SUBGROUP_BITS[1:]},
}


def without(features: Iterable[str], disabled: Iterable[str]) -> frozenset[str]:
    """Remove the disabled features, and those that depend on them."""
    left = set(features).difference(disabled)
    for feature, needed in _DEPENDENCIES.items():
        if not needed <= left:
            left.discard(feature)
    return frozenset(left)
