"""A graph as JSON data and arrays, and back.

What is stored is the graph as recorded: public operators, and weights as they were given. Loading
records it again, which checks every node, and so it suits any device and any later release.
"""

import lzma
from collections.abc import Iterator, Mapping
from concurrent.futures import Executor
from contextlib import contextmanager
from dataclasses import asdict, astuple
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from shaderloom.core.dtypes import DType, uint8
from shaderloom.core.errors import ArgumentError, Error, LibraryError, UnsupportedError
from shaderloom.core.files import named_file
from shaderloom.core.garbage import collector_paused
from shaderloom.core.sizes import OPERATIONS, Size, combine
from shaderloom.core.workers import Workers
from shaderloom.eager import Device
from shaderloom.graph import container, embedded
from shaderloom.graph.compiling import Used
from shaderloom.graph.ir import IR, Node, Options, Ref
from shaderloom.graph.recorder import Graph, GraphTensor
from shaderloom.ops.catalog import adopt_standard, find_operator
from shaderloom.ops.fusion.kernels import LASTING
from shaderloom.ops.kernels import FamilyOperator, VariantOperator
from shaderloom.ops.planning.plan import Plan
from shaderloom.registry import Registry, encoding
from shaderloom.registry.kernel import GENERATED
from shaderloom.runtime.host import Array

_MALFORMED = (
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    AssertionError,
    ArithmeticError,
    RecursionError,
    lzma.LZMAError,
)


def save(path: str | PathLike[str], ir: IR, options: Options, plan: Plan, used: Used) -> None:
    if callbacks := sorted({node.op for node in ir.nodes if node.callback}):
        raise UnsupportedError(
            f"A program that calls the host cannot be saved, and this calls {', '.join(callbacks)}."
        )
    writer, registry, device = _Writer(), plan.registry, plan.capabilities
    libraries = []
    # Saving a loaded program again keeps every module that its file had.
    generated = {x.name: x for x in registry.kernels(GENERATED)} if GENERATED in registry else {}
    generated |= {each.name: each for each in used.generated}
    for library in registry.manifests:
        if GENERATED in library.families:
            continue
        standard = embedded.is_standard(library)
        # Of a user's library, operators can reach only the families that the standard one has.
        families = used.families if standard else set(registry.manifests[0].families)
        packed = (
            None if families is None else embedded.pack_library(library, registry, families, device)
        )
        libraries.append({"standard": standard, "data": writer.store_bytes(packed)})
    for is_lasting in (True,) if used.families is None else (False, True):
        if kernels := [x for x in generated.values() if x.name.startswith(LASTING) is is_lasting]:
            data = writer.store_bytes(embedded.pack(kernels, Registry(), kernels))
            libraries.append({"standard": False, "this_release": not is_lasting, "data": data})
    chosen = {name: value for name, value in asdict(options).items() if value is not None}
    description: dict[str, Any] = {"options": chosen, "release": embedded.release_digest()}
    description |= {"libraries": libraries, **writer.describe(ir)}
    container.write(path, description, writer.tensors)


