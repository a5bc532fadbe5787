"""YAML as a tree that remembers its lines.

The tree is built from PyYAML's events, because its loaders forget lines, let a repeated key win
silently, put no bound on aliases, and read scalars by YAML 1.1, where `1e-5` is text.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shaderloom.core.errors import SourceError, did_you_mean

MAX_DEPTH = 64
MAX_VALUES = 1_000_000
MAX_CHARACTERS = 64 << 20
_SYNTAX_HINTS = {
    "\t": "The text here has a tab, and YAML is indented with spaces.",
    "\xa0": "The text here has a no-break space, which YAML does not count as a space.",
    "```": "Remove the Markdown fence.",
    " ? ": "Put an expression with `? :` in quotes.",
}


class Switch(str):
    """An unquoted yes, no, on or off. It is a name, and is also true or false as it reads."""

    def __bool__(self) -> bool:
        return self.lower() in ("yes", "on")


@dataclass(slots=True)
class Node:
    """A scalar, a list of nodes, or a dict of nodes by scalar."""

    value: Any
    path: Path
    line: int
    keys: dict[Any, Node] = field(default_factory=dict)
    """A mapping's keys, for their lines."""
    values: int = 1
    characters: int = 0
    depth: int = 0
    """These three measure the node with its aliases expanded."""

    @property
    def is_scalar(self) -> bool:
        return not isinstance(self.value, list | dict)

    def error(self, message: str) -> SourceError:
        return SourceError(message, self.path, self.line)

    def listed(self) -> list[Node]:
        """The items of a list. One value stands for a list of one."""
        if isinstance(self.value, list):
            return self.value
        return [] if self.value is None else [self]

    def mapping(self, what: str, allowed: tuple[str, ...] | None = None) -> dict[Any, Node]:
        """The entries of a mapping, whose keys must be among `allowed` if that is given."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping, written `key: value`.")
        for key in self.value:
            if allowed is not None and key not in allowed:
                raise self.keys[key].error(
                    f"'{key}' is not a key of {what}.{did_you_mean(key, allowed)} "
                    f"The keys are {', '.join(allowed)}."
                )
        return self.value

    def plain(self, *, switches: bool = True) -> Any:
        """Ordinary Python data. Without `switches`, those become booleans."""
        if isinstance(self.value, list):
            return [item.plain(switches=switches) for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain(switches=switches) for key, item in self.value.items()}
        return bool(self.value) if type(self.value) is Switch and not switches else self.value


ScalarReader = Callable[[str, Node], Any]


def parse_documents(text: str, path: Path, read_scalar: ScalarReader | None = None) -> list[Node]:
    """`read_scalar` gives unquoted scalars their values, for a format with other rules."""
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    try:
        return _Composer(yaml.parse(text, loader), path, read_scalar or _read_scalar).documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        message = f"this is not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            message += f" ({error.context} from line {error.context_mark.line + 1})"
        near = "".join(text.split("\n")[max(line - 1, 0) : line + 1])
        hint = next((hint for sign, hint in _SYNTAX_HINTS.items() if sign in near), "")
        raise SourceError(f"{message}. {hint}".rstrip(), path, line + 1) from None
    except yaml.YAMLError as error:
        line = text.encode().count(b"\n", 0, getattr(error, "position", 0))
        raise SourceError("this line holds a control character.", path, line + 1) from None


class _Composer:
    def __init__(self, events: Iterator[Any], path: Path, read_scalar: ScalarReader) -> None:
        self._events = events
        self._read_scalar = read_scalar
        self._path = path
        self._anchors: dict[str, Node] = {}

    def documents(self) -> list[Node]:
        file = Node(None, self._path, 1)
        return [
            document
            for event in self._events
            if type(event).__name__ == "DocumentStartEvent"
            for document in self._children(file, -1)
        ]

    def _node(self, event: Any, depth: int) -> Node:
        kind = type(event).__name__
        node = Node(None, self._path, event.start_mark.line + 1)
        if kind == "AliasEvent":
            if event.anchor not in self._anchors:
                hint = did_you_mean(event.anchor, self._anchors)
                raise node.error(f"no anchor '{event.anchor}' is complete above this line.{hint}")
            node = self._anchors[event.anchor]
        if depth + node.depth > MAX_DEPTH:
            raise node.error(f"this is nested deeper than the limit of {MAX_DEPTH} levels.")
        if kind == "AliasEvent":
            return node
        if event.tag not in (None, "tag:yaml.org,2002:str"):
            raise node.error(
                f"YAML tags such as '{event.tag}' are not allowed. Quote text that starts with !."
            )

        if kind == "ScalarEvent":
            is_text = event.style or event.tag
            node.value = event.value if is_text else self._read_scalar(event.value, node)
            node.characters = len(event.value)
        elif kind == "SequenceStartEvent":
            node.value = list(self._children(node, depth))
        else:
            children = list(self._children(node, depth))
            _fill_mapping(node, children[0::2], children[1::2])
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self, parent: Node, depth: int) -> Iterator[Node]:
        for event in self._events:
            if type(event).__name__.endswith("EndEvent"):
                return
            child = self._node(event, depth + 1)
            parent.values += child.values
            parent.characters += child.characters
            parent.depth = max(parent.depth, child.depth + 1)
            if parent.values > MAX_VALUES or parent.characters > MAX_CHARACTERS:
                raise parent.error(
                    f"with its aliases expanded, this is over the limit of {MAX_VALUES:,} values "
                    f"or {MAX_CHARACTERS >> 20} MiB of text."
                )
            yield child


def _fill_mapping(node: Node, keys: list[Node], values: list[Node]) -> None:
    node.value = {}
    written: dict[Any, Node] = {}
    for key, value in zip(keys, values, strict=True):
        if not key.is_scalar:
            raise key.error("a key must be a plain name. Quote text that starts with { or [.")
        if key.value in written:
            first = written[key.value].line
            raise key.error(f"the key '{key.value}' is repeated: it is also on line {first}.")
        written[key.value] = key
        if key.value != "<<":
            node.value[key.value], node.keys[key.value] = value, key
            continue
        for merged in value.listed():
            for name, item in merged.mapping("what `<<` merges").items():
                node.value.setdefault(name, item)
                node.keys.setdefault(name, merged.keys[name])


_WORDS: dict[str, Any] = {
    **dict.fromkeys(("", "~", "null"), None),
    "true": True,
    "false": False,
    **dict.fromkeys((".inf", "+.inf"), float("inf")),
    "-.inf": float("-inf"),
    ".nan": float("nan"),
}
_INTEGER = re.compile(r"[-+]?(\d+(_\d+)*|0x[\da-f]+(_[\da-f]+)*|0o[0-7]+|0b[01]+)", re.ASCII)
_FLOAT = re.compile(r"[-+]?(\d+(_\d+)*(\.\d*)?|\.\d+)(e[-+]?\d+)?", re.ASCII)
_LONGEST_NUMBER = 100


def _read_scalar(text: str, node: Node) -> Any:
    if len(text) > _LONGEST_NUMBER:
        return text
    folded = text.lower()
    if folded in _WORDS:
        return _WORDS[folded]
    if folded in ("yes", "no", "on", "off"):
        return Switch(text)
    if _INTEGER.fullmatch(folded):
        try:
            return int(folded, 0)
        except ValueError:
            raise node.error(
                f"{text} is ambiguous: a leading zero means octal in YAML 1.1 and decimal in "
                "YAML 1.2. Drop the zero, or quote it if it is text."
            ) from None
    return float(folded) if _FLOAT.fullmatch(folded) else text
