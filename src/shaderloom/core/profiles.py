"""Device profiles: capabilities as JSON, to plan for a device that is somewhere else."""

import json
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

from shaderloom.core.capabilities import Capabilities, CooperativeMatrix
from shaderloom.core.documents import read_document
from shaderloom.core.errors import ArgumentError, did_you_mean

FORMAT = "shaderloom device profiles"
VERSION = 1
Profile = str | PathLike | Capabilities  # type: ignore[type-arg]
"""A device, the name of a profile in the package, or a file from `shaderloom devices --json`."""

PACKAGED = Path(__file__).parent.parent / "profiles"
_NEEDED_LIMITS = {
    "maxComputeSharedMemorySize": int,
    "maxComputeWorkGroupCount": tuple,
    "maxComputeWorkGroupInvocations": int,
    "maxComputeWorkGroupSize": tuple,
    "maxImageDimension2D": int,
    "maxImageDimension3D": int,
    "maxPushConstantsSize": int,
    "maxStorageBufferRange": int,
}


def format_profiles(devices: Iterable[Capabilities]) -> str:
    records = [
        {
            "name": device.name,
            "kind": device.kind,
            "driver": device.driver,
            "vulkan": device.vulkan,
            "subgroup_sizes": device.subgroup_sizes,
            "features": sorted(device.features),
            "cooperative_matrices": [matrix._asdict() for matrix in device.cooperative_matrices],
            "limits": dict(sorted(device.limits.items())),
            **({} if device.extensions is None else {"extensions": sorted(device.extensions)}),
        }
        for device in devices
    ]
    return json.dumps({"format": FORMAT, "version": VERSION, "devices": records}, indent=2)


def profile_names() -> list[str]:
    return sorted(path.stem for path in PACKAGED.glob("*.json"))


def profile_path(profile: str | PathLike[str]) -> Path:
    """A file of that name comes before a profile in the package."""
    path, names = Path(profile).expanduser(), profile_names()
    if path.is_file() or len(path.parts) > 1:
        return path
    if (name := path.name.strip().lower()) in names:
        return PACKAGED / f"{name}.json"
    if (name and path.exists()) or path.suffix.lower() == ".json":
        return path
    raise ArgumentError(
        f"'{profile}' is neither a file nor the name of a profile.{did_you_mean(name, names)} "
        f"The profiles are {', '.join(names)}."
    )


def devices_of(profile: Profile) -> list[Capabilities]:
    if not isinstance(profile, Profile):
        raise ArgumentError(f"A profile is a name, a path or capabilities, not {profile!r}.")
    devices = [profile] if isinstance(profile, Capabilities) else read_profiles(profile)
    if not devices:
        raise ArgumentError(f"{profile} lists no device.")
    return devices


def read_profiles(profile: str | PathLike[str]) -> list[Capabilities]:
    """Read a profile of the package, or what `shaderloom devices --json` wrote."""
    path = profile_path(profile)
    document = read_document(
        path, FORMAT, VERSION, what="a device profile", writer="shaderloom devices --json"
    )
    try:
        return [_device(record) for record in _many(document["devices"], dict, "devices")]
    except KeyError as error:
        raise ArgumentError(f"{path} lacks {error}.") from None
    except ValueError as error:
        raise ArgumentError(f"{path} is damaged: {error}.") from None


def _device(record: dict[str, Any]) -> Capabilities:
    limits = {
        name: _many(value, (int, float), name)
        if isinstance(value, list)
        else _one(value, (int, float), name)
        for name, value in _one(record["limits"], dict, "limits").items()
    }
    for name, kind in _NEEDED_LIMITS.items():
        values = _many(limits[name], int, name, 3) if kind is tuple else [limits[name]]
        if any(_one(value, int, name) < 1 for value in values):
            raise ValueError(f"{name} is not positive")
    matrices = _many(record["cooperative_matrices"], dict, "cooperative_matrices")
    kinds = CooperativeMatrix.__annotations__.items()
    sizes = _many(record["subgroup_sizes"], int, "subgroup_sizes")
    extensions = record.get("extensions")
    if not sizes:
        raise ValueError("subgroup_sizes is empty")
    return Capabilities(
        name=_one(record["name"], str, "name"),
        vulkan=_many(record["vulkan"], int, "vulkan", 2),
        features=frozenset(_many(record["features"], str, "features")),
        limits=limits,
        subgroup_sizes=sizes,
        cooperative_matrices=tuple(
            CooperativeMatrix(*(_one(matrix[key], kind, key) for key, kind in kinds))
            for matrix in matrices
        ),
        kind=_one(record["kind"], str, "kind"),
        driver=_one(record["driver"], str, "driver"),
        extensions=None if extensions is None else frozenset(_many(extensions, str, "extensions")),
    )


def _one(value: Any, kind: type | tuple[type, ...], name: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{name} cannot hold {value!r:.40}")
    return value


def _many(values: Any, kind: type | tuple[type, ...], name: str, count: int = 0) -> Any:
    if len(_one(values, (list, tuple), name)) != count and count:
        raise ValueError(f"{name} needs {count} values")
    return tuple(_one(value, kind, name) for value in values)
