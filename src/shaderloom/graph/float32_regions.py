"""Finds what `force_fp16` must leave in float32.

A model that is written for 16 bits casts to float32 around its statistics and its angles. In a
float32 model those casts do nothing and are gone, so the regions are found by their structure.
"""

import math
from collections.abc import Iterable

import numpy as np

from shaderloom.core.dtypes import float32, int32, int64
from shaderloom.core.sizes import Size
from shaderloom.graph.ir import IR, Node, Ref, refs_in
from shaderloom.graph.passes import foldable
from shaderloom.ops.planning.arguments import leaves
from shaderloom.ops.planning.operator import Trait

FLOAT16_MAX, FLOAT32_MAX = float(np.finfo(np.float16).max), float(np.finfo(np.float32).max)
_FLOAT16_TINY = float(np.finfo(np.float16).smallest_normal)

MOVES = Trait.MOVES | Trait.RESHAPE | Trait.STRIDED_VIEW
_RUNNING = ("running_mean", "running_var")
WIDE_ARGUMENTS = ("attn_mask", *_RUNNING)
"""Operators take these in float32, whatever their other operands are."""

# A region grows over these. Any other operator, such as a GEMM, ends it.
_LIGHT = Trait.ELEMENTWISE | Trait.FILLS | Trait.REDUCES | MOVES


def float32_regions(ir: IR) -> tuple[set[Node], set[Ref]]:
    """The nodes that compute in float32, and the constants that are stored in it."""
    finder = _Finder(ir)
    finder.keep_statistics()
    finder.keep_angles()
    finder.keep_masks()
    finder.kept.update(node for node in ir.nodes if node.matches(Trait.COUNTS))
    finder.keep_operands()
    finder.round_comparisons()
    return finder.kept | _coordinate_arithmetic(ir), finder.constants


def _wide(refs: Iterable[Ref]) -> list[Ref]:
    return [ref for ref in refs if ref.dtype is float32]


def _is_scalar(ref: Ref) -> bool:
    return all(isinstance(size, int) and size == 1 for size in ref.shape)


def _magnitudes(*nodes: Node) -> list[float]:
    given = leaves([node.arguments for node in nodes])
    return [abs(leaf) for leaf in given if type(leaf) in (int, float)]


def _saturates(node: Node) -> bool:
    """Whether it fills with float32's largest magnitude, which becomes float16's."""
    return node.matches(Trait.FILLS) and FLOAT32_MAX in _magnitudes(node)


def _is_matmul(node: Node) -> bool:
    return node.matches(Trait.EPILOGUE) and len(node.inputs) == 2 and "weight" not in node.arguments


def _is_outer_product(node: Node) -> bool:
    """As that of positions and frequencies."""
    return _is_matmul(node) and node.inputs[0].shape[-1:] == (1,)


def _is_dot_product(node: Node) -> bool:
    """As `einsum` spells a sum of squares."""
    return _is_matmul(node) and all(size == 1 for size in node.outputs[0].shape[-2:])


