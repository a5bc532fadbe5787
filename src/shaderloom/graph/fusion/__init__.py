"""Rewrites that do a graph's work in fewer dispatches. docs/fusion.md says what each one keeps."""

from shaderloom.graph.fusion import attention, chains, copies, epilogues, norms, rotary, weights
from shaderloom.graph.fusion.editor import Editor
from shaderloom.graph.ir import IR, Options
from shaderloom.ops.planning.plan import Plan


def fuse(ir: IR, options: Options, plan: Plan) -> IR:
    """Whole patterns come first, since epilogues and chains would take their steps apart."""
    graph = Editor(ir, options, plan)
    graph.rewrite(copies.skip_copy)
    graph.rewrite(
        attention.fuse_attention,
        norms.fuse_rms_norm,
        norms.fold_batch_norm,
        rotary.fuse_rotary,
        weights.as_linear,
    )
    graph.rewrite(weights.joining_linears(graph, spare_epilogues=True), attention.share_heads)
    graph.rewrite(epilogues.fuse_epilogue)
    graph.rewrite(weights.joining_linears(graph), copies.skip_copy)
    graph.rewrite(weights.packing_weights(graph))
    graph.rewrite(chains.fusing_chains(graph))
    return graph.ir
