"""`shaderloom tune`."""

import argparse
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shaderloom.cli._text import counted
from shaderloom.registry import Registry, winners

if TYPE_CHECKING:
    from shaderloom.tuning import Contest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The status is 1 if a candidate is rejected. The winners are stored anyway."
    add = parser.add_argument
    add("project", metavar="DIR", nargs="?", help="what to tune (default: the standard library)")
    add(
        "--only",
        "--family",
        metavar="GLOB",
        action="append",
        default=[],
        help="matching families, or matching variants and their candidates; may be repeated",
    )
    add("--library", metavar="OUT", help="tune this build of DIR (default: build it in the cache)")
    add("--forget", action="store_true", help="remove the stored winners, and time nothing")
    add("--ship", action="store_true", help="also write the winners into DIR, for builds to carry")
    add(
        "--target",
        metavar="PROFILE",
        help="ship them for the device in this file from `shaderloom devices --json`",
    )


def run(args: argparse.Namespace) -> int:
    # Imported late, so that help needs nothing installed.
    from shaderloom import tuning
    from shaderloom.build.shipping import WINNERS_FILE
    from shaderloom.eager import Device
    from shaderloom.tuning.store import shipping_target

    registry = Registry.load(args.library) if args.library else None
    with Device(checked=False) as device:
        print(f"{device.name}, {device.capabilities.driver}", flush=True)
        ship = args.ship if args.target is None else args.target
        target = shipping_target(device.capabilities, ship)
        options: dict[str, Any] = {"only": args.only, "registry": registry, "ship": ship}
        if args.forget:
            tuning.forget(args.project, device=device, **options)
            print("Lookups take the shipped winners again, or else the first declared constants.")
            if target:
                print(f"The next build ships none of these for {target.name}.")
            return 0
        contests = tuning.tune(args.project, device=device, progress=_show, **options)
        path = winners.path_for(device.capabilities)
    if not contests:
        print("Nothing to tune: no variants that it can run differ only in tunable constants.")
        return 0
    won = [contest for contest in contests if contest.winner]
    changed = sum(contest.winner is not contest.candidates[0].kernel for contest in won)
    rejected = sum(bool(each.problem) for contest in contests for each in contest.candidates)
    print(f"\n{counted(len(won), 'winner')}, {changed} not the default; {rejected} rejected.")
    if won:
        print(f"Stored in {path}")
    if won and target:
        print(f"Stored for {target.name} in {Path(args.project, WINNERS_FILE)}")
        print("The next build puts them into the library.")
    return int(bool(rejected))


def _show(contest: "Contest") -> None:
    kernels = [each.kernel for each in contest.candidates]
    first = kernels[0]
    varying = {
        name
        for kernel in kernels
        for name, value in kernel.constants.items()
        if any(repr(other.constants.get(name)) != repr(value) for other in kernels)
    }
    shared = {**first.axes, **first.constants}.items()
    print(
        f"\n{first.family}", *(f"{name}={value}" for name, value in shared if name not in varying)
    )
    labels = [" ".join(f"{n}={v}" for n, v in k.constants.items() if n in varying) for k in kernels]
    for label, each in zip(labels, contest.candidates, strict=True):
        untimed = "rejected" if each.problem else "not timed"
        time = untimed if each.seconds is None else f"{each.seconds * 1e6:,.1f} us"
        roles = ["default"] * (each.kernel is first) + ["winner"] * (each.kernel is contest.winner)
        print(f"  {label:{max(map(len, labels))}}  {time:>14}  {', '.join(roles)}".rstrip())
        if each.problem:
            print(textwrap.indent(each.problem, " " * 6))
        elif each.seconds is None:
            print("      Its `when` does not hold for the workload.")
    print(end="", flush=True)
