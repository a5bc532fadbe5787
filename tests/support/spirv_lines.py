"""Reading the debug information of a SPIR-V module."""

from shaderloom.core.instructions import parse, string_of

_SOURCE_CONTINUED, _SOURCE, _STRING, _LINE, _FUNCTION, _NO_LINE = 2, 3, 7, 8, 54, 317


def _strings(instructions):
    return {words[0]: string_of(words[1:]) for op, words in instructions if op == _STRING}


def sources_of(code):
    """The embedded text of each file, in the module's order."""
    instructions = parse(code)[1]
    names, texts = _strings(instructions), {}
    for op, words in instructions:
        if op == _SOURCE and len(words) > 3:
            texts[name := names[words[2]]] = string_of(words[3:])
        elif op == _SOURCE_CONTINUED:
            texts[name] += string_of(words)
    return texts


def traced_lines(code):
    """The text of each line that an instruction names, by file and number."""
    instructions = parse(code)[1]
    names, texts = _strings(instructions), sources_of(code)
    places = [(names[words[0]], words[1]) for op, words in instructions if op == _LINE]
    return {(name, line): texts[name].split("\n")[line - 1].strip() for name, line in places}


def bodies(code):
    """The opcode and the length of each instruction of the functions, apart from lines."""
    shapes = [(op, len(words)) for op, words in parse(code)[1] if op not in (_LINE, _NO_LINE)]
    return shapes[[op for op, _ in shapes].index(_FUNCTION) :]