class _Finder:
    def __init__(self, ir: IR) -> None:
        self.kept: set[Node] = set()
        self.constants: set[Ref] = set()
        self._ir, self._producers, self._users = ir, ir.producers(), ir.users()
        self._order = {node: number for number, node in enumerate(ir.nodes)}
        self._statistics: set[Ref] = set()
        # What no input's values reach: weights, literals, and what is computed from them.
        self._fixed = set(ir.constants)
        for node in ir.nodes:
            if node.is_operator and self._fixed.issuperset(node.inputs):
                self._fixed.update(node.outputs)

    def keep_statistics(self) -> None:
        """Keep each reduction, from the squares that it sums to where it is applied.

        An epsilon that float16 would lose marks a denominator, which is kept in the same way.
        """
        for node in self._ir.nodes:
            running = refs_in([node.arguments.get(name) for name in _RUNNING])
            self.constants |= set(_wide(running)) & self._ir.constants.keys()
            sums = node.matches(Trait.ACCUMULATES) or _is_dot_product(node)
            reduces = sums or node.matches(Trait.REDUCES)
            if not _wide(node.inputs) or not (reduces or self._adds_epsilon(node)):
                continue
            after, statistics = self._applying(node)
            before = self._feeding(node, after)
            if reduces:
                needed = bool(before or (after and sums))
            else:
                needed = any(each.matches(Trait.WIDE_RANGE) for each in after)
            if needed:
                self.kept |= {node, *before, *after}
                self._statistics |= statistics

    def keep_angles(self) -> None:
        """Keep the arguments of sines and cosines, with their positions and frequencies."""

        def is_light(node: Node) -> bool:
            return node.matches(_LIGHT) or _is_outer_product(node) or not _wide(node.inputs)

        tables = set(self._ir.constants)
        for node in self._ir.nodes:
            if node.is_operator and is_light(node) and tables.issuperset(_wide(node.inputs)):
                tables.update(node.outputs)
        region: set[Node] = set()
        angles: set[Ref] = set()
        for node in reversed(self._ir.nodes):
            feeds = node.is_operator and is_light(node) and not angles.isdisjoint(node.outputs)
            # Activations that others read too, such as a residual stream, are rounded as usual.
            own = feeds and (tables.issuperset(node.outputs) or self._readers(node) <= region)
            if own or node.matches(Trait.PERIODIC):
                region.add(node)
                angles.update(_wide(node.inputs))
        self.kept |= region
        self.constants |= angles & self._ir.constants.keys()

    def keep_masks(self) -> None:
        """Keep a value such as -1e9 up to its softmax, where -inf would make a masked row NaN."""
        scores: set[Ref] = set()
        for node in reversed(self._ir.nodes):
            if node.matches(Trait.SOFTMAX) or (
                node.matches(_LIGHT) and not scores.isdisjoint(node.outputs)
            ):
                scores.update(_wide(node.inputs))
            elif node.matches(Trait.WIDE_RANGE) and node in self.kept and len(node.inputs) == 1:
                # The exponential of a decomposed softmax.
                scores.update(_wide(node.inputs))
            elif mask := node.arguments.get("attn_mask"):
                scores.update(_wide([mask]))

        masked = {ref for ref in scores if self._holds_overflow(ref)}
        self.constants |= masked
        for node in self._ir.nodes:
            leads = node.matches(_LIGHT) and not scores.isdisjoint(node.outputs)
            if leads and (not masked.isdisjoint(node.inputs) or self._overflows(node)):
                self.kept.add(node)
                masked.update(node.outputs)
            elif node.matches(Trait.SOFTMAX) and not masked.isdisjoint(node.inputs):
                self.kept |= {node, *self._scaling(node)}

    def keep_operands(self) -> None:
        """Keep what it costs nothing to leave unrounded, at the edges of the regions."""
        ir, folded = self._ir, set(foldable(self._ir))
        # What was never a float32 tensor of the model's: literals, counts, and casts to float32.
        unrounded = set(filter(_is_scalar, ir.constants))
        for node in ir.nodes:
            if node.is_operator and unrounded.issuperset(_wide(node.inputs)):
                unrounded.update(node.outputs)
            tests = node.matches(Trait.ELEMENTWISE | Trait.REDUCES) and not _wide(node.outputs)
            if tests and not self.kept.isdisjoint(self._sources(node)):
                self.kept.add(node)

        needed: set[Ref] = set()
        for node in reversed(ir.nodes):
            if outputs := _wide(node.outputs):
                exact = unrounded.issuperset(outputs) and self._readers(node) <= self.kept
                light = node.matches(_LIGHT) or (node.is_operator and not node.inputs)
                if light and (exact or not needed.isdisjoint(outputs)):
                    self.kept.add(node)
            if node in self.kept:
                scalars = [x for x in _wide(node.inputs) if _is_scalar(x) and x in self._fixed]
                needed.update(_wide(node.inputs) if node in folded else scalars)
        self.constants |= needed & ir.constants.keys()

    def round_comparisons(self) -> None:
        """Round both sides of `y == max_pool(y)`, since one has been rounded on its way."""
        for node in list(self.kept):
            sides = set(_wide(node.inputs)) - self._fixed
            if node.matches(Trait.ELEMENTWISE) and not _wide(node.outputs) and len(sides) > 1:
                exact = sides <= self._statistics and self._sources(node) <= self.kept
                if not exact:
                    self.kept.remove(node)

    def _applying(self, seed: Node) -> tuple[set[Node], set[Ref]]:
        """The nodes that finish a statistic and apply it, and the tensors that are statistics."""
        statistics, visited = set(_wide(seed.outputs)), list[Node]()
        waiting = self._readers(seed) if statistics else set()
        while waiting := waiting - {None}:
            waiting.remove(node := min(filter(None, waiting), key=self._order.__getitem__))
            # Among weights, the result is rounded once and is a weight like any other.
            if not node.matches(_LIGHT) or self._is_fixed(node) != self._is_fixed(seed):
                continue
            known = (statistics, self._statistics, self._fixed)
            if all(_is_scalar(x) or any(x in each for each in known) for x in _wide(node.inputs)):
                visited.append(node)
                if outputs := _wide(node.outputs):
                    statistics.update(outputs)
                    # A later reduction has a region of its own.
                    waiting |= set() if node.matches(Trait.REDUCES) else self._readers(node)
            elif node.matches(Trait.ELEMENTWISE):
                visited += [node, *self._scaling(node)]
        region: set[Node] = set()
        for node in reversed(visited):
            if node.matches(Trait.ELEMENTWISE | Trait.REDUCES) or self._readers(node) & region:
                region.add(node)
        return region, statistics

    def _scaling(self, node: Node) -> list[Node]:
        """The steps after a node that bring in only weights, as a norm's scale and shift do."""
        steps: list[Node] = []
        while _wide(node.outputs) and len(readers := self._readers(node)) == 1:
            (step,) = readers
            if not step or not step.matches(Trait.ELEMENTWISE) or _saturates(step):
                break
            if not self._fixed.issuperset(set(_wide(step.inputs)) - set(node.outputs)):
                break
            steps.append(node := step)
        return steps

    def _feeding(self, seed: Node, after: set[Node]) -> set[Node]:
        """The products, powers and exponentials that only a statistic reads, and what follows."""
        inside, visited = {seed, *after}, list[Node]()
        waiting = {source for node in inside for source in self._sources(node)} - inside
        while waiting:
            waiting.remove(node := max(waiting, key=self._order.__getitem__))
            if not node.matches(_LIGHT) or self._is_fixed(node) != self._is_fixed(seed):
                continue
            readers = self._readers(node)
            summed = seed in readers and (node.matches(Trait.WIDE_RANGE) or node in self.kept)
            if readers <= inside or summed:
                inside.add(node)
                visited.append(node)
                waiting |= set() if node in self.kept else self._sources(node) - inside
        region: set[Node] = set()
        for node in reversed(visited):
            if node in self.kept or node.matches(Trait.WIDE_RANGE) or self._sources(node) & region:
                region.add(node)
        # So is the difference that is squared or exponentiated.
        for node in visited:
            readers = self._readers(node)
            if node.matches(Trait.ELEMENTWISE) and len(readers) == 1 and readers <= region:
                region.add(node)
        return region

    def _readers(self, node: Node) -> set[Node | None]:
        """None stands for a use as a result."""
        return {user for ref in node.outputs for user in self._users.get(ref, ())}

    def _sources(self, node: Node) -> set[Node]:
        return {self._producers[ref] for ref in _wide(node.inputs) if ref in self._producers}

    def _is_fixed(self, node: Node) -> bool:
        return self._fixed.issuperset(node.outputs)

    def _adds_epsilon(self, node: Node) -> bool:
        if not node.matches(Trait.ELEMENTWISE) or node.matches(Trait.WIDE_RANGE):
            return False
        constants = self._ir.constants
        scalars = [constants[x].array for x in node.inputs if x in constants and _is_scalar(x)]
        fills = [each for each in self._sources(node) if not each.inputs]
        found = [abs(each.item()) for each in scalars] + _magnitudes(node, *fills)
        is_new = self._statistics.isdisjoint(node.outputs)
        return is_new and any(0 < each < _FLOAT16_TINY for each in found)

    def _overflows(self, node: Node) -> bool:
        if _saturates(node) and node not in self.kept:
            return False
        computes = node.matches(Trait.ELEMENTWISE | Trait.FILLS)
        return computes and any(FLOAT16_MAX < each < math.inf for each in _magnitudes(node))

    def _holds_overflow(self, ref: Ref) -> bool:
        if ref not in self._ir.constants:
            return False
        magnitudes = np.abs(self._ir.constants[ref].array)
        return bool(((magnitudes > FLOAT16_MAX) & (magnitudes < math.inf)).any())


