"""Describes a family's launch blocks, and the choice among its variants, for the C runtime."""

from collections.abc import Iterator
from typing import Any

from shaderloom.build.embedding.scope import FormulaScope, Shared
from shaderloom.build.embedding.steps import Steps
from shaderloom.build.embedding.values import Operands, Vocabulary
from shaderloom.core.capabilities import Needs
from shaderloom.core.descriptions import Description, Op
from shaderloom.core.dtypes import DType, float32
from shaderloom.core.errors import Error
from shaderloom.core.facts import Question
from shaderloom.core.specs import STORAGES
from shaderloom.registry import Registry, selection
from shaderloom.registry.describing import needs_met
from shaderloom.registry.family import FamilyChooser
from shaderloom.registry.launch import LaunchBlock
from shaderloom.registry.launcher import Launcher
from shaderloom.registry.manifest import Manifest

_PER_CHECK = 1 << 56


def describe_family(manifest: Manifest, family: str) -> bytes:
    """Empty for a family without a launch block."""
    return _Family(manifest, family).describe() if manifest.launches(family) else b""


class _Family:
    def __init__(self, manifest: Manifest, name: str) -> None:
        self._manifest, self._name, self._out = manifest, name, Description()
        self._chooser = chooser = FamilyChooser(Registry([manifest]), name)
        launchers = chooser.launchers
        self._inputs = list({key: None for each in launchers for key in each.block.inputs})
        self._tensors = list({key: None for each in launchers for key in each.operands})
        accepted = {key for each in launchers for key in each.accepted - each.derived.keys()}
        self._arguments = sorted(accepted - chooser.selectors.keys() - {*self._tensors})
        names = dict.fromkeys((*self._tensors, *self._arguments, *chooser.selectors))
        self._vocabulary = Vocabulary(self._out, names)
        self._operands = Operands(self._vocabulary)
        self._steps = Steps(self._chooser, self._operands, manifest.digests)
        self._ranked = selection.ranked(manifest.entries(name))
        self._ops = selection.values_of(self._ranked, "op")
        self._orders = {each: self._order(each) for each in (None, *manifest.winners)}
        self._peers: dict[Any, list[Launcher]] = {}
        for each in launchers:
            self._peers.setdefault(_input_dtypes(each), []).append(each)
        self._unselected = {key: self._no_variant_with(key) for key in chooser.selectors}
        self._needs: dict[Needs, Any] = {}
        self._shared: dict[LaunchBlock, Shared] = {}
        self._misfit = self._no_variant_takes()

    def describe(self) -> bytes:
        out, parameters = self._out, self._vocabulary.parameters
        by_name = {each.kernel.name: each for each in self._chooser.launchers}
        # The least key wins. If none serves, the one that passed the most checks says why.
        least, choice = None, None
        for launcher in (by_name[each.name] for each in self._ranked if each.name in by_name):
            key, outcome = self._variant(launcher)
            choice = outcome if least is None else out.select(key < least, outcome, choice)
            least = key if least is None else out.apply(Op.MIN, key, least)
        self._steps.finish()
        out.extend("word", [(out.text(word),) for word in self._vocabulary.words])
        blank = out.row(0), *[0] * 8
        inputs = [(out.text(name), name not in self._tensors, *blank) for name in parameters]
        out.root(
            self._name, choice, inputs, [(0, 0, *blank)], usage=f"It takes {', '.join(parameters)}."
        )
        return out.to_bytes()

    def _variant(self, launcher: Launcher) -> tuple[Any, Any]:
        """Its key; and its schedule, or the failure of its first check that fails."""
        out, kernel = self._out, launcher.kernel
        if kernel.needs not in self._needs:
            self._needs[kernel.needs] = out.all(needs_met(out, kernel.needs))
        try:
            scope = FormulaScope(launcher, self._operands, self._arguments, self._shared)
            schedule, agrees = self._steps.schedule(scope)
            own = out.all([*scope.checks(), agrees]), out.all(scope.applies())
        except Error as error:
            # Python may still launch it, so the build goes on.
            schedule, own = 0, (out.fail(f"It cannot be launched from C. {error}"), 1)
        defaults = [
            out.select(self._vocabulary.given(key), 1, self._default(launcher, key))
            for key in self._chooser.selectors
        ]
        general = [*map(out.all, (self._selected(launcher), self._fits(launcher), defaults))]
        needs = self._needs[kernel.needs]
        checks = *general, needs, *own
        failed: Any = 0
        for left, check in enumerate(reversed(checks), 1):
            failed = out.select(out.has_value(check), failed, left)
        # These messages are shared among variants, and so get the name here.
        named = f"{kernel.name}: ", out.all([needs, *own])
        failure = out.select(
            out.has_value(needs), out.fail(*named), out.fail(*named, op=Op.UNSUPPORTED)
        )
        outcome = out.select(out.all(general), out.select(failed, failure, schedule), 0)
        return failed * _PER_CHECK + self._rank(launcher), outcome

    def _selected(self, launcher: Launcher) -> Iterator[Any]:
        out, vocabulary, kernel = self._out, self._vocabulary, launcher.kernel
        for key in self._chooser.selectors:
            own, given = kernel.axes.get(key, kernel.constants.get(key)), vocabulary.value(key)
            wanted = vocabulary.held(given) if key == "dtype" and type(own) is DType else given
            matches = own is not None and vocabulary.equal(wanted, own)
            chosen = out.select(matches, 1, self._unselected[key])
            yield out.select(vocabulary.given(key), chosen, 1)

    def _default(self, launcher: Launcher, key: str) -> Any:
        """Whether a call that leaves an axis open may take this variant."""
        peers = self._peers[_input_dtypes(launcher)]
        own = launcher.kernel.axes.get(key)
        if key == "op" and len(self._ops) > 1:
            return self._out.fail(f"Give 'op', which is one of {selection.listed(self._ops)}.")
        if type(own) is not DType or all(each.kernel.axes.get(key) == own for each in peers):
            return 1
        if not all(_gives_output(each, key) for each in peers):
            return 1
        options = selection.listed(dict.fromkeys(each.kernel.axes.get(key) for each in peers))
        usual = self._operands.first(self._inputs, self._operands.physical, float32)
        is_usual = self._vocabulary.equal(usual, own)
        return self._out.require(is_usual, f"Give '{key}', which is one of {options}.")

    def _fits(self, launcher: Launcher) -> Iterator[Any]:
        out, given = self._out, self._operands.given
        for name in self._tensors:
            if name not in launcher.operands:
                yield out.require(1 - given(name), f"This variant of {self._name} has no '{name}'.")
            elif name in launcher.block.inputs and not launcher.operands[name].optional:
                yield out.require(given(name), f"{self._name} is missing '{name}'.")
        if launcher.images:
            yield out.fail(f"{self._name} takes images, and the C runtime has only tensors.")
        yield out.select(out.all(self._takes(launcher)), 1, self._misfit)

    def _takes(self, launcher: Launcher) -> Iterator[Any]:
        operands, equal = self._operands, self._vocabulary.equal
        for name in launcher.block.inputs:
            pairs = (operands.physical, launcher.physical), (operands.dtype, launcher.dtypes)
            alike = (equal(read(name), wanted[name]) for read, wanted in pairs if wanted[name])
            yield self._out.select(operands.given(name), self._out.all(alike), 1)
        if logical := launcher.logical:
            typed = [name for name in launcher.typed if name in launcher.block.inputs]
            yield equal(operands.first(typed, operands.dtype, logical), logical)

    def _no_variant_with(self, key: str) -> Any:
        values = selection.listed(selection.values_of(self._ranked, key))
        problem = f"No variant of {self._name} has {key}=", self._vocabulary.value(key)
        return self._out.fail(*problem, f" and the other choices given. It has {values}.")

    def _no_variant_takes(self) -> Any:
        out, operands, launchers = self._out, self._operands, self._chooser.launchers
        absent = self._vocabulary.number("absent")
        given = [
            part
            for name in self._inputs
            for part in (
                ", ",
                f"{name}: ",
                out.select(operands.given(name), operands.dtype(name), absent),
            )
        ]
        options = dict.fromkeys(
            f"({', '.join(f'{name}: {each.logical_dtype(name)}' for name in each.block.inputs)})"
            for each in launchers
        )
        narrow = {each.logical for each in launchers} - {x.fixed.get("dtype") for x in launchers}
        lacking = sorted({each.features[0] for each in narrow if each and each.features})
        advice = (
            f" Some take them only in 32 bits: `disable` {' and '.join(lacking)} in the device's "
            "options."
        )
        listed = f"). There are variants for {selection.listed(options)}.{advice * bool(lacking)}"
        return out.fail(f"No variant of {self._name} takes (", *given[1:], listed)

    def _rank(self, launcher: Launcher) -> Any:
        """The least wins: first by the inputs that need no copy, and then as a lookup orders."""
        out, name = self._out, launcher.kernel.name
        place: Any = self._orders[None][name]
        for device, order in self._orders.items():
            if device and order[name] != self._orders[None][name]:
                place = out.select(out.ask(device, Question.NAME_IS), order[name], place)
        copies: Any = 0
        for each in self._inputs[:32]:
            own = STORAGES.index(launcher.storages.get(each, "buffer"))
            is_moved = self._operands.given(each) - out.equal(self._operands.storage(each), own)
            copies = copies * 2 + out.select(self._operands.given(each), is_moved, 0)
        return copies * len(self._ranked) + place

    def _order(self, device: str | None) -> dict[str, int]:
        """Each variant's place, with the winners that are shipped for a device of this name."""
        manifest, names = self._manifest, list[str]()
        preferences = manifest.preferences(device) if device else {}
        kernels = {each.name: manifest.kernel(each) for each in self._ranked}
        for name, kernel in kernels.items():
            for other in filter(None, map(kernels.get, preferences.get((kernel.digest, name), ()))):
                names += [other.name] * ((other.digest, other.axes) == (kernel.digest, kernel.axes))
            names.append(name)
        return {name: place for place, name in enumerate(dict.fromkeys(names))}


def _input_dtypes(launcher: Launcher) -> Any:
    inputs = launcher.block.inputs
    return launcher.kernel.axes.get("op"), *((x, launcher.physical[x]) for x in inputs)


def _gives_output(launcher: Launcher, axis: str) -> bool:
    dtype = launcher.kernel.axes.get(axis)
    return any(launcher.physical[name] == dtype for name in launcher.block.outputs)
