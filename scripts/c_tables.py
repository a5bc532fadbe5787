"""Rewrites the C runtime's copy of Python's tables: ./run python scripts/c_tables.py"""

import json
import textwrap
from collections.abc import Iterator
from pathlib import Path

from shaderloom.core.drivers import DRIVERS
from shaderloom.core.dtypes import DTYPES
from shaderloom.core.features import GROUPS, NO_EXTENSION, PLAIN_EXTENSIONS
from shaderloom.core.formats import FORMATS
from shaderloom.runtime.api import Api, load_api
from shaderloom.runtime.features import booleans

HEADER = Path(__file__).parents[1] / "src/shaderloom/c_runtime/sl_tables.h"
NEVER = 999
"""The core version of what is only an extension."""
SPACE = "\1"
"""Stands for a space inside a string, where no line may break."""


def row(*fields: object) -> str:
    """A text is quoted, unless it is C already."""
    texts = (str(x) if str(x).startswith(("{", '"')) else json.dumps(x) for x in fields)
    return "{" + ", ".join(texts) + "}"


def dtypes(api: Api) -> Iterator[str]:
    for each in DTYPES.values():
        image_format = getattr(api.vk, FORMATS[each.image_format].vulkan)
        yield row(
            each.name, each.itemsize, each.widened.code, image_format, row(*each.features or [0])
        )


def features(api: Api) -> Iterator[str]:
    """A member that no kernel uses is a dash. Each has a space after it."""
    for struct, extension, core, members in GROUPS[1:]:
        names = members.split()
        # Neither launch blocks nor graphs pass addresses.
        if extension == NO_EXTENSION or "bufferDeviceAddress" in names:
            continue
        kind, common = struct, (NEVER, 0, 0)
        if isinstance(struct, str):
            kind, order = structure_type(api, struct), booleans(api, struct)
            order = order[: max(map(order.index, names)) + 1]
            names = [name if name in names else "-" for name in order]
            if core or extension is None:
                common = in_core(api, order, *core or (1, 1))
        pieces = [f'"{each} "' for each in textwrap.wrap(" ".join(names), 88)]
        yield row(kind, *common, extension or "", " ".join(x.replace(" ", SPACE) for x in pieces))


def in_core(api: Api, members: list[str], major: int, minor: int) -> tuple[int, int, int]:
    """The version, its struct, and where that has these members."""
    struct = f"Vulkan{major}{minor}Features"
    first = booleans(api, struct).index(members[0])
    assert booleans(api, struct)[first : first + len(members)] == members
    return 100 * major + minor, structure_type(api, struct), first


def structure_type(api: Api, struct: str) -> int:
    return api.structure_type(f"VkPhysicalDevice{struct}") or 0


def current_header() -> str:
    api = load_api()
    plain = *PLAIN_EXTENSIONS, "VK_KHR_portability_subset", "VK_KHR_shader_float_controls"
    tables = {
        "DTYPES": dtypes(api),
        "BASIC_FEATURES(X)": (f"X({name})" for name in GROUPS[0].members.split()),
        "FEATURES": features(api),
        "PLAIN_EXTENSIONS": map(json.dumps, plain),
        "VENDOR_EXTENSIONS": (
            row(start.strip(), part, name)
            for (start, *parts), each in DRIVERS.items()
            for part in parts
            for name in each.vendor_extensions
        ),
    }
    lines = [
        "/* scripts/c_tables.py writes this from the tables in core/. */",
        "// clang-format off",
    ]
    for name, rows in tables.items():
        text = f"#define SL_{name} {', '.join(rows)}"
        wrapped = textwrap.wrap(text, 98, subsequent_indent="    ", break_on_hyphens=False)
        lines.append(" \\\n".join(wrapped).replace(SPACE, " "))
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    HEADER.write_text(current_header(), encoding="utf-8", newline="\n")
