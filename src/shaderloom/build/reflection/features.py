"""The Vulkan features and extensions that a module's declarations call for."""

import re

from shaderloom.build.reflection.spirv import LOCAL_SIZE_ID, Op, Spirv
from shaderloom.core import float_controls
from shaderloom.core.features import SUBGROUP_BITS

_SUBGROUP_CAPABILITIES = dict(enumerate(SUBGROUP_BITS, start=61))
_SUBGROUP_OPCODES = range(333, 367)

_CAPABILITIES = {
    9: "shaderFloat16",
    10: "shaderFloat64",
    11: "shaderInt64",
    12: "shaderBufferInt64Atomics",
    22: "shaderInt16",
    25: "shaderImageGatherExtended",
    39: "shaderInt8",
    49: "shaderStorageImageExtendedFormats",
    55: "shaderStorageImageReadWithoutFormat",
    56: "shaderStorageImageWriteWithoutFormat",
    **_SUBGROUP_CAPABILITIES,
    4428: "workgroupMemoryExplicitLayout",
    4429: "workgroupMemoryExplicitLayout8BitAccess",
    4430: "workgroupMemoryExplicitLayout16BitAccess",
    4433: "storageBuffer16BitAccess",
    4434: "uniformAndStorageBuffer16BitAccess",
    4435: "storagePushConstant16",
    4441: "variablePointersStorageBuffer",
    4442: "variablePointers",
    4448: "storageBuffer8BitAccess",
    4449: "uniformAndStorageBuffer8BitAccess",
    4450: "storagePushConstant8",
    5016: "shaderImageInt64Atomics",
    5055: "shaderSubgroupClock",
    5116: "shaderBFloat16Type",
    5117: "shaderBFloat16DotProduct",
    5118: "shaderBFloat16CooperativeMatrix",
    5345: "vulkanMemoryModel",
    5346: "vulkanMemoryModelDeviceScope",
    5347: "bufferDeviceAddress",
    5430: "cooperativeMatrixReductions",
    5431: "cooperativeMatrixConversions",
    5432: "cooperativeMatrixPerElementOperations",
    5433: "cooperativeMatrixTensorAddressing",
    5434: "cooperativeMatrixBlockLoads",
    5612: "shaderBufferFloat32AtomicMinMax",
    5613: "shaderBufferFloat64AtomicMinMax",
    5616: "shaderBufferFloat16AtomicMinMax",
    5629: "shaderExpectAssume",
    **dict.fromkeys((6016, 6017, 6018, 6019), "shaderIntegerDotProduct"),
    6022: "cooperativeMatrix",
    6026: "shaderSubgroupRotate",
    6029: "shaderFloatControls2",
    6033: "shaderBufferFloat32AtomicAdd",
    6034: "shaderBufferFloat64AtomicAdd",
    6095: "shaderBufferFloat16AtomicAdd",
}
_MODES = {
    LOCAL_SIZE_ID: "maintenance4",
    4421: "shaderSubgroupUniformControlFlow",
    **float_controls.MODES,
    6023: "shaderMaximalReconvergence",
}
# By SPIR-V's name, those extensions that a kernel can need without any of their features.
_EXTENSIONS = {
    "SPV_KHR_non_semantic_info": "VK_KHR_shader_non_semantic_info",
    "SPV_KHR_shader_ballot": "VK_EXT_shader_subgroup_ballot",
    "SPV_KHR_subgroup_vote": "VK_EXT_shader_subgroup_vote",
    "SPV_NV_cooperative_matrix2": "VK_NV_cooperative_matrix2",
    "SPV_NV_shader_subgroup_partitioned": "VK_NV_shader_subgroup_partitioned",
    "SPV_AMD_gcn_shader": "VK_AMD_gcn_shader",
    "SPV_AMD_shader_ballot": "VK_AMD_shader_ballot",
    "SPV_AMD_shader_trinary_minmax": "VK_AMD_shader_trinary_minmax",
}
_OPTIONAL = re.compile(r"^#pragma shaderloom optional\((\w+)\)", re.MULTILINE)
_EXTENDED_TYPES = {"int8", "uint8", "int16", "uint16", "int64", "uint64", "float16"}


def features_of(module: Spirv) -> tuple[str, ...]:
    features = {_CAPABILITIES[c] for c in module.capabilities if c in _CAPABILITIES}
    features |= {_MODES[mode].format(*width) for mode, *width in module.modes if mode in _MODES}
    if _has_extended_subgroup_types(module):
        features.add("shaderSubgroupExtendedTypes")
    return tuple(sorted(features))


def extensions_in(module: Spirv) -> tuple[str, ...]:
    return tuple(sorted(_EXTENSIONS[name] for name in module.extensions & _EXTENSIONS.keys()))


def optional_features_of(module: Spirv, source: str) -> tuple[str, ...]:
    """The float controls that it declares, and that its GLSL says it can do without."""
    modes = float_controls.MODES
    declared = {modes[mode].format(*width) for mode, *width in module.modes if mode in modes}
    return tuple(sorted(declared.intersection(_OPTIONAL.findall(source))))


def _has_extended_subgroup_types(module: Spirv) -> bool:
    """No capability declares this one, so it takes a walk through the functions."""
    if module.capabilities.isdisjoint(_SUBGROUP_CAPABILITIES):
        return False
    extended = set()
    for type_id, (op, operands) in module.types.items():
        if op in (Op.TYPE_INT, Op.TYPE_FLOAT) and module.scalar(type_id)[0] in _EXTENDED_TYPES:
            extended.add(type_id)
        if op == Op.TYPE_VECTOR and operands[0] in extended:
            extended.add(type_id)
    return bool(extended) and not extended.isdisjoint(module.result_types(_SUBGROUP_OPCODES))
