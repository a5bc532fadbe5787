"""A variant file and a variant, as pytest sees them."""

from __future__ import annotations

import os
import shlex
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import pytest

from shaderloom.core.errors import DeviceLostError, Error
from shaderloom.registry.kernel import Kernel
from shaderloom.testing.block import Block, read_block
from shaderloom.testing.runner import Failure, Runner, declined, lacking
from shaderloom.testing.session import Session, Subject
from shaderloom.testing.trial import Trial
from shaderloom.testing.validation import take_messages
from shaderloom.variants import Variant

if TYPE_CHECKING:
    from shaderloom.runtime import Device

_HERE = Path(__file__).parent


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
        runner = Runner(Trial(kernel, device, self.block.options, session.seed), self.block)
        problems = []
        try:
            runner.run()
        except pytest.skip.Exception as skip:
            self._skip(str(skip.msg))
        except Exception as error:
            if self.config.getoption("usepdb", False):
                raise
            problems.append(_explain(error))
            if isinstance(error, DeviceLostError):
                session.close()
        problems += [f"The validation layer says: {text}" for text in take_messages()]
        if problems:
            raise Failure(self._account(device, runner.place, problems))
        session.record(self.variant, "passed")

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
        self.shared.record(self.variant, outcome, reason)
        # The flag makes pytest's summary name the variant file, and not this one.
        raise pytest.skip.Exception(reason, _use_item_location=True)

    def _account(self, device: Device, place: str, problems: list[str]) -> str:
        seed = self.shared.seed
        command = ["shaderloom", "test"]
        if not self.subject.is_standard:
            command.append(str(self.subject.root))
        command += ["--variant", self.name, "--variant-seed", str(seed)]
        chosen = os.environ.get("SHADERLOOM_DEVICE")
        prefix = f"SHADERLOOM_DEVICE={shlex.quote(chosen)} " if chosen else ""
        return "\n".join(
            [
                f"{self.name} failed {place}.",
                "",
                *problems,
                "",
                f"variant: {self.path}:{self.variant.line}",
                f"device:  {device.capabilities.name}",
                f"seed:    {seed}",
                f"repeat:  {prefix}{shlex.join(command)}",
            ]
        )


def _explain(error: Exception) -> str:
    """Describe an error, with a traceback only through code that is not the plugin's."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if Path(frame.filename).parent != _HERE]
    from_cases = any(Path(frame.filename).parent.name != "runtime" for frame in theirs)
    if isinstance(error, Failure) or (isinstance(error, Error) and not from_cases):
        return str(error)
    lines = [*traceback.format_list(theirs or frames), *traceback.format_exception_only(error)]
    return "".join(lines).rstrip()
