"""The Vulkan features that a module's capabilities and execution modes call for."""

from shaderloom.build.reflection.spirv import LOCAL_SIZE_ID, Op, Spirv
from shaderloom.core.capabilities import SUBGROUP_BITS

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
    4459: "shaderDenormPreserveFloat{}",
    4460: "shaderDenormFlushToZeroFloat{}",
    4461: "shaderSignedZeroInfNanPreserveFloat{}",
    4462: "shaderRoundingModeRTEFloat{}",
    4463: "shaderRoundingModeRTZFloat{}",
    6023: "shaderMaximalReconvergence",
}
_EXTENDED_TYPES = {"int8", "uint8", "int16", "uint16", "int64", "uint64", "float16"}


def features_of(module: Spirv) -> tuple[str, ...]:
    features = {_CAPABILITIES[c] for c in module.capabilities if c in _CAPABILITIES}
    features |= {_MODES[mode].format(*width) for mode, *width in module.modes if mode in _MODES}
    if _has_extended_subgroup_types(module):
        features.add("shaderSubgroupExtendedTypes")
    return tuple(sorted(features))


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
