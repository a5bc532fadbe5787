"""A variant file and a variant, as pytest sees them."""

from __future__ import annotations

import os
import shlex
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from shaderloom.core.environment import switch
from shaderloom.core.errors import CheckError, DeviceLostError, Error
from shaderloom.ops.planning import current
from shaderloom.registry.kernel import Kernel
from shaderloom.testing.block import Block, read_block
from shaderloom.testing.runner import Failure, Runner, declined, lacking
from shaderloom.testing.session import Session, Subject
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.validation import take_messages
from shaderloom.variants import Variant

if TYPE_CHECKING:
    from shaderloom.runtime import Device

_HERE = Path(__file__).parent
_LINES_SHOWN = 50


class VariantFile(pytest.File):
    def __init__(self, *, shared: Session, subject: Subject, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shared, self.subject = shared, subject

    def collect(self) -> Iterator[VariantTest]:
        subject, session = self.subject, self.shared
        if subject.is_broken:
            return
        try:
            variants = subject.variants_by_file.get(self.path.resolve(), [])
        except Error as error:
            subject.is_broken = True
            raise self.CollectError(str(error)) from None

        blocks: dict[int, Block] = {}
        for variant in variants:
            session.record(variant, "not run")
            if variant.test and id(variant.test) not in blocks:
                try:
                    block = read_block(variant.test, subject.root, variant.path, variant.line)
                except Error as error:
                    raise self.CollectError(str(error)) from None
                blocks[id(variant.test)] = block
            yield VariantTest.from_parent(
                self,
                name=variant.name,
                shared=session,
                subject=subject,
                variant=variant,
                block=blocks.get(id(variant.test)),
            )


class VariantTest(pytest.Item):
    def __init__(
        self,
        *,
        shared: Session,
        subject: Subject,
        variant: Variant,
        block: Block | None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.shared, self.subject, self.variant, self.block = shared, subject, variant, block

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.variant.line - 1, self.name

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        if isinstance(excinfo.value, Failure):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def runtest(self) -> None:
        session = self.shared
        kernel = self._kernel()
        if self.block is None:
            reason = f"{self.variant.family} has no `test` block"
            if self.subject.is_standard:
                session.record(self.variant, "failed")
                raise Failure(f"{self.path}:{self.variant.line}: {reason}.")
            self._skip(reason)
        device = self._device()
        if missing := lacking(device, kernel):
            self._skip(f"{device.capabilities.name} lacks {', '.join(missing)}")
        if condition := declined(device, kernel, self.block):
            self._skip(f"`{condition}` is false on {device.capabilities.name}")

        session.record(self.variant, "failed")
        # Checked first, since a stray access of the plain module may crash a software driver.
        if self.block.checked and switch("SHADERLOOM_CHECKED", default=True):
            with self._gathering_prints(session.checked_device) as printed:
                self._run(kernel, self.block, session.checked_device, printed)
        booleans = self._run(kernel, self.block, device, [])
        session.record(self.variant, "passed", booleans={k: sorted(v) for k, v in booleans.items()})

    def _run(
        self, kernel: Kernel, block: Block, device: Device, printed: list[str]
    ) -> dict[str, set[bool]]:
        runner = Runner(Trial(kernel, device, block.options, self.shared.seed), block)
        problems = []
        current.entered.devices.append(weakref.ref(device))
        try:
            runner.run()
        except pytest.skip.Exception as skip:
            self._skip(str(skip.msg))
        except Exception as error:
            if self.config.getoption("usepdb", False):
                raise
            problems = self._problems(runner, error, printed)
        finally:
            current.entered.devices.pop()
        problems += [f"The validation layer says: {text}" for text in take_messages()]
        if problems:
            raise Failure(self._account(device, runner.place, problems))
        return runner.booleans

    def _problems(self, runner: Runner, error: Exception, printed: list[str]) -> list[str]:
        before = len(printed)
        try:
            smallest = runner.shrunk(error)
        except DeviceLostError as lost:
            smallest, error = None, lost
        del printed[before:]
        if isinstance(error, DeviceLostError):
            self.shared.close()
        if not smallest:
            return [_explain(error)]
        case, error = smallest
        return [f"The smallest case that still fails: {_label(case)}.", "", _explain(error)]

    @contextmanager
    def _gathering_prints(self, device: Device) -> Iterator[list[str]]:
        """pytest would hide what a kernel prints in a test that passes."""
        checker, printed = device._engine.checker, list[str]()
        assert checker
        previous = checker.write
        if self.config.getoption("capture") != "no":
            checker.write = printed.append
        try:
            yield printed
        finally:
            checker.write = previous
            if (hidden := len(printed) - 2 * _LINES_SHOWN) > 1:
                printed[_LINES_SHOWN:-_LINES_SHOWN] = [f"({hidden} more lines; -s shows all)\n"]
            self.add_report_section("call", "debugPrintfEXT", "".join(printed))

    def _kernel(self) -> Kernel:
        subject = self.subject
        if subject.is_broken:
            self._skip("the project did not build; its first test says why", "not run")
        try:
            skipped = subject.skipped
        except Error as error:
            subject.is_broken = True
            raise Failure(f"{subject.root} did not build.\n{error}") from None
        if self.name in skipped:
            self._skip(f"not built: {skipped[self.name]}")
        return subject.kernel(self.variant)

    def _device(self) -> Device:
        session = self.shared
        if session.lacks_device:
            self._skip("no device opens; the first variant's test says why", "not run")
        try:
            return session.device
        except Error as error:
            session.lacks_device = True
            raise Failure(str(error)) from None

    def _skip(self, reason: str, outcome: str = "skipped") -> NoReturn:
        self.shared.record(self.variant, outcome, reason=reason)
        # The flag makes pytest's summary name the variant file, and not this one.
        raise pytest.skip.Exception(reason, _use_item_location=True)

    def _account(self, device: Device, place: str, problems: list[str]) -> str:
        seed = self.shared.seed
        command = ["shaderloom", "test"]
        if not self.subject.is_standard:
            command.append(str(self.subject.root))
        command += ["--variant", self.name, "--variant-seed", str(seed)]
        command += ["--variant-device-kind", self.shared.kind] if self.shared.kind else []
        chosen = os.environ.get("SHADERLOOM_DEVICE")
        prefix = f"SHADERLOOM_DEVICE={shlex.quote(chosen)} " if chosen else ""
        return "\n".join(
            [
                f"{self.name} failed {place}.",
                "",
                *problems,
                "",
                f"variant: {self.path}:{self.variant.line}",
                f"device:  {device.capabilities.name}" + ", checked" * device.checked,
                f"seed:    {seed}",
                f"repeat:  {prefix}{shlex.join(command)}",
            ]
        )


def _label(case: Case) -> str:
    arrays = {name: each for name, each in case.inputs.items() if getattr(each, "shape", ())}
    return case.label or ", ".join(f"{name} of shape {each.shape}" for name, each in arrays.items())


def _explain(error: Exception) -> str:
    """Describe an error, with a traceback only through code that is not the plugin's."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if Path(frame.filename).parent != _HERE]
    from_cases = any(
        Path(frame.filename).parent.name not in ("runtime", "registry") for frame in theirs
    )
    if isinstance(error, Failure | CheckError) or (isinstance(error, Error) and not from_cases):
        return str(error)
    lines = [*traceback.format_list(theirs or frames), *traceback.format_exception_only(error)]
    return "".join(lines).rstrip()
