"""Pipeline layouts, and pools of the descriptor sets that fill them."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from shaderloom.core.capabilities import Needs
from shaderloom.core.errors import UnsupportedError
from shaderloom.registry.interface import DESCRIPTOR_TYPES, Binding, descriptor_counts
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.api import CData
from shaderloom.runtime.checking import Checker
from shaderloom.runtime.context import Context
from shaderloom.runtime.memory import DESCRIPTOR_BYTES, Fit

_SETS_PER_POOL = 64

SetSignature = tuple[tuple[int, str], ...]
"""The binding number and the kind of each descriptor in a set."""
DescriptorSet = tuple[CData, CData, CData]
"""A set, a pointer to it, and the array that the pointer leads into."""


@dataclass(frozen=True, slots=True)
class BindingPoint:
    """A binding, in the form that a launch needs."""

    binding: Binding
    label: str
    writes: bool
    fit: Fit


class SetLayout:
    """One descriptor set layout, with its update template and its sets that are not in use."""

    def __init__(self, context: Context, signature: SetSignature, sampler: CData) -> None:
        self._context = context
        self.spare: list[DescriptorSet] = []
        api = context.api
        self._counts = Counter(DESCRIPTOR_TYPES[kind] for _, kind in signature)
        bindings = [
            api.struct(
                "VkDescriptorSetLayoutBinding",
                binding=number,
                descriptorType=DESCRIPTOR_TYPES[kind],
                descriptorCount=1,
                stageFlags=api.vk.VK_SHADER_STAGE_COMPUTE_BIT,
                pImmutableSamplers=[sampler] if kind == "sampler" else api.null,
            )
            for number, kind in signature
        ]
        self.handle = context.create(
            "DescriptorSetLayout", bindingCount=len(bindings), pBindings=bindings
        )
        entries = [
            (number, 0, 1, DESCRIPTOR_TYPES[kind], index * DESCRIPTOR_BYTES, DESCRIPTOR_BYTES)
            for index, (number, kind) in enumerate(signature)
        ]
        if entries:
            self.template = context.create(
                "DescriptorUpdateTemplate",
                descriptorUpdateEntryCount=len(entries),
                pDescriptorUpdateEntries=entries,
                descriptorSetLayout=self.handle,
            )

    def grow(self) -> DescriptorSet:
        """Make more sets, and take one of them."""
        context, api = self._context, self._context.api
        sizes = [(kind, count * _SETS_PER_POOL) for kind, count in self._counts.items()]
        pool = context.create(
            "DescriptorPool", maxSets=_SETS_PER_POOL, poolSizeCount=len(sizes), pPoolSizes=sizes
        )
        info = api.struct(
            "VkDescriptorSetAllocateInfo",
            descriptorPool=pool,
            descriptorSetCount=_SETS_PER_POOL,
            pSetLayouts=[self.handle] * _SETS_PER_POOL,
        )
        sets = api.ffi.new("VkDescriptorSet[]", _SETS_PER_POOL)
        try:
            context.call("vkAllocateDescriptorSets", context.handle, info, sets)
        except BaseException:
            context.destroy(pool)
            raise
        self.spare += [(sets[index], sets + index, sets) for index in range(_SETS_PER_POOL)]
        return self.spare.pop()


@dataclass(frozen=True, slots=True)
class Layout:
    handle: CData
    sets: tuple[tuple[int, SetLayout, slice], ...]
    """For each set that has bindings: its number, its layout, and its bytes of the descriptors."""


class Layouts:
    """Kernels with alike bindings share their layouts, and so their descriptor sets."""

    def __init__(self, context: Context, checker: Checker | None) -> None:
        self._context, self._checker = context, checker
        self._sets: dict[SetSignature, SetLayout] = {}
        self._layouts: dict[tuple[tuple[SetSignature, ...], int], Layout] = {}
        self._fits: dict[Fit, Fit] = {}
        self._signatures: dict[Hashable, object] = {}
        self._sampler: CData = None

    def slots(self, kernel: Kernel) -> tuple[BindingPoint, ...]:
        """Return the kernel's bindings, by set and then by number."""
        bindings = sorted(kernel.interface.bindings, key=lambda each: (each.set, each.binding))
        if self._checker:
            bindings += self._checker.bindings(kernel).values()
        return tuple(self._slot(kernel, binding) for binding in bindings)

    def signature(self, slots: Sequence[BindingPoint]) -> object:
        """Return one object for all slots that take and use memories alike."""
        key = tuple(
            (x.binding.set, x.binding.binding, x.binding.kind, x.writes, x.fit) for x in slots
        )
        return self._signatures.setdefault(key, object())

    def layout(self, kernel: Kernel) -> Layout:
        bindings = [slot.binding for slot in self.slots(kernel)]
        signatures = tuple(
            tuple((each.binding, each.kind) for each in bindings if each.set == number)
            for number in range(bindings[-1].set + 1 if bindings else 0)
        )
        key = signatures, kernel.interface.push_bytes + -kernel.interface.push_bytes % 4
        if key not in self._layouts:
            # The checks' own bindings do not count against a limit that the user has lowered.
            hardware = self._context.adapter.capabilities
            if lacking := hardware.lacks(Needs(**descriptor_counts(bindings))):
                raise UnsupportedError(
                    f"Checked, {kernel.name} needs {', '.join(lacking)} of {hardware.name}."
                )
            self._layouts[key] = self._create(*key)
        return self._layouts[key]

    def _slot(self, kernel: Kernel, binding: Binding) -> BindingPoint:
        limits = self._context.capabilities.limits
        storage = {2: "texture2d", 3: "texture"}.get(binding.dimensions, "buffer")
        if binding.kind == "uniform_buffer":
            fit = Fit(self._context, storage, 0, 16, 16, limits["maxUniformBufferRange"], True)
        else:
            head, stride = (binding.size, binding.stride) if binding.stride else (0, 4)
            least = 1 if binding.measured or self._checker else stride
            fit = Fit(self._context, storage, head, stride, least, limits["maxStorageBufferRange"])
        label = f"'{binding.name}' of {kernel.name}"
        return BindingPoint(binding, label, binding.writes, self._fits.setdefault(fit, fit))

    def _create(self, signatures: tuple[SetSignature, ...], push_bytes: int) -> Layout:
        sets, first = [], 0
        for number, signature in enumerate(signatures):
            if signature not in self._sets:
                sampled = any(kind == "sampler" for _, kind in signature)
                sampler = self._nearest_sampler() if sampled else None
                self._sets[signature] = SetLayout(self._context, signature, sampler)
            if signature:
                stop = first + len(signature) * DESCRIPTOR_BYTES
                sets.append((number, self._sets[signature], slice(first, stop)))
                first = stop
        handle = self._context.create(
            "PipelineLayout",
            setLayoutCount=len(signatures),
            pSetLayouts=[self._sets[signature].handle for signature in signatures],
            pushConstantRangeCount=int(push_bytes > 0),
            pPushConstantRanges=[(self._context.api.vk.VK_SHADER_STAGE_COMPUTE_BIT, 0, push_bytes)],
        )
        return Layout(handle, tuple(sets))

    def _nearest_sampler(self) -> CData:
        if self._sampler is None:
            clamp = self._context.api.vk.VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE
            self._sampler = self._context.create(
                "Sampler", addressModeU=clamp, addressModeV=clamp, addressModeW=clamp
            )
        return self._sampler
