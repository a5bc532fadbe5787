"""Planning and compiling on several devices at once."""

import os
from collections.abc import Callable, Hashable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from threading import Lock
from typing import Any, NamedTuple

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import DeviceError, Error
from shaderloom.inspection.driver import Driver
from shaderloom.inspection.results import Job, Report, Result
from shaderloom.inspection.statistics import figures_of

Planner = Callable[[Capabilities], Iterable[Job | Result]]
"""Gives what to compile for a device, and the results that need no compiler."""
Progress = Callable[[str, int, int], object]
"""Hears a device's title, its jobs that are done, and all of its jobs."""


class Target(NamedTuple):
    report: Report
    driver: Driver


def survey(targets: Sequence[Target], planner: Planner, progress: Progress) -> None:
    """Fill in each report. However it ends, no child is left."""
    planning = Lock()

    def inspect(report: Report, driver: Driver) -> None:
        try:
            device = driver.open()
            report.device, report.driver = device.name, device.driver
            work = []
            # A registry's lookups are not made for several threads.
            with planning:
                for each in planner(device):
                    driver.require_running()
                    work.append(each)
            compiler = _Compiler(driver, device)
            for done, each in enumerate(work):
                progress(report.title, done, len(work))
                report.results.append(compiler.result(each) if isinstance(each, Job) else each)
            progress(report.title, len(work), len(work))
        except DeviceError as error:
            report.problem = str(error)
        finally:
            driver.close()

    with ThreadPoolExecutor(_cores()) as pool:
        try:
            # The slowest start first.
            ordered = sorted(targets, key=lambda each: not each.report.emulated)
            for future in [pool.submit(inspect, *each) for each in ordered]:
                future.result()
        finally:
            for each in targets:
                each.driver.stop()


class _Compiler:
    """Compiles each distinct pipeline once."""

    def __init__(self, driver: Driver, device: Capabilities) -> None:
        self._driver, self._device = driver, device
        self._known: dict[Hashable, Result] = {}
        self._seen: set[Hashable] = set()

    def result(self, job: Job) -> Result:
        pipeline, name = job.pipeline, job.kernel.name
        if pipeline not in self._known:
            self._known[pipeline] = self._compiled(job)
        repeats = (name, pipeline) in self._seen
        self._seen.add((name, pipeline))
        return replace(self._known[pipeline], variant=name, call=job.call, repeats=repeats)

    def _compiled(self, job: Job) -> Result:
        def result(**fields: Any) -> Result:
            return Result(job.kernel.name, job.call, constants=job.constants, **fields)

        try:
            needs = job.needs
        except Error as error:
            return result(status="failed", reason=f"{job.kernel.name}: {error}")
        limit = self._device.limits["maxComputeSharedMemorySize"]
        if needs.shared_bytes > limit:
            # The variant was chosen by its own constants, so a real call would get this far.
            reason = f"It takes {needs.shared_bytes} bytes of shared memory, of {limit} at most."
            return result(status="failed", reason=reason)
        answer = self._driver.compile(job)
        figures = figures_of(answer.get("statistics", {}))
        if figures.shared_bytes is None:
            figures = figures._replace(shared_bytes=needs.shared_bytes)
        return result(figures=figures, **answer)


def _cores() -> int:
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1
