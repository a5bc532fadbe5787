"""The part that each value adds to a variant's name."""

import functools
import hashlib
import re

from shaderloom.core.dtypes import DType
from shaderloom.variants.document import Switch
from shaderloom.variants.model import AxisValue

_LONGEST_PART = 64


def name_part(key: str, value: AxisValue) -> str:
    if isinstance(value, bool):
        return key if value else f"no_{key}"
    if isinstance(value, DType):
        return value.name if key == "dtype" else f"{key.removesuffix('_dtype')}_{value}"
    if isinstance(value, Switch):
        return f"{key}_{value}"
    if isinstance(value, str):
        return _word(value)
    number = repr(value).replace("-", "m").replace(".", "p").replace("+", "")
    return key + number if number[0].isdigit() and not key[-1].isdigit() else f"{key}_{number}"


@functools.lru_cache(maxsize=1024)
def _word(text: str) -> str:
    if re.fullmatch(rf"[A-Za-z0-9_-]{{1,{_LONGEST_PART}}}", text):
        return text
    # Dropping symbols would give `a + b` and `a * b` one name.
    readable = "_".join(re.findall(r"[A-Za-z0-9]+", text))[:_LONGEST_PART]
    return f"{readable}_{hashlib.sha256(text.encode()).hexdigest()[:6]}".lstrip("_")
