"""Where the outcome of tuning goes: into the cache, and on request into the project."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

from shaderloom.build.cache import Cache, key_of
from shaderloom.build.shipping import Shipped, read_shipped, replace_shipped
from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import ArgumentError
from shaderloom.core.profiles import profile_names, read_profiles
from shaderloom.registry import Kernel, winners
from shaderloom.registry.registry import forget_device_lookups

Ship = bool | str | PathLike[str]
"""Whether to ship for the device that is tuned; or else a profile of the device to ship for."""


class Store:
    def __init__(
        self, device: Capabilities, project: str | PathLike[str] | None, ship: Ship
    ) -> None:
        self._device, self._target = device, shipping_target(device, ship)
        self._root = Path(project or "").expanduser().resolve()
        if self._target:
            if project is None:
                raise ArgumentError("Winners are shipped in a kernel project. Name its folder.")
            read_shipped(self._root)  # A damaged file is reported before the timing.

    def replace(
        self,
        stale: Sequence[Kernel],
        best_first: Sequence[Kernel] = (),
        rejected: Sequence[Kernel] = (),
    ) -> None:
        """Drop what is known about the `stale` variants, and store their new ranking."""
        keys = [(each.digest, each.name) for each in stale]
        winners.replace(self._device, keys, _rankings(best_first, rejected))
        forget_device_lookups()
        if not (target := self._target):
            return
        # The C lookup cannot tell what a device runs, so the ranking says.
        unrunnable = [each for each in stale if target.lacks(each.needs)]
        rankings = _rankings(
            [each for each in best_first if each not in unrunnable],
            list(dict.fromkeys([*rejected, *unrunnable])),
        )
        tuned_on = f"{self._device.name}, {self._device.driver}"
        fresh = [Shipped(target.name, tuned_on, each) for each in rankings]
        with Cache().lock(key_of("winners", str(self._root))):
            replace_shipped(self._root, target.name, [each.name for each in stale], fresh)


def shipping_target(device: Capabilities, ship: Ship) -> Capabilities | None:
    """A profile lists every device of a machine, and one timing speaks for one of them."""
    if isinstance(ship, bool):
        return device if ship else None
    if not isinstance(ship, str | PathLike):
        raise ArgumentError(f"ship takes True, False or the path of a profile, not {ship!r}.")
    listed = {each.name: each for each in read_profiles(Path(ship).expanduser())}
    meant = [listed[device.name]] if device.name in listed else list(listed.values())
    if len(meant) != 1:
        raise ArgumentError(
            f"{ship} lists {', '.join(listed) or 'no device'}, and {device.name} is being tuned. "
            "Leave in the profile only the device that the winners are for."
        )
    if not meant[0].driver and meant[0].name in profile_names():
        raise ArgumentError(
            f"Winners go by a device's name, and {ship} is a baseline, not a device."
        )
    return meant[0]


def _rankings(best_first: Sequence[Kernel], rejected: Sequence[Kernel]) -> list[winners.Ranking]:
    best, others = (tuple(kernel.name for kernel in each) for each in (best_first, rejected))
    return [winners.Ranking(best_first[0].digest, best, others)] if best_first else []
