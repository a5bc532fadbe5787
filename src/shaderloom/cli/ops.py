"""`shaderloom ops`."""

import argparse
import json
import sys
from importlib import import_module
from pathlib import Path

from shaderloom.cli._text import print_table
from shaderloom.core.dtypes import OPERATOR_DTYPES
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.eager import Device
from shaderloom.ops.catalog import operators_of

_STORAGES = ("buffer", "texture")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL.pt2", nargs="?", type=Path, help="a file of torch.export.save"
    )
    parser.add_argument(
        "--import",
        metavar="MODULE",
        dest="modules",
        action="append",
        default=[],
        help="a module that defines or serves the model's own operators",
    )
    parser.add_argument(
        "--device", help="an index or part of a name; by default SHADERLOOM_DEVICE, or the best"
    )
    parser.add_argument("--json", action="store_true", help="write the same as JSON")


def support_table(device: Device) -> dict[str, dict[str, list[str]]]:
    """The storages in which each operator takes each dtype."""
    return {
        name: {
            dtype: [storage for storage in _STORAGES if device.supports(name, dtype, storage)]
            for dtype in OPERATOR_DTYPES
        }
        for name in sorted(operators_of(device.registry))
    }


def cell(storages: list[str]) -> str:
    return "".join(storage[0].upper() for storage in storages) or "-"


def _check_model(args: argparse.Namespace) -> int:
    try:
        from shaderloom.torch import archives, exported, refusals

        sys.path.insert(0, "")
        for name in args.modules:
            import_module(name)
    except ModuleNotFoundError as error:
        raise ArgumentError(str(error)) from None
    model = archives.load(args.model)
    with Device(args.device) as device:
        try:
            found = exported.lowered(model, device)[0].refusals
            text = refusals.listing(found) if found else ""
        except UnsupportedError as error:
            found, text = [refusals.Refusal("", [], str(error))], str(error)
    if args.json:
        document = {"format": "shaderloom refusals", "version": 1, "device": device.name}
        print(json.dumps(document | {"refused": [each._asdict() for each in found]}, indent=2))
    else:
        print(text or f"All of {args.model} runs on {device.name}. Nothing is refused.")
    return int(bool(found))


def run(args: argparse.Namespace) -> int:
    if args.model:
        return _check_model(args)
    with Device(args.device) as device:
        table = support_table(device)
    held = {dtype: device.capabilities.physical_dtype(dtype) for dtype in OPERATOR_DTYPES}
    if args.json:
        document = {"format": "shaderloom operators", "version": 1, "device": device.name}
        print(json.dumps(document | {"held_as": held, "operators": table}, indent=2))
        return 0
    rows = [[name, *map(cell, dtypes.values())] for name, dtypes in table.items()]
    print_table(device.name, [["operator", *OPERATOR_DTYPES], *rows])
    print("B: in a buffer. T: in a texture. -: refused.")
    if widened := [f"{dtype} as {held[dtype]}" for dtype in held if held[dtype] is not dtype]:
        print(f"This device holds {', '.join(widened)}.")
    return 0
