"""Gathers elementwise nodes into chains, each of which is one dispatch."""

from shaderloom.graph.fusion.chain_kernel import Chain, encode, suits_textures
from shaderloom.graph.fusion.editor import Editor, Rule
from shaderloom.graph.fusion.terms import Term, substituted
from shaderloom.graph.ir import Node, Ref


def fusing_chains(graph: Editor) -> Rule:
    """Each chain grows back from its last node, over the nodes that only it reads."""
    finder = _Finder(graph)
    taken: set[Ref] = set()
    ends: dict[Ref, list[Ref]] = {}
    for node in reversed(graph.ir.nodes):
        for end in node.outputs:
            if end not in taken and (members := finder.members(end)):
                ends[end] = members
                taken.update(members)

    def rule(graph: Editor, node: Node) -> Ref | None:
        members = ends.get(node.outputs[0])
        if not members or not (encoded := finder.encoded(members)):
            return None
        steps, tensors = encoded
        if dict(steps.constants)["steps"] == 1:
            return None
        return graph.call("chain", node.outputs[0], tensors=tuple(tensors), steps=steps)

    return rule


class _Finder:
    def __init__(self, graph: Editor) -> None:
        self._graph, self._users = graph, graph.ir.users()
        self._order = {ref: number for number, ref in enumerate(graph.ir.producers())}

    def _may_join(self, ref: Ref) -> bool:
        return not self._graph.is_constant(ref) and self._graph.term(ref) is not None

    def members(self, end: Ref) -> list[Ref]:
        """The tensors of the longest chain that ends in one, last first."""
        graph, members, best = self._graph, list[Ref](), list[Ref]()
        waiting = {end} if self._may_join(end) else set()
        while waiting:
            waiting.remove(ref := max(waiting, key=self._order.__getitem__))
            if members and not all(
                user and user.outputs and user.outputs[0] in members for user in self._users[ref]
            ):
                continue
            if not (encoded := self.encoded([*members, ref])):
                continue
            members.append(ref)
            dtypes = [each.dtype for each in (end, *encoded[1])]
            if graph.options.storage == "buffer" or suits_textures(graph.plan, *dtypes):
                best = list(members)
            node = graph.producer(ref)
            assert node
            waiting.update(filter(self._may_join, node.inputs))
        return best

    def encoded(self, members: list[Ref]) -> tuple[Chain, list[Ref]] | None:
        terms: dict[Ref, Term] = {}
        for ref in reversed(members):
            term = self._graph.term(ref)
            assert term
            terms[ref] = substituted(term, lambda read: terms.get(read, read))
        return encode(terms[members[0]], self._graph.plan)
