"""Recognizing GLSL's nested initializers, whose `{{` Jinja takes for its own."""

import re

_ADVICE = (
    "Jinja reads `{{` as the start of an expression. For GLSL's nested braces write `{ {`, or put "
    "them between {% raw %} and {% endraw %}. A file with no Jinja can be its family's `glsl:`."
)
# Comments and raw blocks are matched so that the braces in them are passed over.
_BRACES = re.compile(
    r"\{#.*?#\}|\{%[-+\s]*raw\b.*?endraw|(?P<array>\]\s*=\s*)?(?P<open>\{\{)(?P<inside>.*?)"
    r"(?:\}\}|(?=;[ \t]*\n)|\Z)",
    re.DOTALL,
)
_ENCLOSED = re.compile(r"""\([^()]*\)|\[[^][]*\]|\{[^{}]*\}|"[^"]*"|'[^']*'""")
_NUMBER = re.compile(r"\s*[-+]?\.?\d[\w.+-]*\s*")
_DEFINE = re.compile(r"[ \t]*#[ \t]*define[ \t]+(\w+)")


def advice_on_braces(template: str, line: int) -> str:
    """What to add to an error at this line, if an initializer is there or in a macro used there."""
    lines = template.split("\n")
    words = re.findall(r"\w+", "".join(lines[line - 1 : line]))
    for match in _BRACES.finditer(template):
        if match["open"] and _is_initializer(match):
            first, last = (template.count("\n", 0, at) + 1 for at in match.span())
            macro = _DEFINE.match(lines[first - 1])
            if first <= line <= last or (macro and macro[1] in words):
                return f"\n  {_ADVICE}"
    return ""


def _is_initializer(match: re.Match[str]) -> bool:
    inside = match["inside"]
    if inside.startswith("{") or _NUMBER.fullmatch(inside):
        return True
    if match["array"] and not inside.startswith((" ", "-")):
        return True
    count = 1
    while count:
        inside, count = _ENCLOSED.subn("", inside)
    # An open bracket means a call that is cut short, and its commas are Jinja's.
    return ("," in inside or "}" in inside) and not re.search(r"[(\[]", inside)
