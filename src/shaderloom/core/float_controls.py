"""Execution modes that control floats, and taking them out of a module."""

from collections.abc import Collection

from shaderloom.core.instructions import assemble, parse, string_of

MODES = {
    4459: "shaderDenormPreserveFloat{}",
    4460: "shaderDenormFlushToZeroFloat{}",
    4461: "shaderSignedZeroInfNanPreserveFloat{}",
    4462: "shaderRoundingModeRTEFloat{}",
    4463: "shaderRoundingModeRTZFloat{}",
}
"""The property that allows each, by the width of its floats."""
_CAPABILITIES = dict(zip(range(4464, 4469), MODES, strict=True))
_EXTENSION, _EXECUTION_MODE, _CAPABILITY = 10, 16, 17


def without_modes(code: bytes, properties: Collection[str]) -> bytes:
    """Drop the modes that need these properties, and the declarations that only they needed."""
    header, instructions = parse(code)
    modes = [each for each in instructions if each.op == _EXECUTION_MODE]
    controls = [each for each in modes if each.operands[1] in MODES]
    dropped = {x for x in controls if MODES[x.operands[1]].format(x.operands[2]) in properties}
    left = {each.operands[1] for each in controls if each not in dropped}

    def is_spare(op: int, operands: tuple[int, ...]) -> bool:
        if op == _CAPABILITY:
            return operands[0] in _CAPABILITIES and _CAPABILITIES[operands[0]] not in left
        if op == _EXTENSION:
            return not left and string_of(operands) == "SPV_KHR_float_controls"
        return op == _EXECUTION_MODE and (op, operands) in dropped

    return assemble(header, (each for each in instructions if not is_spare(*each)))