def _coordinate_arithmetic(ir: IR) -> set[Node]:
    """The real arithmetic on sizes and indices, as in `interpolate`. float16 counts only to 2048.

    It reads no input and no weight. It leads to an integer, or is a size as a scalar, or is
    computed from those and from literals alone.
    """
    free = {ref for ref in ir.constants if not ref.dtype.is_floating_point}
    nodes = []
    for node in ir.nodes:
        if node.is_operator and free.issuperset(node.inputs):
            nodes.append(node)
            free.update(node.outputs)

    def floats(refs: Iterable[Ref]) -> set[Ref]:
        return {ref for ref in refs if ref.dtype.is_floating_point}

    scalars = {n.outputs[0]: n for n in nodes if not n.inputs and not n.outputs[0].ndim}
    sized = {n for n in scalars.values() if any(isinstance(x, Size) for x in leaves(n.arguments))}
    exact, needed = set(sized), set[Ref]()
    for node in reversed(nodes):
        indexes = node.op == "to" and node.outputs[0].dtype in (int32, int64)
        if indexes or not needed.isdisjoint(node.outputs):
            exact.add(node)
            needed |= floats(node.inputs)
    literals = {ref for ref, node in scalars.items() if node not in sized}
    held: set[Ref] = set()
    for node in nodes:
        read = floats(node.inputs) - literals
        if node in exact or (read and read <= held):
            exact |= {node, *(scalars[ref] for ref in literals.intersection(node.inputs))}
            held |= floats(node.outputs)
    return exact
