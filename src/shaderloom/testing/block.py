"""A family's `test` block: checking its keys, and loading the functions that it names."""

import functools
import hashlib
import importlib
import itertools
import math
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from shaderloom.core.errors import SourceError, did_you_mean
from shaderloom.core.specs import Shape
from shaderloom.registry.launch import LEADING

_REFERENCE_ONLY = ("arguments", "sizes", "shapes", "special")
_KEYS = (
    *("reference", "cases", *_REFERENCE_ONLY, "per_invocation"),
    *("ulp", "rtol", "atol", "checked", "options"),
)


@dataclass(frozen=True, eq=False)
class Block:
    root: Path
    path: Path
    line: int
    """Of the family or the row that the block belongs to."""
    reference: str | None = None
    cases: str | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    sizes: tuple[Mapping[str, Any], ...] = ()
    """Each combination of the values that are given for named sizes."""
    shapes: tuple[Shape | Mapping[str, Shape], ...] = ()
    special: bool | None = None
    per_invocation: int | str | None = None
    ulp: float | None = None
    rtol: float = 0
    atol: float = 0
    checked: bool = True
    options: Mapping[str, Any] = field(default_factory=dict)

    def error(self, key: str, message: str) -> SourceError:
        return SourceError(message, self.path, _line_of(key, self.path, self.line))

    @functools.cached_property
    def function(self) -> Callable[..., Any]:
        """What `reference` or `cases` names."""
        key = "reference" if self.reference else "cases"
        place, _, name = getattr(self, key).rpartition(":")
        module = self._module(key, place.strip())
        function: Callable[..., Any] | None = getattr(module, name.strip(), None)
        if not callable(function):
            known = [word for word, value in vars(module).items() if callable(value)]
            raise self.error(key, f"{place} has no function '{name}'.{did_you_mean(name, known)}")
        return function

    def _module(self, key: str, place: str) -> ModuleType:
        if not place.endswith(".py"):
            try:
                return _import_with(self.root, lambda: importlib.import_module(place))
            except ModuleNotFoundError as error:
                if not f"{place}.".startswith(f"{error.name}."):
                    raise
                raise self.error(key, f"There is no module '{place}'.") from None
        folders = (self.root, self.path.parent)
        for folder in folders:
            if (path := folder / place.replace("\\", "/")).is_file():
                return _load_file(path.resolve())
        near = did_you_mean(place, (p.name for folder in folders for p in folder.glob("*.py")))
        raise self.error(key, f"There is no {place} in {folders[0]} or {folders[1]}.{near}")


def read_block(raw: Any, root: Path, path: Path, line: int) -> Block:
    """Check a `test` block. Its functions are loaded only when a test needs them."""
    error = Block(root, path, line).error
    if not isinstance(raw, Mapping):
        raise error("test", "`test` must be a mapping, such as `reference: reference.py:axpy`.")
    values = {}
    for key, value in raw.items():
        if key not in _KEYS:
            raise error(
                str(key),
                f"'{key}' is not a key of `test`.{did_you_mean(key, _KEYS)} "
                f"The keys are {', '.join(_KEYS)}.",
            )
        if value is None:
            continue
        read, wanted = _READERS[key]
        try:
            values[key] = read(value)
        except (TypeError, ValueError):
            raise error(key, f"`{key}` must be {wanted}, not {value!r}.") from None

    if ("reference" in values) == ("cases" in values):
        raise error("test", "`test` needs either `reference` or `cases`, and not both.")
    for key in _REFERENCE_ONLY:
        if "cases" in values and key in values:
            raise error(key, f"`{key}` goes with `reference`. For `cases`, put it in `options`.")
    return Block(root, path, line, **values)


def _line_of(key: str, path: Path, near: int) -> int:
    """Find `key:` from line `near` on; or else before it, where a row inherits its block."""
    pattern = re.compile(rf"""^[^#]*(?<![\w.])["']?{re.escape(key)}["']?\s*:""")
    lines = path.read_text("utf-8", errors="replace").splitlines()
    found = [number for number, text in enumerate(lines, 1) if pattern.match(text)]
    return min(found, key=lambda number: (number < near, abs(number - near)), default=near)


