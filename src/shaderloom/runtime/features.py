"""The features that compute kernels can use: where Vulkan keeps them, and what each needs."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from shaderloom.core.capabilities import SUBGROUP_BITS
from shaderloom.runtime.api import Api, CData

Version = tuple[int, int]


class _Group(NamedTuple):
    struct: str | int
    """The name after `VkPhysicalDevice`; or its `sType`, if the `vulkan` package predates it."""
    extension: str | None
    core: Version | None
    """From this version on, `VkPhysicalDeviceVulkan1xFeatures` has the members instead."""
    members: str


_GROUPS = (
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
    _Group("Vulkan12Features", "no extension has it", (1, 2), "subgroupBroadcastDynamicId"),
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
        *(name for group in _GROUPS for name in group.members.split()),
        *FLOAT_CONTROLS,
        *SUBGROUP_BITS,
    )
)


def _members(extension: str) -> list[str]:
    return next(group.members for group in _GROUPS if group.extension == extension).split()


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


class FeatureChain:
    """A chain of the feature structs that one device understands, to query it or to create it.

    Every such struct is `sType`, `pNext` and booleans, so the largest one stands in for them all.
    """

    def __init__(
        self,
        api: Api,
        version: Version,
        extensions: Collection[str],
        enable: Collection[str] | None = None,
    ) -> None:
        self.head = api.struct("VkPhysicalDeviceFeatures2")
        self.extensions: list[str] = []
        self._structs: dict[str | int, CData] = {"Features": self.head}
        self._flags: dict[str, CData] = {}
        for struct, extension, core, members in _GROUPS:
            names = members.split()
            if enable is not None and not any(name in enable for name in names):
                continue
            if core and version >= core:
                struct = "Vulkan{}{}Features".format(*core)
            elif extension is None:
                # Vulkan 1.1's features have their common struct only from 1.2 on.
                if struct != "Features" and version >= (1, 2):
                    struct = "Vulkan11Features"
            elif extension in extensions:
                self.extensions.append(extension)
            else:
                continue
            flags = api.ffi.cast("VkBool32 *", api.ffi.addressof(self._link(api, struct).features))
            order = names if isinstance(struct, int) else _booleans(api, struct)
            for name in names:
                self._flags[name] = flag = flags + order.index(name)
                flag[0] = enable is not None and name in enable

    def present(self) -> set[str]:
        return {name for name, flag in self._flags.items() if flag[0]}

    def _link(self, api: Api, struct: str | int) -> CData:
        if struct not in self._structs:
            name = f"VkPhysicalDevice{struct}"
            self._structs[struct] = self.head.pNext = api.struct(
                "VkPhysicalDeviceFeatures2",
                sType=struct if isinstance(struct, int) else api.structure_type(name),
                pNext=self.head.pNext,
            )
        return self._structs[struct]


def _booleans(api: Api, struct: str) -> list[str]:
    members = api.members(f"VkPhysicalDevice{struct}")
    return [name for name in members if name not in ("sType", "pNext")]
