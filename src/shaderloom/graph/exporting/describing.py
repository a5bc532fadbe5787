"""A graph on one device profile, as the C runtime reads it; and the choice among profiles."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from shaderloom.core.descriptions import Action, Description, Op, Span
from shaderloom.core.facts import Question
from shaderloom.graph.arena import Reservations, covering
from shaderloom.graph.boundary import Boundary
from shaderloom.graph.calls import Call
from shaderloom.graph.compiling import optimize
from shaderloom.graph.exporting.container import Blobs
from shaderloom.graph.exporting.dispatches import Dispatches
from shaderloom.graph.exporting.exploring import Exploration
from shaderloom.graph.exporting.formulas import Formulas
from shaderloom.graph.exporting.ports import Ports
from shaderloom.graph.exporting.slots import Slots
from shaderloom.graph.ir import IR, Options
from shaderloom.graph.passes import foldable
from shaderloom.graph.schedule import Schedule, Scheduler, StateUpdate, Transfer
from shaderloom.graph.stages import Stage, stages_of
from shaderloom.ops.planning.plan import Plan
from shaderloom.registry.describing import limits_met


class Described:
    def __init__(self, ir: IR, options: Options, plan: Plan, blobs: Blobs) -> None:
        ir, self.profile = optimize(ir, options, plan), plan.capabilities
        self._out = out = Description()
        folded = set(foldable(ir))
        stages = stages_of(replace(ir, nodes=tuple(x for x in ir.nodes if x not in folded)))
        boundary = Boundary(ir, options.force_fp16, False)
        reads = [name for stage in stages for name in stage.reads]
        self._formulas = formulas = Formulas(out, ir, boundary, reads)
        self._dispatches = Dispatches(out, formulas, self.profile, blobs)
        self._slots = slots = Slots(out, plan, options.storage, blobs)
        ir = slots.fold(ir, self._dispatches)
        found = {
            x: Exploration(Scheduler(x.ir, plan, options.storage, slots.views)) for x in stages
        }
        self._ports = Ports(out, ir, self.profile, formulas, slots, found)

        placements = {
            (stage, schedule): Reservations(each.regions).place(schedule)
            for stage, each in found.items()
            for schedule in each.schedules
        }
        demand = covering(each.demand for each in placements.values())
        self._arena = slots.add_bytes(demand.buffer)
        self._textures = {key: slots.add(spec) for key, spec in demand.textures.items()}
        refusals = {x: formulas.refusal(each.refusals, x.ir.symbols) for x, each in found.items()}
        self._plans = {
            call: self._plan_of(call, each, refusals[stage])
            for stage, each in found.items()
            for call in each.alternatives
        }
        called = [self._steps(*key, placement.places) for key, placement in placements.items()]
        fixed = slots.finish([self._arena, *self._textures.values()])
        out.extend("schedule", fixed + called)

        choices = dict(refusals)
        for number, (stage, schedule) in reversed(list(enumerate(placements, len(fixed)))):
            choices[stage] = out.select(self._suits(schedule, found[stage]), number, choices[stage])
        # How many sizes have been read tells the stage.
        choice, count = 0, 0
        for stage in stages:
            checked = out.select(out.all(formulas.checks(count)), choices[stage], 0)
            choice = out.select(out.equal(formulas.count_read, count), checked, choice)
            count += len(stage.reads)
        out.root(self.profile.name, choice, *self._ports.rows)
        self.blob = blobs.add_bytes(out.to_bytes())

    def fits(self, out: Description) -> Any:
        """1, or else a failure that names what the device lacks."""
        return out.all([*self._dispatches.needs_met(out), *limits_met(out, self._slots.limits)])

    def score(self, out: Description) -> Any:
        """Best is the device's own profile, and then the richest whose tiles suit the device."""
        registers = self.profile.traits.registers
        features = {name for needs in self._dispatches.needs for name in needs.features}
        suits = [out.device("registers") >= registers]
        suits += [out.device("fast_matrices")] * ("cooperativeMatrix" in features)
        is_own = out.ask(self.profile.name, Question.NAME_IS)
        return 10**7 * is_own + 10**6 * out.all(suits) + 1000 * len(features) + registers

    def _plan_of(self, call: Call, found: Exploration, refusal: Any) -> Any:
        out, rows = self._out, {}
        for each, binding in found.alternatives[call].items():
            rows[each] = self._dispatches.of(each.plan, each.slots, binding)
            if found.is_sampled:
                room = found.regions[call]
                fit = (self._formulas(nbytes) <= room[key][0] for key, _, nbytes in each.needs)
                rows[each] = out.select(out.all(fit), rows[each], refusal)
        return self._formulas.choice(call.tree[None], rows, refusal)

    def _suits(self, schedule: Schedule, found: Exploration) -> Any:
        def gives(call: Call, results: Any) -> Any:
            taken = {each: 1 for each in found.alternatives[call] if each.results is results}
            return self._formulas.choice(call.tree[None], taken, 0)

        return self._out.all(gives(call, results) for call, (results, _) in schedule.calls.items())

    def _steps(self, stage: Stage, schedule: Schedule, places: Mapping[Any, Any]) -> Span:
        out, slots, steps = self._out, dict(self._slots.held), []
        distinct = dict.fromkeys(places.values(), 0)
        for place, nbytes in distinct:
            distinct[place, nbytes] = (
                self._slots.add_window(self._arena, place, nbytes)
                if isinstance(place, int)
                else self._textures[place]
            )
        slots |= {key: distinct[each] for key, each in places.items()}
        ports = [iter(each) for each in self._ports.slots_of(stage)]
        for number, (action, keys, _) in enumerate(schedule.steps):
            links = [slots[key] for key in keys]
            if isinstance(action, Call):
                links += [slots.get((number, region), 0) for region in action.regions]
                steps.append(out.step(Action.CALL, links, self._plans[action]))
            elif isinstance(action, Transfer):
                links.insert(action.to_host, next(ports[action.to_host]))
                steps.append(out.step(Action.COPY, links, self._formulas(action.view.spec.nbytes)))
            else:
                assert isinstance(action, StateUpdate)
                steps.append(out.step(Action.COPY, links, action.nbytes))
        steps += [out.step(Action.READ, [x]) for x in self._ports.sizes[: len(stage.reads)]]
        return out.extend("step", steps)


def describe_choice(programs: Sequence[Described]) -> bytes:
    """Of the profiles that a device fits, it takes the first with the best score."""
    out, best = Description(), 0
    fits = [each.fits(out) for each in programs]
    reasons: list[Any] = []
    for each, fit in zip(programs, fits, strict=True):
        reasons += f" For {each.profile.name}: ", fit
    choice = out.fail("The device fits no profile of the program.", *reasons, op=Op.UNSUPPORTED)
    for each, fit in zip(programs, fits, strict=True):
        score = out.has_value(fit) * each.score(out)
        choice, best = out.select(score > best, each.blob, choice), out.apply(Op.MAX, score, best)
    out.root("", choice)
    return out.to_bytes()
