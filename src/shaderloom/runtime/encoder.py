"""Writes commands into a command buffer, with a barrier wherever there is a hazard."""

from collections.abc import Callable, Sequence
from functools import partial

from shaderloom.core.errors import ArgumentError
from shaderloom.runtime.api import CData
from shaderloom.runtime.binder import Launch
from shaderloom.runtime.context import Context
from shaderloom.runtime.descriptors import BoundSets, TakenSet, describe, give_back, write_sets
from shaderloom.runtime.memory import Buffer, Image, Memory
from shaderloom.runtime.ranges import Hazards, Span, boxes

Step = tuple[int, BoundSets, bool]
"""The index of a launch, its sets, and whether it must wait for those before it."""

# Spelt out, because a launch has no time to look them up.
_BIND_POINT_COMPUTE = 1
_SHADER_STAGE_COMPUTE = 0x20
_GENERAL = 1
_COLOR_LAYER = (1, 0, 0, 1)


class Encoder:
    def __init__(self, context: Context, hazards: Hazards, replays: bool = False) -> None:
        self._context, self._hazards, self._replays = context, hazards, replays
        api, vk = context.api, context.api.vk
        self._api, self._lib, self._null = api, api.lib, api.null
        self._sets: list[TakenSet] = []
        self._bound: CData = None
        self._pushed = b""
        self._ended: list[int] = []
        self.dispatches = self.barriers = 0

        self._stages = vk.VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | vk.VK_PIPELINE_STAGE_TRANSFER_BIT
        writes = vk.VK_ACCESS_SHADER_WRITE_BIT | vk.VK_ACCESS_TRANSFER_WRITE_BIT
        reads = vk.VK_ACCESS_SHADER_READ_BIT | vk.VK_ACCESS_TRANSFER_READ_BIT
        self._accesses = writes | reads | vk.VK_ACCESS_UNIFORM_READ_BIT
        with_counts = self._accesses | vk.VK_ACCESS_INDIRECT_COMMAND_READ_BIT
        self._to_device, self._to_counts, self._to_host = (
            api.struct("VkMemoryBarrier", srcAccessMask=writes, dstAccessMask=accesses)
            for accesses in (self._accesses, with_counts, vk.VK_ACCESS_HOST_READ_BIT)
        )

        self._beginning = api.struct("VkCommandBufferBeginInfo")
        self._pool = context.create("CommandPool", queueFamilyIndex=context.adapter.queue_family)
        try:
            self._allocate()
        except BaseException:
            context.destroy(self._pool)
            raise

    def _allocate(self) -> None:
        api, context = self._api, self._context
        info = api.struct(
            "VkCommandBufferAllocateInfo", commandPool=self._pool, commandBufferCount=1
        )
        created = api.ffi.new("VkCommandBuffer *")
        context.call("vkAllocateCommandBuffers", context.handle, info, created)
        self.handle = created[0]
        self._device_barrier = self._plain_barrier = self._barrier_to(self._stages, self._to_device)

    def _barrier_to(self, stages: int, barrier: CData) -> Callable[[], None]:
        arguments = self.handle, self._stages, stages, 0, 1, barrier, 0, self._null, 0, self._null
        return partial(self._lib.vkCmdPipelineBarrier, *arguments)

    def begin(self, usage: int) -> None:
        context = self._context
        context.call("vkResetCommandPool", context.handle, self._pool, 0)
        self._beginning.flags = usage
        context.call("vkBeginCommandBuffer", self.handle, self._beginning)
        self._bound, self._ended, self._device_barrier = None, [], self._plain_barrier
        self.dispatches = self.barriers = 0

    def begin_another(self) -> None:
        """Go on in a new command buffer. Earlier ones stay valid until the encoder is destroyed."""
        self._allocate()
        self._context.call("vkBeginCommandBuffer", self.handle, self._beginning)
        self._bound, self._ended = None, []

    def end(self, to_host: bool = True) -> None:
        """Finish, by default making what was written visible to the host. It can be repeated."""
        if to_host and not self._ended:
            self._barrier_to(self._api.vk.VK_PIPELINE_STAGE_HOST_BIT, self._to_host)()
        self._context.call_once(self._ended, "vkEndCommandBuffer", self.handle)

    def recycle(self) -> None:
        """Give the descriptor sets back, once the device is done with the commands."""
        give_back(self._sets)

    def destroy(self) -> None:
        self.recycle()
        self._context.destroy(self._pool)

    def barrier(self) -> None:
        self._device_barrier()
        self._hazards.clear()
        self.barriers += 1

    def launch(
        self,
        launch: Launch,
        memories: Sequence[Memory],
        stamp: "Callable[[Encoder], None] | None" = None,
    ) -> None:
        """Take one memory for each of the kernel's slots. A refusal records nothing."""
        descriptors, reads, writes = describe(self._context, launch, memories)
        if launch.pipeline:
            sets = write_sets(self._context, launch.pipeline.layout, descriptors, self._sets)
            if unbound := launch.unbound:
                # An address may be taken between the recording and a replay.
                unbound.add_spans(reads, writes, self._replays or bool(self._context.exposed))
                if unbound.counts and self._device_barrier is self._plain_barrier:
                    self._widen_barriers()
            self._hazards.admit(reads, writes, self.barrier)
            self._dispatch((launch,), ((0, sets, False),), stamp)

    def _widen_barriers(self) -> None:
        """Make this command buffer's barriers, from one now on, hold for indirect dispatches too.

        They then stall a GPU's command processor, so the others do without.
        """
        stages = self._stages | self._api.vk.VK_PIPELINE_STAGE_DRAW_INDIRECT_BIT
        wide = self._barrier_to(stages, self._to_counts)
        wide()
        self._device_barrier = wide
        self._hazards.clear()
        self.barriers += 1

    def bundle(
        self,
        launches: Sequence[Launch],
        steps: Sequence[Step],
        hazards: Hazards,
        stamp: "Callable[[Encoder], None] | None" = None,
    ) -> None:
        """Add steps that have their own barriers, and that leave `hazards`."""
        if self._hazards:
            self.barrier()
        self._dispatch(launches, steps, stamp)
        self._hazards.copy_from(hazards)

    def _dispatch(
        self,
        launches: Sequence[Launch],
        steps: Sequence[Step],
        stamp: "Callable[[Encoder], None] | None",
    ) -> None:
        """With `stamp`, each launch runs alone, between two timestamps."""
        lib, commands, null = self._lib, self.handle, self._null
        for index, sets, waits in steps:
            launch = launches[index]
            assert launch.pipeline is not None
            handle, layout = launch.pipeline.handle, launch.pipeline.layout
            # What is bound or pushed is forgotten first, in case Ctrl-C follows the command.
            if handle is not self._bound:
                self._bound, self._pushed = None, b""
                lib.vkCmdBindPipeline(commands, _BIND_POINT_COMPUTE, handle)
                self._bound = handle
            for number, pointer in sets:
                lib.vkCmdBindDescriptorSets(
                    commands, _BIND_POINT_COMPUTE, layout.handle, number, 1, pointer, 0, null
                )
            if stamp:
                self._device_barrier()
                stamp(self)
                waits = False
            for push, x, y, z in launch.pieces:
                if waits:
                    self._device_barrier()
                    self.barriers += 1
                if push != self._pushed:
                    self._pushed = b""
                    lib.vkCmdPushConstants(
                        commands, layout.handle, _SHADER_STAGE_COMPUTE, 0, len(push), push
                    )
                    self._pushed = push
                if (unbound := launch.unbound) and (counts := unbound.counts):
                    offset = counts.offset + unbound.counts_offset
                    lib.vkCmdDispatchIndirect(commands, counts.block.buffer, offset)
                else:
                    lib.vkCmdDispatch(commands, x, y, z)
                self.dispatches += 1
                # The pieces of one launch write the same bindings.
                waits = True
            if stamp:
                stamp(self)

    def copy(
        self,
        source: Memory,
        target: Memory,
        nbytes: int,
        source_offset: int = 0,
        target_offset: int = 0,
    ) -> None:
        """Copy bytes. With an image, offsets are whole texels and `nbytes` rounds up to them."""
        if not nbytes:
            return
        lib, commands = self._lib, self.handle
        read, written = _span(source, source_offset, nbytes), _span(target, target_offset, nbytes)
        self._hazards.admit([read], [written], self.barrier)
        match source, target:
            case Buffer(), Buffer():
                region = source.offset + source_offset, target.offset + target_offset, nbytes
                lib.vkCmdCopyBuffer(commands, source.block.buffer, target.block.buffer, 1, [region])
            case Buffer(), Image():
                regions = _regions(target, target_offset, source.offset + source_offset, nbytes)
                lib.vkCmdCopyBufferToImage(
                    commands, source.block.buffer, target.handle, _GENERAL, len(regions), regions
                )
            case Image(), Buffer():
                regions = _regions(source, source_offset, target.offset + target_offset, nbytes)
                lib.vkCmdCopyImageToBuffer(
                    commands, source.handle, _GENERAL, target.block.buffer, len(regions), regions
                )
            case Image(), Image():
                regions = [
                    (layer, corner, layer, corner, size)
                    for *_, layer, corner, size in _regions(source, source_offset, 0, nbytes)
                ]
                lib.vkCmdCopyImage(
                    commands,
                    source.handle,
                    _GENERAL,
                    target.handle,
                    _GENERAL,
                    len(regions),
                    regions,
                )

    def initialize(self, image: CData, subresources: tuple[int, ...]) -> None:
        """Bring a new image into the general layout, without waiting for earlier commands."""
        vk, null = self._api.vk, self._null
        change = self._api.struct(
            "VkImageMemoryBarrier",
            dstAccessMask=self._accesses,
            newLayout=_GENERAL,
            srcQueueFamilyIndex=0xFFFFFFFF,
            dstQueueFamilyIndex=0xFFFFFFFF,
            image=image,
            subresourceRange=subresources,
        )
        top = vk.VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT
        self._lib.vkCmdPipelineBarrier(
            self.handle, top, self._stages, 0, 0, null, 0, null, 1, change
        )

    def timestamp(self, pool: CData, index: int) -> None:
        """Note when all earlier commands have finished."""
        self._lib.vkCmdResetQueryPool(self.handle, pool, index, 1)
        bottom = self._api.vk.VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        self._lib.vkCmdWriteTimestamp(self.handle, bottom, pool, index)