def _import_with(folder: Path, load: Callable[[], ModuleType]) -> ModuleType:
    """Let the module import its neighbours, as a script can."""
    sys.path.append(str(folder))
    try:
        return load()
    finally:
        sys.path.remove(str(folder))


@functools.cache
def _load_file(path: Path) -> ModuleType:
    # Two projects may both have a reference.py, so the name comes from the whole path.
    name = f"_shaderloom_{path.stem}_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)

    def execute() -> ModuleType:
        # Not through a .pyc, which misses an edit of the same length within the same second.
        exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
        return module

    return _import_with(path.parent, execute)


def _require(condition: object, value: Any) -> Any:
    if not condition:
        raise ValueError
    return value


def _function_name(value: Any) -> Any:
    return _require(re.fullmatch(r"\s*\S.*:\s*\w+\s*", value), value)


def _number(value: Any) -> Any:
    # YAML 1.1 reads 1e-3 and nan as text.
    return (
        float(value) if isinstance(value, str) else _require(isinstance(value, int | float), value)
    )


def _tolerance(value: Any) -> Any:
    return _require(not isinstance(value, bool) and 0 <= _number(value) < math.inf, _number(value))


def _numbers(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return _require(value, [_numbers(item) for item in value])
    return _number(value)


def _mapping(value: Any) -> Any:
    return _require(isinstance(value, Mapping), value)


def _shape(value: Any) -> Any:
    sizes = tuple(value) if isinstance(value, list | tuple) else (value,)
    return _require(all(type(size) is int and size >= 0 for size in sizes), sizes)


def _shapes(value: Any) -> Any:
    return tuple(
        {name: _shape(shape) for name, shape in entry.items()}
        if isinstance(entry, Mapping)
        else _shape(entry)
        for entry in _require(isinstance(value, list | tuple) and value, value)
    )


def _sizes(value: Any) -> Any:
    combinations = []
    for entry in _require(value, value if isinstance(value, list | tuple) else [value]):
        choices: dict[str, list[Any]] = {}
        for name, given in _mapping(entry).items():
            if name in (LEADING, "\N{HORIZONTAL ELLIPSIS}"):
                several = isinstance(given, list) and any(isinstance(v, list) for v in given)
                choices[LEADING] = list(map(_shape, given if several else [given]))
            else:
                choices[str(name)] = list(_require(_shape(given), _shape(given)))
        for each in itertools.product(*choices.values()):
            combinations.append(dict(zip(choices, each, strict=True)))
    return tuple(combinations)


def _product(value: Any) -> Any:
    factor = r"\s*([1-9]\d*|[A-Za-z_]\w*)\s*"
    return _require(
        type(value) in (int, str) and re.fullmatch(rf"{factor}(\*{factor})*", str(value)), value
    )


_FUNCTION = (_function_name, "'file.py:function' or 'package.module:function'")
_BOOLEAN = (lambda value: _require(isinstance(value, bool), value), "true or false")
_TOLERANCE = (_tolerance, "a number, 0 or more")
_READERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "reference": _FUNCTION,
    "cases": _FUNCTION,
    "arguments": (
        lambda value: {str(name): _numbers(item) for name, item in _mapping(value).items()},
        "a mapping from GLSL names to numbers or lists of numbers",
    ),
    "sizes": (_sizes, "a mapping such as {rows: 3, columns: [64, 100]}, or a list of them"),
    "shapes": (_shapes, "a list of shapes, such as [7, [3, 5]]"),
    "special": _BOOLEAN,
    "per_invocation": (_product, "a positive integer, or a product such as `4 * unroll`"),
    "ulp": _TOLERANCE,
    "rtol": _TOLERANCE,
    "atol": _TOLERANCE,
    "checked": _BOOLEAN,
    "options": (_mapping, "a mapping"),
}
