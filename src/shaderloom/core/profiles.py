"""Device profiles: capabilities as JSON, to plan for a device that is somewhere else."""

import json
from collections.abc import Iterable
from os import PathLike
from typing import Any

from shaderloom.core.capabilities import Capabilities, CooperativeMatrix
from shaderloom.core.documents import read_document
from shaderloom.core.errors import ArgumentError

FORMAT = "shaderloom device profiles"
VERSION = 1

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
        }
        for device in devices
    ]
    return json.dumps({"format": FORMAT, "version": VERSION, "devices": records}, indent=2)


def read_profiles(path: str | PathLike[str]) -> list[Capabilities]:
    """Read what `shaderloom devices --json` wrote."""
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
    )


def _one(value: Any, kind: type | tuple[type, ...], name: str) -> Any:
    if not isinstance(value, kind):
        raise ValueError(f"{name} cannot hold {value!r:.40}")
    return value


def _many(values: Any, kind: type | tuple[type, ...], name: str, count: int = 0) -> Any:
    if len(_one(values, (list, tuple), name)) != count and count:
        raise ValueError(f"{name} needs {count} values")
    return tuple(_one(value, kind, name) for value in values)
