"""`shaderloom show`."""

import argparse
import sys
from pathlib import Path

from rich.console import Console
from rich.syntax import Syntax

from shaderloom import standard
from shaderloom.build import render_variant
from shaderloom.build.spirv_tools import disassembly
from shaderloom.cli._text import print_heading, print_table
from shaderloom.cli.list import open_library
from shaderloom.core.capabilities import Needs
from shaderloom.core.errors import Error
from shaderloom.registry import Kernel
from shaderloom.registry.interface import Binding, Member
from shaderloom.registry.launcher import Launcher
from shaderloom.registry.manifest import MANIFEST_NAME


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("variant", metavar="VARIANT", help="a name from `shaderloom list`")
    add(
        "library",
        metavar="OUT",
        nargs="?",
        help="a built library, its project, or an installed package (default: ./build if it has "
        "VARIANT, else the standard library)",
    )
    add("--project", metavar="DIR", help="the project of the GLSL, if OUT is not inside it")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--glsl", action="store_true", help="print only the GLSL")
    add("--disassembly", "--spirv", action="store_true", help="print only the SPIR-V, as text")


def run(args: argparse.Namespace) -> int:
    library = args.library or args.project
    is_here = (
        library is None and Path("variants").is_dir() and Path("build", MANIFEST_NAME).exists()
    )
    if is_here and args.variant in open_library("build"):
        library = "build"
    kernel = open_library(library).lookup(args.variant)
    if args.disassembly:
        print(disassembly(kernel.spirv()), end="")
        return 0
    project = Path(args.project) if args.project else _project_of(kernel, library)
    if args.glsl:
        print(render_variant(project, kernel.name), end="")
        return 0

    _print_interface(kernel)
    print_heading("GLSL")
    try:
        glsl = render_variant(project, kernel.name)
    except Error as error:
        print("  A library holds no GLSL, so it is rendered from the project (--project DIR).")
        print(f"  {error}")
        return 0
    if sys.stdout.isatty():
        Console().print(Syntax(glsl, "glsl", background_color="default", word_wrap=True))
    else:
        print(glsl, end="")
    return 0


def _project_of(kernel: Kernel, library: str | None) -> Path:
    if library is None:
        return standard.ROOT
    return (kernel.library and kernel.library.project) or kernel.path.parents[2]


def _print_interface(kernel: Kernel) -> None:
    interface, needs = kernel.interface, kernel.needs
    print_table(
        kernel.name, [("family", kernel.family), *kernel.axes.items(), ("module", kernel.path)]
    )
    bindings = [
        (", ".join((b.name, *b.aliases)), b.set, b.binding, b.kind, _access(b), _contents(b))
        for b in interface.bindings
    ]
    push = [(member.name, _type_of(member), member.offset) for member in interface.push_constants]
    constants = [
        (c.name, c.id, c.scalar, kernel.constants.get(c.name, f"{c.default} (default)"))
        for c in interface.constants
    ]
    for title, header, rows in (
        ("Bindings", ("name", "set", "binding", "kind", "access", "holds"), bindings),
        ("Push constants", ("name", "type", "offset"), push),
        ("Specialization constants", ("name", "id", "type", "value"), constants),
    ):
        if rows:
            print_table(title, [header, *rows])
    if kernel.launch:
        required = Launcher(kernel, kernel.launch).required
        given = [
            ("argument", k, "no default") for k in required if k not in kernel.launch.arguments
        ]
        print_table("Launch", [*kernel.launch.rows(), *given])
    print_table(
        "Needs",
        [
            ("Vulkan", "{}.{}".format(*needs.vulkan)),
            ("features", ", ".join(needs.features) or "none"),
            ("where offered", ", ".join(needs.optional_features) or "none"),
            ("extensions", ", ".join(needs.extensions) or "none"),
            ("descriptors", _descriptors(needs)),
            ("subgroup size", needs.subgroup_size or "any"),
            ("workgroup size", " x ".join(map(str, needs.workgroup_size))),
            ("shared memory", f"{needs.shared_bytes} bytes"),
            ("push constants", f"{needs.push_bytes} bytes"),
        ],
    )


def _access(binding: Binding) -> str:
    return ", ".join(["read"] * binding.reads + ["write"] * binding.writes) or "none"


def _contents(binding: Binding) -> str:
    if binding.dimensions:
        return f"{binding.dimensions}D {binding.image_format or binding.scalars[0]}"
    members = (f"{_type_of(member)} {member.name}" for member in binding.members)
    return ", ".join(binding.scalars or members)


def _type_of(member: Member) -> str:
    return member.scalar + "".join(f"[{length}]" for length in member.shape)


def _descriptors(needs: Needs) -> str:
    kinds = ("storage_buffers", "uniform_buffers", "storage_images", "sampled_images")
    counts = {kind.replace("_", " "): getattr(needs, kind) for kind in kinds}
    return ", ".join(f"{kind}: {count}" for kind, count in counts.items() if count) or "none"
