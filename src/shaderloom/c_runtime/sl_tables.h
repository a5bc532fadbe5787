/* scripts/c_tables.py writes this from the tables in core/. */
// clang-format off
#define SL_DTYPES {"float32", 4, 0, 109, {0}}, {"float16", 2, 0, 97, {"storageBuffer16BitAccess", \
    "shaderRoundingModeRTEFloat16"}}, {"bfloat16", 2, 0, 95, {"storageBuffer16BitAccess"}}, \
    {"int32", 4, 3, 108, {0}}, {"int64", 8, 3, 107, {"shaderInt64"}}, {"int16", 2, 3, 96, \
    {"storageBuffer16BitAccess"}}, {"int8", 1, 6, 42, {0}}, {"uint8", 1, 7, 41, {0}}, {"bool", 1, \
    8, 41, {0}}, {"uint16", 2, 3, 95, {"storageBuffer16BitAccess"}}, {"uint32", 4, 10, 107, {0}}
#define SL_BASIC_FEATURES(X) X(shaderInt16), X(shaderInt64), X(shaderFloat64), \
    X(shaderImageGatherExtended), X(shaderStorageImageExtendedFormats), \
    X(shaderStorageImageReadWithoutFormat), X(shaderStorageImageWriteWithoutFormat)
#define SL_FEATURES {1000083000, 101, 49, 0, "", \
    "storageBuffer16BitAccess uniformAndStorageBuffer16BitAccess storagePushConstant16 "}, \
    {1000120000, 101, 49, 7, "", "variablePointersStorageBuffer variablePointers "}, {1000177000, \
    102, 51, 2, "VK_KHR_8bit_storage", \
    "storageBuffer8BitAccess uniformAndStorageBuffer8BitAccess storagePushConstant8 "}, \
    {1000082000, 102, 51, 7, "VK_KHR_shader_float16_int8", "shaderFloat16 shaderInt8 "}, \
    {1000180000, 102, 51, 5, "VK_KHR_shader_atomic_int64", \
    "shaderBufferInt64Atomics shaderSharedInt64Atomics "}, {1000211000, 102, 51, 41, \
    "VK_KHR_vulkan_memory_model", "vulkanMemoryModel vulkanMemoryModelDeviceScope "}, {1000221000, \
    102, 51, 31, "VK_EXT_scalar_block_layout", "scalarBlockLayout "}, {1000253000, 102, 51, 33, \
    "VK_KHR_uniform_buffer_standard_layout", "uniformBufferStandardLayout "}, {1000175000, 102, \
    51, 34, "VK_KHR_shader_subgroup_extended_types", "shaderSubgroupExtendedTypes "}, {1000225002, \
    103, 53, 7, "VK_EXT_subgroup_size_control", "subgroupSizeControl computeFullSubgroups "}, \
    {1000413000, 103, 53, 14, "VK_KHR_maintenance4", "maintenance4 "}, {1000280000, 103, 53, 13, \
    "VK_KHR_shader_integer_dot_product", "shaderIntegerDotProduct "}, {1000325000, 103, 53, 11, \
    "VK_KHR_zero_initialize_workgroup_memory", "shaderZeroInitializeWorkgroupMemory "}, \
    {1000260000, 999, 0, 0, "VK_EXT_shader_atomic_float", \
    "shaderBufferFloat32Atomics shaderBufferFloat32AtomicAdd shaderBufferFloat64Atomics " \
    "shaderBufferFloat64AtomicAdd shaderSharedFloat32Atomics shaderSharedFloat32AtomicAdd " \
    "shaderSharedFloat64Atomics shaderSharedFloat64AtomicAdd "}, {1000273000, 999, 0, 0, \
    "VK_EXT_shader_atomic_float2", \
    "- shaderBufferFloat16AtomicAdd shaderBufferFloat16AtomicMinMax " \
    "shaderBufferFloat32AtomicMinMax shaderBufferFloat64AtomicMinMax - - - " \
    "shaderSharedFloat32AtomicMinMax "}, {1000181000, 999, 0, 0, "VK_KHR_shader_clock", \
    "shaderSubgroupClock "}, {1000323000, 999, 0, 0, \
    "VK_KHR_shader_subgroup_uniform_control_flow", "shaderSubgroupUniformControlFlow "}, \
    {1000506000, 999, 0, 0, "VK_KHR_cooperative_matrix", "cooperativeMatrix "}, {1000593000, 999, \
    0, 0, "VK_NV_cooperative_matrix2", \
    "cooperativeMatrixWorkgroupScope cooperativeMatrixFlexibleDimensions " \
    "cooperativeMatrixReductions cooperativeMatrixConversions " \
    "cooperativeMatrixPerElementOperations cooperativeMatrixTensorAddressing " \
    "cooperativeMatrixBlockLoads "}, {1000416000, 999, 0, 0, "VK_KHR_shader_subgroup_rotate", \
    "shaderSubgroupRotate shaderSubgroupRotateClustered "}, {1000434000, 999, 0, 0, \
    "VK_KHR_shader_maximal_reconvergence", "shaderMaximalReconvergence "}, {1000544000, 999, 0, 0, \
    "VK_KHR_shader_expect_assume", "shaderExpectAssume "}, {1000528000, 999, 0, 0, \
    "VK_KHR_shader_float_controls2", "shaderFloatControls2 "}, {1000141000, 999, 0, 0, \
    "VK_KHR_shader_bfloat16", \
    "shaderBFloat16Type shaderBFloat16DotProduct shaderBFloat16CooperativeMatrix "}
#define SL_PLAIN_EXTENSIONS "VK_EXT_shader_subgroup_ballot", "VK_EXT_shader_subgroup_vote", \
    "VK_KHR_shader_non_semantic_info", "VK_KHR_portability_subset", "VK_KHR_shader_float_controls"
#define SL_VENDOR_EXTENSIONS {"NVIDIA", "", "VK_NV_cooperative_matrix2"}, {"", "llvmpipe", \
    "VK_NV_cooperative_matrix2"}
