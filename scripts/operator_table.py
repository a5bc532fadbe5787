"""Rewrites the table of operators in docs/operators.md: ./run python scripts/operator_table.py"""

import inspect
from pathlib import Path

import shaderloom as sl
from shaderloom.core.dtypes import OPERATOR_DTYPES
from shaderloom.ops.catalog import operators
from shaderloom.ops.planning.operator import Operator

MANUAL = Path(__file__).parents[1] / "docs/operators.md"
START = "<!-- scripts/operator_table.py writes the rest of this page. -->\n"
GROUPS = {
    "all": list(OPERATOR_DTYPES),
    "not bool": [each for each in OPERATOR_DTYPES if each.kind != "bool"],
    "floats": [each for each in OPERATOR_DTYPES if each.is_floating_point],
    "not floats": [each for each in OPERATOR_DTYPES if not each.is_floating_point],
}


def row(device: sl.Device, op: Operator) -> str:
    signature = inspect.signature(op)
    plain = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    plain = [each for each in plain if not each.name.startswith("_")]
    call = signature.replace(parameters=plain, return_annotation=signature.empty)
    taken = [each for each in OPERATOR_DTYPES if device.supports(op, each)]
    dtypes = next((name for name, group in GROUPS.items() if group == taken), ", ".join(taken))
    return f"| `{op.name}{call}` | {dtypes} |\n"


def current_manual(device: sl.Device) -> str:
    head = MANUAL.read_text(encoding="utf-8").split(START)[0]
    rows = [row(device, op) for _, op in sorted(operators().items())]
    return "".join([head, START, "\n| Operator | Dtypes |\n|---|---|\n", *rows])


if __name__ == "__main__":
    with sl.Device() as default:
        MANUAL.write_text(current_manual(default), encoding="utf-8", newline="\n")
