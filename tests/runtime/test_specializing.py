"""Folding specialization constants, judged on the module itself, with no driver."""

import shutil
import struct
import subprocess

import pytest

from kernel_projects import write_project
from shaderloom.build import build_project
from shaderloom.runtime.packing import pack_scalar
from shaderloom.runtime.specializing import specialized

CONSTANT, COMPOSITE, SPEC_CONSTANT_TRUE, SPEC_CONSTANT_OPERATION = 43, 44, 48, 52
STORE, EXTRACT = 62, 81
GIVEN = {
    "int i = 3": (-7, "int32"),
    "uint u = 1u": (0xFFFFFFF0, "uint32"),
    "int8_t tiny = int8_t(1)": (-128, "int8"),
    "int16_t narrow = 1s": (-2, "int16"),
    "uint16_t positive = 1us": (0xFFFE, "uint16"),
    "int64_t wide = 1l": (-(5 << 32) - 1, "int64"),
    "float zero = 1.0": (-0.0, "float32"),
    "float16_t short_float = 1.0hf": (-2.0, "float16"),
    "bool on = false": (True, "bool"),
    "bool off = true": (False, "bool"),
    "int kept = -9": None,
    "bool stays = true": None,
}
# A type, an expression, and its value as `struct` packs SPIR-V's literal.
FOLDED = [
    ("int", "i", "i", -7),
    ("int", "kept", "i", -9),
    ("int8_t", "tiny", "i", -128),
    ("int16_t", "narrow", "i", -2),
    ("uint16_t", "positive", "I", 0xFFFE),
    ("int64_t", "wide", "q", -(5 << 32) - 1),
    ("float", "zero", "f", -0.0),
    ("float16_t", "short_float", "exx", -2.0),
    ("int", "i / 2", "i", -3),
    ("int", "i >> 1", "i", -4),
    ("int", "~i * -kept", "i", 54),
    ("uint", "u + 17u", "I", 1),
    ("uint", "u >> 28", "I", 15),
    ("uint", "u % 7u", "I", 0xFFFFFFF0 % 7),
    ("uint", "uint(i) / 2u", "I", 0x7FFFFFFC),
    ("int", "int(narrow)", "i", -2),
    ("int16_t", "narrow * 16385s", "i", 32766),
    ("int64_t", "wide * 2l + int64_t(i)", "q", -(10 << 32) - 9),
    ("int", "i < 0 && u > 1u ? 4 : 5", "i", 4),
    ("int", "on && stays && !off ? 6 : 7", "i", 6),
    ("float", "off ? 2.0 : zero", "f", -0.0),
    ("int", "(ivec2(i, kept) - 1).y", "i", -10),
    ("int", "(ivec3(i, kept, 2).zx * ivec2(3, i)).y", "i", 49),
    ("uint", "gl_WorkGroupSize.x * 2u", "I", 64),
]


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    lines = [
        "#version 450",
        "#extension GL_EXT_shader_explicit_arithmetic_types : require",
        "layout(local_size_x_id = 99) in;",
        *(f"layout(constant_id = {n}) const {each};" for n, each in enumerate(GIVEN)),
        *(f"shared {case[0]} result{n};" for n, case in enumerate(FOLDED)),
        "shared int quotient;",
        "void main() {",
        *(f"result{n} = {case[1]};" for n, case in enumerate(FOLDED)),
        "quotient = 14 / i;",
        "}",
    ]
    files = {
        "variants/k.yaml": "k: {template: k.glsl}",
        "shader_templates/k.glsl": "\n".join(lines),
    }
    project = write_project(tmp_path_factory.mktemp("specializing"), files)
    return build_project(project).registry.lookup("k").spirv()


def instructions(code, constants):
    """Specialize a module and validate it, if there is a validator. Return its instructions."""
    words, at, found = specialized(code, constants), 5, []
    if validator := shutil.which("spirv-val"):
        subprocess.run([validator, "-"], input=words.tobytes(), check=True)
    while at < len(words):
        found.append((words[at] & 0xFFFF, words[at + 1 : at + (words[at] >> 16)]))
        at += words[at] >> 16
    return found


def test_every_constant_and_operation_becomes_a_literal(code):
    constants = {n: pack_scalar(*each, "") for n, each in enumerate(GIVEN.values()) if each}
    found = instructions(code, constants | {99: pack_scalar(32, "uint32", "")})
    assert not [op for op, _ in found if SPEC_CONSTANT_TRUE <= op <= SPEC_CONSTANT_OPERATION]
    literals = {operands[1]: operands[2:].tobytes() for op, operands in found if op == CONSTANT}
    vectors = {operands[1]: operands[2:] for op, operands in found if op == COMPOSITE}
    # The compiler picks a vector's lane in the function's body.
    for _, result, vector, lane in (operands for op, operands in found if op == EXTRACT):
        literals[result] = literals[vectors[vector][lane]]
    stored = [literals.get(operands[1]) for op, operands in found if op == STORE]
    for (_, expression, layout, value), bits in zip(FOLDED, stored[:-1], strict=True):
        assert bits == struct.pack("<" + layout, value), expression


def test_a_division_by_zero_is_left_to_the_driver(code):
    found = instructions(code, {0: bytes(4)})
    assert [op for op, _ in found].count(SPEC_CONSTANT_OPERATION) == 1
