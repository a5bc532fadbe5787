"""The chain of feature structs with which a device is queried and created."""

from collections.abc import Collection

from shaderloom.core.features import GROUPS, Version
from shaderloom.runtime.api import Api, CData


class FeatureChain:
    """A chain of the feature structs that one device understands, to query it or to create it.

    Every such struct is `sType`, `pNext` and booleans, so the largest one stands in for them all.
    """

    def __init__(
        self,
        api: Api,
        version: Version,
        extensions: Collection[str],
        enable: Collection[str] | None = None,
    ) -> None:
        self.head = api.struct("VkPhysicalDeviceFeatures2")
        self._structs: dict[str | int, CData] = {"Features": self.head}
        self._flags: dict[str, CData] = {}
        for struct, extension, core, members in GROUPS:
            names = members.split()
            if enable is not None and not any(name in enable for name in names):
                continue
            if core and version >= core:
                struct = "Vulkan{}{}Features".format(*core)
            elif extension is None:
                # Vulkan 1.1's features have their common struct only from 1.2 on.
                if struct != "Features" and version >= (1, 2):
                    struct = "Vulkan11Features"
            elif extension not in extensions:
                continue
            flags = api.ffi.cast(
                "VkBool32 *", api.ffi.addressof(self._struct(api, struct).features)
            )
            order = names if isinstance(struct, int) else booleans(api, struct)
            for name in names:
                self._flags[name] = flag = flags + order.index(name)
                flag[0] = enable is not None and name in enable

    def present(self) -> set[str]:
        return {name for name, flag in self._flags.items() if flag[0]}

    def link(self, struct: CData) -> None:
        struct.pNext, self.head.pNext = self.head.pNext, struct
        self._structs[struct.sType] = struct

    def _struct(self, api: Api, struct: str | int) -> CData:
        if struct not in self._structs:
            name = f"VkPhysicalDevice{struct}"
            kind = struct if isinstance(struct, int) else api.structure_type(name)
            self._structs[struct] = api.struct("VkPhysicalDeviceFeatures2", sType=kind)
            self.link(self._structs[struct])
        return self._structs[struct]


def booleans(api: Api, struct: str) -> list[str]:
    members = api.members(f"VkPhysicalDevice{struct}")
    return [name for name in members if name not in ("sType", "pNext")]
