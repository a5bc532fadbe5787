"""Write the packaged profiles of the simulated GPUs, from what their drivers report.

./run python scripts/gpu_profiles.py [NAME ...]
"""

import argparse
import json
import subprocess
from pathlib import Path
from typing import Any

from shaderloom.core.errors import Error
from shaderloom.core.files import write_atomically
from shaderloom.simulation import GPUS, python_command

FOLDER = Path(__file__).resolve().parents[1] / "src/shaderloom/profiles"
WIDTH = 100


def compact(value: Any, indent: str = "", key: str = "") -> str:
    """JSON whose innermost values fill their lines, since a profile has hundreds."""
    text = json.dumps(value)
    if len(f"{indent}{key!r}: {text},") <= WIDTH or isinstance(value, str):
        return text
    inner = indent + "  "
    if isinstance(value, dict):
        items = [f"{json.dumps(k)}: {compact(each, inner, k)}" for k, each in value.items()]
    else:
        items = [compact(each, inner) for each in value]
    lines = [items[0]]
    fills = not any("\n" in item for item in items)
    for item in items[1:]:
        if fills and len(f"{inner}{lines[-1]}, {item},") <= WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    return f"{text[0]}\n{inner}" + f",\n{inner}".join(lines) + f"\n{indent}{text[-1]}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Write the simulated GPUs' profiles.")
    parser.add_argument("names", nargs="*", default=list(GPUS), metavar="NAME")
    for name in parser.parse_args().names:
        try:
            command, environment = python_command(name, ["-m", "shaderloom", "devices", "--json"])
        except Error as error:
            raise SystemExit(str(error)) from None
        profile = json.loads(subprocess.check_output(command, env=environment))
        [device] = profile["devices"]
        write_atomically(FOLDER / f"{name}.json", f"{compact(profile)}\n".encode())
        print(f"{name}: {device['name']}, {device['driver']}")


if __name__ == "__main__":
    main()
