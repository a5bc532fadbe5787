"""What a driver's compiler says of a pipeline, through VK_KHR_pipeline_executable_properties."""

from shaderloom.runtime.api import Api, CData
from shaderloom.runtime.instance import Instance

EXTENSION = "VK_KHR_pipeline_executable_properties"
CAPTURE = 0x40
"""VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR."""
Statistics = dict[str, bool | int | float]

# The member of the value's union, by VkPipelineExecutableStatisticFormatKHR.
_MEMBERS = ("b32", "i64", "u64", "f64")


def feature(api: Api) -> CData:
    return api.struct(
        "VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR", pipelineExecutableInfo=True
    )


def read(instance: Instance, device: CData, pipeline: CData) -> Statistics:
    """By the driver's own names. Of several executables, each statistic is the largest."""
    api = instance.api

    def listed(name: str, item: str, info: CData) -> list[CData]:
        return api.enumerate(name, item, device, info, function=instance.function(name))

    executables = listed(
        "vkGetPipelineExecutablePropertiesKHR",
        "VkPipelineExecutablePropertiesKHR",
        api.struct("VkPipelineInfoKHR", pipeline=pipeline),
    )
    found: Statistics = {}
    for index in range(len(executables)):
        info = api.struct("VkPipelineExecutableInfoKHR", pipeline=pipeline, executableIndex=index)
        item = "VkPipelineExecutableStatisticKHR"
        for each in listed("vkGetPipelineExecutableStatisticsKHR", item, info):
            name, value = api.text(each.name), getattr(each.value, _MEMBERS[each.format])
            value = value if each.format else bool(value)
            found[name] = max(value, found.get(name, value))
    return found
