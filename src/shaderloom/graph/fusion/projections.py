"""A linear whose columns go separate ways takes in what follows each range of them, as parts.

That is elementwise steps, a gated activation, a rotary embedding, and the write to a cache. An
RMSNorm of each head needs all of a head's columns, so it takes a second kernel with parts.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np

from shaderloom.core.dtypes import int32
from shaderloom.graph.fusion.chains import fits, whole_term
from shaderloom.graph.fusion.editor import Editor, Rule
from shaderloom.graph.fusion.epilogues import after, rounded, steps_of
from shaderloom.graph.fusion.norms import ANY_NORM, norm_arguments
from shaderloom.graph.fusion.rotary import rotated
from shaderloom.graph.fusion.weights import BY_COLUMN, LINEARS, is_replaceable
from shaderloom.graph.ir import Dimension, Node, Ref, refs_in
from shaderloom.ops.fusion.parts import GATE, HALVES
from shaderloom.ops.fusion.projections import CACHES
from shaderloom.ops.fusion.prologues import weighted
from shaderloom.ops.fusion.terms import (
    OWN,
    PARTNER,
    Steps,
    Term,
    tensors_of,
    with_given,
    with_tensors,
)
from shaderloom.ops.planning.operator import Trait


@dataclass(frozen=True)
class _Path:
    """From some columns of the linear to `end`, which is permute(a tensor of `shape`, order)."""

    columns: Sequence[int]
    """In the order in which the kernel is to make them."""
    end: Ref
    term: Term
    shape: tuple[Dimension, ...]
    order: tuple[int, ...]
    taken: tuple[str, ...] = ()
    """The operators on the way that have a dispatch of their own."""
    pairing: str = ""
    norm: tuple[Any, ...] = ()
    """The size and the eps of the norm that comes before the term."""
    write: Node | None = None

    @property
    def is_permuted(self) -> bool:
        return list(self.order) != sorted(self.order)

    def then(self, node: Node, **changes: Any) -> _Path:
        return replace(self, end=node.outputs[0], taken=(*self.taken, node.op), **changes)


def fusing_projections(graph: Editor) -> Rule:
    users = graph.ir.users()
    places = {ref: place for place, node in enumerate(graph.ir.nodes) for ref in node.outputs}

    def rule(graph: Editor, node: Node) -> None:
        if node.op not in LINEARS or steps_of(node.arguments) or node.arguments["weight"].ndim != 2:
            return
        if node.outputs[0].dtype.is_floating_point and not graph.is_constant(node.outputs[0]):
            paths = _Follower(graph, node, users, places).paths()
            # With one path, elementwise steps that keep the dtype are an ordinary epilogue.
            dtype = node.outputs[0].dtype
            is_more = any(x.pairing or x.write or x.end.dtype is not dtype for x in paths)
            if is_more or (len(paths) > 1 and any(each.taken for each in paths)):
                _replace(graph, node, paths)

    return rule


@dataclass
class _Follower:
    graph: Editor
    linear: Node
    users: dict[Ref, list[Node | None]]
    places: dict[Ref, int]
    pieces: dict[Ref, range] = field(default_factory=dict)
    """Those that no path has reached yet."""
    caches: int = 0

    def paths(self) -> list[_Path]:
        (out,) = self.linear.outputs
        if not isinstance(size := out.shape[-1], int):
            return []
        cuts = [x for user in self.users[out] for x in (user.outputs if user else [out])]
        ranges: dict[Ref, Any] = {each: self.graph.columns(each, out) for each in cuts}
        if not all(ranges.values()) or sorted(n for x in ranges.values() for n in x) != [
            *range(size)
        ]:
            ranges = {out: range(size)}
        if any(len(each) % 4 or each.step != 1 for each in ranges.values()):
            return []
        self.pieces, paths = dict(sorted(ranges.items(), key=lambda x: x[1].start)), []
        while self.pieces:
            piece = next(iter(self.pieces))
            path = _Path(
                self.pieces.pop(piece), piece, rounded(piece), piece.shape, (*range(piece.ndim),)
            )
            paths.append(self._followed(path))
        in_order = [n for each in paths for n in each.columns] == [*range(size)]
        return paths if self._may_reorder or (in_order and not any(x.norm for x in paths)) else []

    @property
    def _may_reorder(self) -> bool:
        given, size = self.linear.arguments, self.linear.outputs[0].shape[-1:]
        by_column = filter(None, map(given.get, BY_COLUMN))
        return all(
            is_replaceable(self.graph, x)
            and x.shape[:1] == size
            and (x is not given["bias"] or x.ndim == 1)
            for x in by_column
        )

    def _followed(self, path: _Path) -> _Path:
        """The path as far as its last step. Views after that stay views."""
        best = path
        while not path.write and (user := self._only_user(path.end)):
            if not self._is_ready(self._sizes_read(user)):
                break
            steps = (self._view, self._head_norm, self._rotary, self._elementwise, self._write)
            if not (longer := next(filter(None, (step(path, user) for step in steps)), None)):
                break
            path, best = longer, longer if longer.taken != path.taken else best
        return best

    def _only_user(self, x: Ref) -> Node | None:
        first, *others = self.users.get(x) or [None]
        is_only = first and first.is_operator and all(each is first for each in others)
        return first if first and is_only and len(first.outputs) == 1 else None

    def _is_ready(self, tensors: Any) -> bool:
        """Whether they can all be made before this linear, and before any later one."""
        first, waiting, seen = self.places[self.linear.outputs[0]], refs_in(tensors), set()
        while waiting:
            if (ref := waiting.pop()) not in seen and self.places.get(ref, -1) >= first:
                seen.add(ref)
                if not (node := self.graph.producer(ref)) or node.op in LINEARS:
                    return False
                waiting += node.inputs + self._sizes_read(node)
        return True

    def _sizes_read(self, node: Node) -> list[Ref]:
        return [ref for name, ref in self.graph.ir.reads.items() if name in node.symbols]

    def _view(self, path: _Path, node: Node) -> _Path | None:
        (out,), given, order = node.outputs, node.arguments, [*path.order]
        if node.matches(Trait.RESHAPE) and not path.is_permuted and path.pairing != HALVES:
            if not _has_whole_rows(out, len(path.columns) // (2 if path.pairing else 1)):
                return None
            return replace(path, end=out, shape=out.shape, order=(*range(out.ndim),))
        if node.op == "permute":
            return replace(path, end=out, order=tuple(order[dim] for dim in given["dims"]))
        if node.op == "transpose":
            a, b = given["dim0"], given["dim1"]
            order[a], order[b] = order[b], order[a]
            return replace(path, end=out, order=tuple(order))
        return None

    def _head_norm(self, path: _Path, node: Node) -> _Path | None:
        # In float32 it has a cast on either side.
        for _ in range(2):
            is_cast = node.op == "to" or (
                node.op == "rms_norm" and node.outputs[0].dtype is not path.end.dtype
            )
            node = (is_cast and self._only_user(node.outputs[0])) or node
        (out,), size = node.outputs, path.end.shape[-1]
        for found in ANY_NORM(self.graph, out):
            norm = norm_arguments(out, **found)
            if not norm or found["x"] is not path.end or path.taken or not _keeps_last(path):
                continue
            if isinstance(size, int) and size % 4 == 0 and self._is_ready(norm["weight"]):
                weight = norm["weight"] and self.graph.expanded(norm["weight"], path.shape)
                term = weighted(OWN, weight, out.dtype, norm["rounds_twice"])
                return path.then(node, term=term, norm=(size, norm["eps"]))
        return None

    def _rotary(self, path: _Path, node: Node) -> _Path | None:
        graph, given = self.graph, node.arguments
        if node.op != "rotary" or path.pairing or not _keeps_last(path) or not self._may_reorder:
            return None
        size: Any = path.shape[-1]
        if size % 4 or not self._is_ready((given["cos"], given["signed_sin"])):
            return None
        # Pairing must move no column into another norm's, and can swap no tensor but its weight.
        if path.norm and path.norm[0] % size:
            return None
        if tensors_of(path.term) and not (path.norm and len(path.taken) == 1):
            return None

        def swapped(spread: Ref) -> Ref:
            expand = graph.producer(spread, "expand") if spread.ndim > 1 else None
            halves = np.arange(path.norm[0]).reshape(-1, 2, size // 2)[:, ::-1]
            weight = _picked(graph, expand.inputs[0] if expand else spread, halves.ravel())
            return graph.expanded(weight, spread.shape)

        back = [path.order.index(dim) for dim in range(len(path.order))]
        cos, sin = (
            graph.permuted(graph.expanded(given[name], path.end.shape), back)
            for name in ("cos", "signed_sin")
        )
        partner = with_given(with_tensors(path.term, swapped), own=PARTNER)
        paired = np.reshape(path.columns, (-1, 2, size // 2)).swapaxes(1, 2).ravel().tolist()
        term = rotated(path.term, partner, cos, sin)
        return self._extended(path, node, term, columns=paired, pairing=HALVES)

    def _elementwise(self, path: _Path, node: Node) -> _Path | None:
        (out,), term = node.outputs, whole_term(self.graph, node)
        if not term or not out.dtype.is_floating_point or out.size != path.end.size:
            return None
        others = [each for each in tensors_of(term) if each is not path.end]
        if path.is_permuted or path.pairing:
            if others or out.shape != path.end.shape:
                return None
            return self._extended(path, node, after(self.graph, term, out, path.end, path.term))
        changes: dict[str, Any] = {"shape": out.shape, "order": (*range(out.ndim),)}
        gate = next((each for each in others if each in self.pieces), None)
        if not _has_whole_rows(out, len(path.columns)) or not self._is_ready(
            [x for x in others if x is not gate]
        ):
            return None
        if gate:
            if path.taken or gate.shape != (*gate.shape[:-1], len(path.columns)):
                return None
            if self._only_user(gate) is not node or not self._may_reorder:
                return None
            partner = with_given(rounded(gate), own=PARTNER)
            term = with_tensors(term, lambda x: partner if x is gate else x)
            paired = np.stack([path.columns, self.pieces[gate]], 1).ravel().tolist()
            changes |= {"columns": paired, "pairing": GATE}
        term = after(self.graph, term, out, path.end, path.term)
        if (longer := self._extended(path, node, term, **changes)) and gate:
            del self.pieces[gate]
        return longer

    def _extended(self, path: _Path, node: Node, term: Term, **changes: Any) -> _Path | None:
        return path.then(node, term=term, **changes) if fits(self.graph.plan, term) else None

    def _write(self, path: _Path, node: Node) -> _Path | None:
        given, size = node.arguments, path.shape[-1]
        if node.op != "index_copy" or self.caches == len(CACHES) or not _keeps_last(path):
            return None
        # Four columns then share one index.
        if (
            given["dim"] % path.end.ndim == path.end.ndim - 1
            or not isinstance(size, int)
            or size % 4
        ):
            return None
        if not self._is_ready((given["input"], given["index"])):
            return None
        self.caches += 1
        return path.then(node, write=node)


def _keeps_last(path: _Path) -> bool:
    return path.order[-1] == len(path.order) - 1


def _has_whole_rows(x: Ref, columns: int) -> bool:
    """Whether its last dimensions are just so many columns."""
    return any(Ref(x.dtype, x.shape[dim:]).size == columns for dim in range(x.ndim))


def _picked(graph: Editor, x: Ref, rows: Any) -> Ref:
    index = graph.constant(np.array(rows, np.int32), int32)
    return graph.call("index_select", x, input=x, dim=0, index=index)


def _replace(graph: Editor, linear: Node, paths: list[_Path]) -> None:
    (out,), given = linear.outputs, dict(linear.arguments)
    # Those with one norm lie side by side, to be one tensor.
    paths.sort(key=lambda each: (not each.norm, each.norm))
    if (columns := [n for each in paths for n in each.columns]) != sorted(columns):
        given |= {
            name: _picked(graph, given[name], columns) for name in BY_COLUMN if given.get(name)
        }
    first, normed = list[_Path](), list[tuple[Ref, list[_Path]]]()
    for norm, alike in groupby(paths, key=lambda each: each.norm):
        if not (group := [*alike]) or not norm:
            first += group
            continue
        own = [n for each in group for n in each.columns]
        joined = Ref(out.dtype, (*out.shape[:-1], len(own)))
        first.append(_Path(own, joined, rounded(out), joined.shape, (*range(out.ndim),)))
        normed.append((joined, group))
    _add(graph, "projection", first, op=linear.op, arguments=given)
    for joined, group in normed:
        size, eps = group[0].norm
        _add(graph, "head_norm", group, input=graph.renamed(joined), size=size, eps=eps)


def _add(graph: Editor, name: str, paths: list[_Path], /, **arguments: Any) -> None:
    parts, results, caches = [], [], iter(CACHES)
    for path in paths:
        steps, tensors = Steps.of(path.term)
        part = {"columns": len(path.columns), "shape": path.shape, "pairing": path.pairing}
        parts.append(part := part | {"steps": steps, "tensors": tensors})
        results.append(Ref(path.end.dtype, path.end.shape if path.write else path.shape))
        if path.write:
            given = path.write.arguments
            arguments[cache := next(caches)] = given["input"]
            part["write"] = cache, given["dim"] % path.end.ndim, given["index"], path.order
    graph.add(name, results, parts=tuple(parts), **arguments)
    for path, result in zip(paths, results, strict=True):
        graph.replace(path.end, result if path.write else graph.permuted(result, path.order))