def checked_copy_size(context: Context, source: Memory, target: Memory, nbytes: int | None) -> int:
    """Return how many bytes a caller's copy moves, if it is a valid one."""
    for memory in (source, target):
        if not isinstance(memory, Memory):
            raise ArgumentError(f"A copy takes memories, such as tensor.memory, not {memory!r}.")
        if memory.context is not context:
            raise ArgumentError("A copy was given memory of another device.")
    most = min(source.nbytes, target.nbytes)
    nbytes = most if nbytes is None else nbytes
    if not (hasattr(nbytes, "__index__") and 0 <= nbytes <= most):
        raise ArgumentError(f"{nbytes} bytes cannot be copied from {source} to {target}.")
    (start, end), (other_start, other_end) = _span(source, 0, nbytes), _span(target, 0, nbytes)
    if start < other_end and other_start < end:
        raise ArgumentError("The source and the target of a copy overlap.")
    if isinstance(source, Image) and isinstance(target, Image):
        ends = {(image.storage, image.extent, image.format) for image in (source, target)}
        if len(ends) > 1:
            raise ArgumentError("A copy between textures needs one extent and one format.")
    return nbytes


def _span(memory: Memory, offset: int, nbytes: int) -> Span:
    start = memory.span[0] + offset
    return memory.span if isinstance(memory, Image) else (start, start + nbytes)


def _regions(
    image: Image, offset: int, buffer_offset: int, nbytes: int
) -> list[tuple[object, ...]]:
    """Return the `VkBufferImageCopy` regions for a run of texels."""
    first = offset // image.texel_bytes
    regions: list[tuple[object, ...]] = []
    for corner, size in boxes(image.extent[::-1], first, first - (-nbytes // image.texel_bytes)):
        regions.append((buffer_offset, 0, 0, _COLOR_LAYER, corner[::-1], size[::-1]))
        buffer_offset += size[0] * size[1] * size[2] * image.texel_bytes
    return regions
