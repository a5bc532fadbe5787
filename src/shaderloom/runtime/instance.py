"""The Vulkan instance, and the validation layer's messages."""

import functools
import sys
from typing import Any

from shaderloom.core.errors import DeviceError
from shaderloom.runtime import forks
from shaderloom.runtime.api import CData, load_api

NEWEST_VULKAN = (1, 3)

_LAYER = "VK_LAYER_KHRONOS_validation"
_PORTABILITY = "VK_KHR_portability_enumeration"

validation_messages: list[str] = []
"""Every warning and error of the validation layer, from all devices, until someone clears it."""


class Instance:
    """The driver writes each handle straight into it, so `close` finds all that was made."""

    def __init__(self, validate: bool, version: tuple[int, int] = NEWEST_VULKAN) -> None:
        self.version = version
        forks.check_can_open()
        self.api = api = load_api()
        self._handles = api.ffi.new("VkInstance *")
        self._messengers = api.ffi.new("VkDebugUtilsMessengerEXT *")
        self.device = api.ffi.new("VkDevice *")
        try:
            forks.owners[self] = None
            self._open(validate)
            if validate:
                self._listen()
        except BaseException:
            self.close()
            raise

    @property
    def handle(self) -> CData:
        return self._handles[0]

    @property
    def _messenger(self) -> CData:
        return self._messengers[0] or None

    def create(self, name: str, *arguments: Any, function: CData = None) -> None:
        """Call a function whose last argument points to one of its handles."""
        try:
            self.api.call(name, *arguments, function=function)
        except DeviceError:
            arguments[-1][0] = self.api.null
            raise

    def _open(self, validate: bool) -> None:
        api = self.api
        extensions = [name for name in self._extensions(api.null) if name == _PORTABILITY]
        flags = api.vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if extensions else 0
        layers = [_LAYER] if validate else []
        chain = api.null
        if validate:
            extension, settings = self._synchronization_checks()
            extensions += ["VK_EXT_debug_utils", extension]
            # Chained here, it also hears what is said while the instance is made and destroyed.
            chain = self._messenger_info(settings)
        major, minor = self.version
        info = api.struct(
            "VkInstanceCreateInfo",
            pNext=chain,
            flags=flags,
            pApplicationInfo=api.struct(
                "VkApplicationInfo", pEngineName=b"shaderloom", apiVersion=major << 22 | minor << 12
            ),
            enabledLayerCount=len(layers),
            ppEnabledLayerNames=api.strings(layers),
            enabledExtensionCount=len(extensions),
            ppEnabledExtensionNames=api.strings(extensions),
        )
        self.create("vkCreateInstance", info, api.null, self._handles)

    def function(self, name: str) -> CData:
        """Find an extension's function, which the loader does not export."""
        address = self.api.lib.vkGetInstanceProcAddr(self.handle, name.encode())
        if not address:
            raise DeviceError(f"The Vulkan loader lacks {name}.")
        return self.api.ffi.cast(f"PFN_{name}", address)

    def close(self) -> None:
        null, instance, messenger = self.api.null, self.handle, self._messenger
        if device := self.device[0]:
            self.device[0] = null
            self.api.lib.vkDestroyDevice(device, null)
        if messenger:
            destroy = self.function("vkDestroyDebugUtilsMessengerEXT")
            self._messengers[0] = null
            destroy(instance, messenger, null)
        if instance:
            self._handles[0] = null
            self.api.lib.vkDestroyInstance(instance, null)
        forks.owners.pop(self, None)

    def _extensions(self, layer: Any) -> set[str]:
        api = self.api
        found = api.enumerate(
            "vkEnumerateInstanceExtensionProperties", "VkExtensionProperties", layer
        )
        return {api.text(extension.extensionName) for extension in found}

    def _synchronization_checks(self) -> tuple[str, CData]:
        """Return the extension and the struct that turn them on in this version of the layer."""
        api, vk = self.api, self.api.vk
        layers = api.enumerate("vkEnumerateInstanceLayerProperties", "VkLayerProperties")
        if all(api.text(layer.layerName) != _LAYER for layer in layers):
            raise DeviceError(
                f"Validation was asked for, but {_LAYER} is missing. Run `apt install "
                "vulkan-validationlayers` or `conda install -c conda-forge "
                "vulkan-validation-layers`, or unset SHADERLOOM_VALIDATE."
            )
        if "VK_EXT_layer_settings" not in self._extensions(_LAYER.encode()):
            synchronization = vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT
            return "VK_EXT_validation_features", api.struct(
                "VkValidationFeaturesEXT",
                enabledValidationFeatureCount=1,
                pEnabledValidationFeatures=[synchronization],
            )
        settings = [
            api.struct(
                "VkLayerSettingEXT",
                pLayerName=_LAYER.encode(),
                pSettingName=name,
                type=vk.VK_LAYER_SETTING_TYPE_BOOL32_EXT,
                valueCount=1,
                pValues=api.ffi.new("VkBool32 *", 1),
            )
            for name in (b"validate_sync", b"syncval_shader_accesses_heuristic")
        ]
        return "VK_EXT_layer_settings", api.struct(
            "VkLayerSettingsCreateInfoEXT", settingCount=len(settings), pSettings=settings
        )

    def _messenger_info(self, chain: CData) -> CData:
        vk = self.api.vk
        return self.api.struct(
            "VkDebugUtilsMessengerCreateInfoEXT",
            pNext=chain,
            messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
            | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
            messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT
            | vk.VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
            pfnUserCallback=_callback(),
        )

    def _listen(self) -> None:
        api, name = self.api, "vkCreateDebugUtilsMessengerEXT"
        info, function = self._messenger_info(api.null), self.function(name)
        self.create(name, self.handle, info, api.null, self._messengers, function=function)


@functools.cache
def _callback() -> CData:
    api = load_api()

    def report(severity: int, kinds: int, data: CData, user_data: CData) -> int:
        label = f"[{api.text(data.pMessageIdName)}] " if data.pMessageIdName else ""
        message = label + api.text(data.pMessage)
        validation_messages.append(message)
        print(f"Vulkan validation: {message}", file=sys.stderr)
        return 0

    return api.ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", report)
