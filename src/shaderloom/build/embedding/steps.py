"""The steps of one variant's launch: its outputs, the copies that it needs, and its dispatch."""

from collections.abc import Iterator, Sequence
from typing import Any

from shaderloom.build.embedding.scope import FormulaScope
from shaderloom.build.embedding.values import Operands
from shaderloom.core.descriptions import Action, Formula, Place, Row
from shaderloom.core.dtypes import DTYPES, float32
from shaderloom.core.specs import MAX_ELEMENTS, MAX_RANK, STORAGES
from shaderloom.registry.describing import describe_dispatch, size_suits
from shaderloom.registry.family import FamilyChooser
from shaderloom.registry.launcher import LOGICAL_DTYPE


class Steps:
    """They do what `FamilyOperator` does, but for casts. The first slots are the parameters."""

    def __init__(self, chooser: FamilyChooser, operands: Operands, digests: Sequence[str]) -> None:
        self._chooser, self._operands = chooser, operands
        self._values, self._out = operands.vocabulary, operands.vocabulary.out
        self._modules = {digest: number for number, digest in enumerate(digests)}
        self._slots = {(name, self._row((0, 0))): n for name, n in self._values.parameters.items()}

    def finish(self) -> None:
        self._out.extend("slot", [row for _, row in self._slots])

    def schedule(self, scope: FormulaScope) -> tuple[int, Any]:
        """Its row; and 1, or a failure if the caller's outputs do not suit it."""
        out, launcher = self._out, scope.launcher
        links, before, after, returns = [], list[Row](), list[Row](), []
        for name in launcher.operands:
            own, bound, between, is_copied, is_indirect = self._memories(scope, name)
            links.append(out.select(is_copied, bound, own))
            for steps, source, target in ((before, own, bound), (after, bound, own)):
                if name in (launcher.block.inputs if steps is before else launcher.block.outputs):
                    nbytes, last = scope.nbytes(name), out.select(is_indirect, between, source)
                    if type(is_indirect) is not int:
                        steps.append(out.step(Action.COPY, [source, between], nbytes, is_indirect))
                    steps.append(out.step(Action.COPY, [last, target], nbytes, is_copied))
            if name not in launcher.block.inputs:
                returns.append(out.step(Action.RETURN, [own], when=1 - self._operands.given(name)))
        plan = out.add("plan", *out.extend("dispatch", [self._dispatch(scope)]))
        steps = [*before, out.step(Action.CALL, links, plan), *after, *returns]
        return out.add("schedule", *out.extend("step", steps)), out.all(self._outputs_agree(scope))

    def _dispatch(self, scope: FormulaScope) -> Row:
        launcher, values = scope.launcher, scope.constants()
        kernel, wide = launcher.kernel, launcher.fixed.get("dtype")
        if launcher.logical and wide in map(launcher.physical.get, self._chooser.untyped):
            # It would round its float32 outputs too. The others are rounded when they are read.
            values[LOGICAL_DTYPE] = DTYPES[str(wide)].code
            plain = kernel.axes, {**kernel.constants, LOGICAL_DTYPE: wide}
            others = (each.kernel for each in self._chooser.launchers)
            kernel = next((x for x in others if (x.axes, x.constants) == plain), kernel)
        return describe_dispatch(
            self._out,
            kernel,
            module=self._modules[kernel.digest],
            subgroup_size=kernel.needs.subgroup_size,
            groups=scope.groups(),
            workgroup=scope.workgroup(),
            values=values,
            uses={
                launcher.bindings[name].name: (link, 0, scope.nbytes(name))
                for link, name in enumerate(launcher.operands)
            },
            checks=self._sizes_suit(scope),
        )

    def _memories(self, scope: FormulaScope, name: str) -> tuple[Any, ...]:
        """The slots of an operand, of its copy as bound, and of a buffer between two textures.

        Then whether it is copied, and whether through that buffer.
        """
        out, operands, launcher = self._out, self._operands, scope.launcher
        given, storage = operands.given(name), STORAGES.index(launcher.storages[name])
        rank, shape = scope.padded_shape(name)
        dtypes = list(map(self._values.dtype_code, self._dtypes(scope, name)))
        if name in launcher.block.inputs:
            dummy = (launcher.physical[name] or float32).code
            kept, made = storage, out.tensor(0, (dummy, dummy), storage, ())
        else:
            kept = self._result_storage(scope, storage)
            made = out.tensor(rank, dtypes, kept, shape)
        own = out.select(given, self._values.parameters[name], self._slot(f"{name} made", made))
        bound = self._slot(f"{name} bound", out.tensor(rank, dtypes, storage, shape))
        between = self._slot(f"{name} between", out.tensor(rank, dtypes, 0, shape))

        held = out.select(given, operands.storage(name), kept)
        is_copied = 1 - out.equal(held, storage)
        # An input must not change under the shader.
        for written in () if name in launcher.block.outputs else launcher.block.outputs:
            is_copied += given * out.equal(operands.identity(name), operands.identity(written))
        return own, bound, between, is_copied, is_copied * held if storage else 0

    def _result_storage(self, scope: FormulaScope, storage: int) -> Any:
        """That of the first input, if the shader takes both in one."""
        launcher, found = scope.launcher, storage
        for name in reversed([*launcher.block.inputs]):
            is_alike = launcher.storages[name] == STORAGES[storage]
            own = self._operands.storage(name) if is_alike else storage
            found = self._out.select(self._operands.given(name), own, found)
        return found

    def _dtypes(self, scope: FormulaScope, name: str) -> tuple[Any, Any]:
        """The logical and the physical one."""
        launcher, values = scope.launcher, self._values
        dtype, physical = scope[f"{name}.dtype"], scope.physical(name)
        if name in launcher.block.inputs or launcher.dtypes[name] or not launcher.physical[name]:
            return dtype, physical
        if name in self._chooser.untyped:
            return physical, physical
        typed = [each for each in launcher.typed if each in launcher.block.inputs]
        dtype = self._operands.first(typed, self._operands.dtype, dtype)
        if "dtype" in self._chooser.selectors:
            dtype = values.select(values.given("dtype"), values.value("dtype"), dtype)
        return dtype, physical

    def _outputs_agree(self, scope: FormulaScope) -> Iterator[Any]:
        """An output that the caller gives must be like the one that would be made."""
        out, operands, block = self._out, self._operands, scope.launcher.block
        made = [name for name in block.outputs if name not in block.inputs]
        for name in made:
            rank, shape = scope.padded_shape(name)
            own = operands.rank(name), *(operands.size_at(name, n) for n in range(MAX_RANK))
            own += operands.dtype(name), operands.physical(name)
            is_like = out.all(
                map(self._values.equal, own, (rank, *shape, *self._dtypes(scope, name)))
            )
            problem = f"The output '{name}' has not the shape and the dtype that these inputs give."
            yield out.select(operands.given(name), out.require(is_like, problem), 1)
            is_small = scope[f"{name}.size"] <= MAX_ELEMENTS
            yield out.require(is_small, f"'{name}' would have over {MAX_ELEMENTS} elements.")
        count = out.count(len(self._values.parameters))
        missing = sum(1 - operands.given(name) for name in made)
        wrong_count = "output_count must be ", missing, ", and is ", count, "."
        yield out.require(out.equal(count, missing), *wrong_count)

    def _sizes_suit(self, scope: FormulaScope) -> Iterator[Any]:
        out, launcher = self._out, scope.launcher
        for name, rule in launcher.operands.items():
            suits = size_suits(out, launcher.kernel, launcher.bindings[name], scope.nbytes(name))
            if type(suits) is Formula:
                yield out.select(self._operands.given(name), suits, 1) if rule.optional else suits

    def _slot(self, purpose: str, values: Row) -> int:
        return self._slots.setdefault((purpose, self._row(values)), len(self._slots))

    def _row(self, values: Row) -> Row:
        return Place.ON_DEVICE, 0, self._out.row(0), *values