class _Writer:
    def __init__(self) -> None:
        self.tensors: dict[str, tuple[Array, DType]] = {}
        self._numbers: dict[Ref, int] = {}
        self._families: dict[tuple[Any, ...], str | None] = {}

    def store(self, name: str, array: Array | None, dtype: DType) -> str | None:
        if array is None:
            return None
        while name in self.tensors or name == "__metadata__":
            name += f".{len(self.tensors)}"
        self.tensors[name] = array, dtype
        return name

    def store_bytes(self, data: bytes | None) -> str | None:
        return self.store("kernels", None if data is None else np.frombuffer(data, np.uint8), uint8)

    def describe(self, ir: IR) -> dict[str, Any]:
        """Tensors are numbered as they appear: inputs, constants, states, then nodes' outputs."""
        defined = [each.value for each in ir.inputs if isinstance(each.value, Ref)]
        defined += [*ir.constants, *(state.ref for state in ir.states)]
        defined += [ref for node in ir.nodes for ref in node.outputs]
        self._numbers = {ref: number for number, ref in enumerate(defined)}
        inputs = [
            {"name": name, "shape": value.shape, "dtype": value.dtype, "storage": storage}
            if isinstance(value, Ref)
            else {"name": name, "size": value}
            for name, value, storage in ir.inputs
        ]
        constants = [
            {
                "name": name,
                "storage": storage,
                "data": self.store(name or "weight", data, ref.dtype),
            }
            for ref, (name, data, storage) in ir.constants.items()
        ]
        states = [
            {"name": name, "shape": ref.shape, "dtype": ref.dtype, "storage": storage}
            | {"initial": self.store(name, initial, ref.dtype), "final": final}
            for name, ref, final, initial, storage in ir.states
        ]
        nodes = [
            {"op": node.op, "arguments": node.arguments, **self._kernels_of(node)}
            | ({"label": node.label} if node.label else {})
            for node in ir.nodes
        ]
        parts = {"symbols": [list(astuple(symbol)) for symbol in ir.symbols], "inputs": inputs}
        parts |= {"constants": constants, "states": states, "nodes": nodes, "outputs": ir.outputs}
        parts |= {"guards": list(ir.guards), "reads": ir.reads}
        return {name: self._encode(part) for name, part in parts.items()}

    def _kernels_of(self, node: Node) -> dict[str, Any]:
        """A user's kernel brings its whole family, so that another device can pick again."""
        if isinstance(op := node.operator, FamilyOperator):
            key, registry, family = "family", op.registry, op.family
        elif isinstance(op, VariantOperator):
            key, registry, family = "kernel", Registry([op.kernel.library]), op.kernel.family
        else:
            return {}
        if (source := (family, *registry.manifests)) not in self._families:
            kernels = registry.kernels(family)
            packed = embedded.pack(kernels, registry, set(kernels))
            self._families[source] = self.store_bytes(packed)
        return {key: self._families[source]}

    def _encode(self, data: Any) -> Any:
        if isinstance(data, Ref):
            return {"$tensor": self._numbers[data]}
        if isinstance(data, Size):
            operands = [repr(data)] if data.op == "symbol" else data.operands
            return {"$size": self._encode([data.op, *operands])}
        if isinstance(data, list):
            return [self._encode(each) for each in data]
        if isinstance(data, tuple):
            return {"$tuple": self._encode(list(data))}
        if isinstance(data, slice):
            return {"$slice": self._encode([data.start, data.stop, data.step])}
        if isinstance(data, dict):
            if all(type(key) is str and not key.startswith("$") for key in data):
                return {key: self._encode(each) for key, each in data.items()}
            return {"$items": self._encode([list(item) for item in data.items()])}
        if data is ...:
            return {"$ellipsis": []}
        if not isinstance(data, str | int | float | None):
            raise UnsupportedError(f"A program that holds {data!r} cannot be saved.")
        return encoding.encode(data)


@contextmanager
def loaded(path: str | PathLike[str], device: Device) -> Iterator[tuple[IR, Options, Registry]]:
    """Read a program. What goes wrong in the block is laid to the file too."""
    file = named_file(path)
    try:
        # Nearly all that loading makes stays alive, and collecting takes a tenth of its time.
        with collector_paused(), Workers(1) as meanwhile:
            description, arrays = container.read(file)
            registry = _registry(file, description, arrays, meanwhile)
            reader = _Reader(file, Graph(device, registry=registry), arrays)
            yield reader.record(description), Options(**description["options"]), registry
        for library in registry.manifests:
            # Damaged modules are raised now, rather than in some call.
            getattr(library, "code", None)
    except OSError as error:
        raise LibraryError(f"{file} cannot be read ({error.strerror}).") from None
    except _MALFORMED as error:
        if isinstance(error, Error) and not isinstance(error, ArgumentError):
            raise
        raise LibraryError(f"{file} is damaged ({error}). Save the program again.") from None


