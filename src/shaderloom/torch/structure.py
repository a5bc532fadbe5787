"""The pytrees around a model's flat inputs and outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from torch.utils import _pytree as pytree

from shaderloom.core.errors import ArgumentError, did_you_mean

Reader = Callable[[Any], Any]


class Arguments:
    """Flattens a call's arguments as those of the export were. Keywords may come in any order."""

    def __init__(self, spec: Any, names: Sequence[str]) -> None:
        positional, keywords = spec.children()
        self._specs = [*positional.children(), *keywords.children()]
        self._flat = all(each.is_leaf() for each in self._specs)
        own = list(names)[: positional.num_children]
        own += [f"argument {n}" for n in range(len(own), positional.num_children)]
        self._names = [*own, *keywords.context]

    def flatten(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        if kwargs or len(args) != len(self._names):
            args = self._in_order(args, kwargs)
        if self._flat:
            return args
        leaves = []
        for name, spec, argument in zip(self._names, self._specs, args, strict=True):
            try:
                leaves += spec.flatten_up_to(argument)
            except ValueError as error:
                raise ArgumentError(
                    f"'{name}' is not nested as it was in the export. {error}"
                ) from None
        return leaves

    def _in_order(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        rest = self._names[len(args) :]
        if len(args) + len(kwargs) == len(self._names) and all(name in kwargs for name in rest):
            return [*args, *[kwargs[name] for name in rest]]
        takes = f"The program takes {', '.join(self._names) or 'no arguments'}"
        for name in kwargs.keys() - rest:
            hint = " It is given twice." if name in self._names else did_you_mean(name, rest)
            raise ArgumentError(f"{takes}, and got '{name}'.{hint}")
        raise ArgumentError(f"{takes}, and got {len(args) + len(kwargs)} arguments.")


def plain_outputs(spec: Any, leaves: Iterator[tuple[Any, Reader]]) -> tuple[Any, Reader]:
    """Nest leaves in tuples, lists and dicts, which a saved program can return without torch.

    Also return what makes the model's own types of such a nest, through each leaf's reader.
    """
    if spec.is_leaf():
        return next(leaves)
    parts = [plain_outputs(child, leaves) for child in spec.children()]
    values, readers = [value for value, _ in parts], [read for _, read in parts]
    rebuild, context = pytree.SUPPORTED_NODES[spec.type].unflatten_fn, spec.context
    keys = context if isinstance(context, list) and len(context) == len(parts) else [None]
    if (
        isinstance(spec.type, type)
        and issubclass(spec.type, dict)
        and all(type(k) is str for k in keys)
    ):
        nest: Any = dict(zip(keys, values, strict=True))
    else:
        nest, keys = (values if spec.type is list else tuple(values)), list(range(len(parts)))
    pairs = list(zip(keys, readers, strict=True))
    return nest, lambda got: rebuild([read(got[key]) for key, read in pairs], context)
