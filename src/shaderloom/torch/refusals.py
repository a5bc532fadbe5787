"""The words with which a model's calls are refused."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from shaderloom.torch.served import explain_unserved

_MAX_PLACES = 3
_SERVE = "serve it with a kernel of yours, by shaderloom.torch.lower"
# The first that is found in an operator's name.
_ADVICE = {
    "backward": "It is for training. Export the forward pass alone.",
    "while_loop|^scan$|map_impl": "A program has no loops. Unroll it, or loop around the program.",
    "resize": "A tensor cannot change its size. Make a new one.",
    "embedding_renorm": "max_norm rewrites the weight. Apply renorm to it beforehand.",
    "unique": "It takes no dim. Make one number of each slice first.",
    "linalg|cholesky|^lu_|qr|svd|solve": (
        "There are no matrix factorizations. If it reads only weights, compute it before "
        f"exporting; or else {_SERVE}."
    ),
    "": f"There is no kernel for it. Move it out of the exported model, or {_SERVE}.",
}


class Refusal(NamedTuple):
    operator: str
    places: list[str]
    """The module and the name of each call."""
    reason: str


def advice_for(op: Any) -> str:
    """Why an operator with no rule and no decomposition is refused, and what to do."""
    name = getattr(op, "__name__", "")
    return explain_unserved(op) or next(x for key, x in _ADVICE.items() if re.search(key, name))


def listing(refusals: Sequence[Refusal]) -> str:
    lines = ["These operators are unsupported:"]
    for name, places, reason in refusals:
        more = len(places) - _MAX_PLACES
        at = ", ".join(places[:_MAX_PLACES]) + (f" and {more} more" if more > 0 else "")
        lines.append(f"  {name}, at {at}: {reason}")
    return "\n".join([*lines, "With fallback=True, they run in torch on the CPU."])