def _registry(
    path: Path, description: Any, arrays: Mapping[str, Array], meanwhile: Executor
) -> Registry:
    registry = Registry()
    for entry in description["libraries"]:
        standard, data = bool(entry["standard"]), entry["data"]
        # Another release's operators launch their kernels in other ways.
        is_outdated = description["release"] != embedded.release_digest()
        if entry.get("this_release") and is_outdated:
            continue
        if standard and (data is None or is_outdated):
            registry |= Registry.standard()
            continue
        packed = arrays[data].tobytes()
        library = Registry([embedded.EmbeddedLibrary(path, packed, standard, meanwhile)])
        if standard:
            adopt_standard(library)
        registry |= library
    return registry


class _Reader:
    def __init__(self, path: Path, graph: Graph, arrays: Mapping[str, Array]) -> None:
        self._path, self._graph, self._arrays = path, graph, arrays
        self._refs: list[Ref] = []
        self._symbols: dict[str, Size] = {}
        self._library = cache(self._opened)
        self._family = cache(
            lambda name: FamilyOperator(self._library(name), *self._library(name).families)
        )

    def record(self, description: Any) -> IR:
        graph, arrays, refs = self._graph, self._arrays, self._refs
        reads = description.get("reads", {})
        for symbol in description["symbols"]:
            declare = graph._declare_symbol if symbol[0] in reads else graph.symbol
            self._symbols[symbol[0]] = declare(*symbol)
        for guard in self._decode(description.get("guards", [])):
            graph._require(guard)
        for entry in self._decode(description["inputs"]):
            if "size" in entry:
                graph.size_input(**entry)
            else:
                refs.append(graph.input(**entry).ref)
        for entry in description["constants"]:
            refs.append(graph.constant(**entry | {"data": arrays[entry["data"]]}).ref)
        states = []
        for entry in description["states"]:
            named = self._decode({key: each for key, each in entry.items() if key != "final"})
            initial = None if named["initial"] is None else arrays[named["initial"]]
            states.append((graph.state(**named | {"initial": initial}), entry["final"]))
            refs.append(states[-1][0].ref)
        for entry in description["nodes"]:
            graph.label = str(entry.get("label", ""))
            refs += self._node(self._decode(entry))
        for state, final in states:
            graph.assign(state, self._decode(final))
        graph._reader.tensors = graph._own(self._decode(reads))
        return graph.finish(self._decode(description["outputs"]))

    def _node(self, entry: Mapping[str, Any]) -> tuple[Ref, ...]:
        graph, arguments = self._graph, entry["arguments"]
        if name := entry.get("kernel"):
            graph.dispatch(self._library(name).lookup(entry["op"]), **arguments)
        elif entry["op"] == "empty":
            # Version 1 has the dtype beside the arguments.
            graph.empty(
                arguments["size"], arguments.get("dtype") or entry["dtype"], arguments["storage"]
            )
        else:
            name = entry.get("family")
            op = self._family(name) if name else find_operator(entry["op"], graph.registry)
            return graph._record(op, graph._own(arguments))
        return graph._nodes[-1].outputs

    def _opened(self, name: str) -> Registry:
        return Registry([embedded.EmbeddedLibrary(self._path, self._arrays[name].tobytes())])

    def _decode(self, data: Any) -> Any:
        match data:
            case list():
                return [self._decode(each) for each in data]
            case {"$tensor": int(number)} if number >= 0:
                return GraphTensor(self._graph, self._refs[number])
            case {"$size": ["symbol", str(name)]}:
                return self._symbols[name]
            case {"$size": ["dim", tensor, int(axis)]}:  # Version 1 alone has these.
                return self._decode(tensor).shape[axis]
            case {"$size": [op, *operands]} if op in OPERATIONS:
                numbers = self._decode(operands)
                if not all(isinstance(each, Size | int | float) for each in numbers):
                    raise TypeError(f"{numbers} are not sizes")
                return combine(op, *numbers)
            case {"$tuple": list(items)}:
                return tuple(self._decode(items))
            case {"$slice": list(items)}:
                return slice(*self._decode(items))
            case {"$items": list(items)}:
                return dict(self._decode(items))
            case {"$ellipsis": _}:
                return ...
            case {"$dtype": _} | {"$float": _}:
                return encoding.decode(data)
            case dict():
                return {key: self._decode(each) for key, each in data.items()}
        return data
