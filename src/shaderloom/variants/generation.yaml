sample_token:
  template: generation/sample_token.glsl
  description: Draws a token from each row of logits, with a temperature, top-k and top-p.
  axes: {dtype: [float32, float16, bfloat16], storage: [buffer]}
  launch:
    inputs:
      logits: [rows, vocabulary]
      settings: {shape: [rows, 7], dtype: int32}
    outputs: {out: {shape: [rows], dtype: int32}}
    values:
      # The histogram leaves room for 512 invocations in 16 KiB. On Adreno, 1,024 spill.
      group_size: >-
        min(1024 if device.registers >= 192 else 256, device.maxComputeWorkGroupInvocations,
        device.maxComputeWorkGroupSize[0], device.maxComputeSharedMemorySize // 32)
    groups: rows
  test: {cases: "shaderloom.testing.standard.generation:sample_token"}
